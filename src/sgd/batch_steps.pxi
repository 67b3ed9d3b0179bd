# Minibatch steps that touch every parameter: the general loop, for any rule, loss and storage.
#
# Needs: runtime/vector, matrix/tiles, matrix/layout, matrix/products, model/tile_losses, sgd/step,
#     sgd/epoch.

from libc.string cimport memset


cdef inline double centre_score(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef const double* weights = epoch.sgd.weights + c * layout.output_step
    cdef double total = 0
    cdef Py_ssize_t j
    if layout.column_step == 1:
        return dot(centre, weights, layout.intercepts)
    for j in range(layout.d):
        total += centre[j * layout.column_step] * weights[j * layout.column_step]
    return total


cdef inline void centre_gradient(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef double* gradient = epoch.gradient + c * layout.output_step
    cdef double slope = epoch.gradient[intercept_at(layout, c)]
    cdef Py_ssize_t j
    cdef Py_ssize_t step = layout.column_step
    for j in range(layout.intercepts if step == 1 else layout.d):
        gradient[j * step] -= slope * centre[j * step]


cdef inline void sum_batch(Epoch* epoch, Py_ssize_t size) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef Tile* tile = &epoch.tile
    cdef double* weights = epoch.sgd.weights
    cdef Py_ssize_t c, count
    cdef Py_ssize_t stop = epoch.start + size
    memset(epoch.gradient, 0, layout.size * sizeof(double))
    if epoch.centre != NULL:
        for c in range(layout.k):
            epoch.intercepts[c] = weights[intercept_at(layout, c)]
            weights[intercept_at(layout, c)] -= centre_score(epoch, c)
    while epoch.start < stop:
        count = min(epoch.tile_rows, stop - epoch.start)
        load_tile(tile, epoch.order, epoch.start, count)
        matvec_tile(tile, layout, weights, tile.z)
        apply_loss(epoch.loss, tile, SLOPES)
        temper_tile(epoch, epoch.start)
        rmatvec_tile(tile, layout, tile.z, epoch.gradient)
        epoch.start += count
    if epoch.centre != NULL:
        for c in range(layout.k):
            weights[intercept_at(layout, c)] = epoch.intercepts[c]
            centre_gradient(epoch, c)


cdef void batch_steps(Epoch* epoch) noexcept nogil:
    cdef Py_ssize_t size
    for _ in range(epoch.steps):
        size = next_batch(epoch)
        sum_batch(epoch, size)
        take_step(&epoch.sgd, epoch.gradient, epoch.weight_scale / size, epoch.rates[0])
        epoch.rates += epoch.rate_step
        if epoch.record != NULL:
            convert_layout(&epoch.layout, epoch.sgd.weights, epoch.record, False)
            epoch.record += epoch.layout.k * (epoch.layout.d + 1)
