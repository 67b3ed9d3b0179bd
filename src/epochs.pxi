# Steps over rows in a given order, at given rates, touching every parameter at each step.

cdef struct Epoch:
    Table table
    Order order
    Layout layout
    Loss loss
    Descent descent
    Tile tile
    Py_ssize_t tile_rows
    Py_ssize_t start, batch_size, steps
    const double* rates
    Py_ssize_t rate_step  # 0 for one rate throughout
    double weight_scale  # one over the mean weight
    const double* centre  # subtracted from every row, laid out like the parameters, or NULL
    double* gradient
    double* record  # the parameters after each step, or NULL


cdef inline Py_ssize_t next_batch(Epoch* epoch) noexcept nogil:
    """The size of the batch at epoch.start. The order starts again when it runs out."""
    if epoch.start == epoch.order.count:
        epoch.start = 0
    return min(epoch.batch_size, epoch.order.count - epoch.start)


cdef inline double centre_score(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef const double* weights = epoch.descent.weights + c * layout.output_step
    cdef double total = 0
    cdef Py_ssize_t j
    if layout.column_step == 1:
        return dot(centre, weights, padded(layout.d))
    for j in range(layout.d):
        total += centre[j * layout.column_step] * weights[j * layout.column_step]
    return total


cdef inline void centre_gradient(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef double* gradient = epoch.gradient + c * layout.output_step
    cdef double slope = epoch.gradient[intercept_at(layout, c)]
    cdef Py_ssize_t j, step = layout.column_step
    for j in range(padded(layout.d) if step == 1 else layout.d):
        gradient[j * step] -= slope * centre[j * step]


cdef inline void sum_batch(Epoch* epoch, Py_ssize_t size, double* intercepts) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef Tile* tile = &epoch.tile
    cdef double* weights = epoch.descent.weights
    cdef Py_ssize_t c, count, stop = epoch.start + size
    memset(epoch.gradient, 0, layout.size * sizeof(double))
    if epoch.centre != NULL:
        for c in range(layout.k):
            intercepts[c] = weights[intercept_at(layout, c)]
            weights[intercept_at(layout, c)] -= centre_score(epoch, c)
    while epoch.start < stop:
        count = min(epoch.tile_rows, stop - epoch.start)
        load_tile(tile, epoch.order, epoch.start, count)
        score_tile(tile, layout, weights, tile.z)
        apply_loss(epoch.loss, tile, SLOPES)
        spread_tile(tile, layout, tile.z, epoch.gradient)
        epoch.start += count
    if epoch.centre != NULL:
        for c in range(layout.k):
            weights[intercept_at(layout, c)] = intercepts[c]
            centre_gradient(epoch, c)


cdef void batch_steps(Epoch* epoch, double* intercepts) noexcept nogil:
    cdef Py_ssize_t step, size, plain_size = epoch.layout.k * (epoch.layout.d + 1)
    for step in range(epoch.steps):
        size = next_batch(epoch)
        sum_batch(epoch, size, intercepts)
        take_step(
            &epoch.descent, epoch.gradient, epoch.weight_scale / size,
            epoch.rates[step * epoch.rate_step],
        )
        if epoch.record != NULL:
            convert(&epoch.layout, epoch.descent.weights, epoch.record + step * plain_size, False)


cdef inline void step_through_tile(
    Epoch* epoch, const real** lines, const double* rates, int kind, bint averaged
) noexcept nogil:
    """Single dense rows and one output.

    Each step waits on the one before, so the loop that writes the weights also scores the next
    row, and does so from the old weights, correcting for the step afterwards. That halves the
    chain of dependent instructions.
    """
    cdef const Tile* tile = &epoch.tile
    cdef const Descent* descent = &epoch.descent
    cdef Loss loss = epoch.loss
    cdef Fetch how = tile.fetch
    cdef vec* weights = <vec*>descent.weights
    cdef vec* total = <vec*>descent.total
    cdef const vec* metric = <const vec*>descent.metric
    cdef const vec* centre = <const vec*>epoch.centre
    cdef Py_ssize_t i, v, count = tile.count, vectors = padded(epoch.layout.d) // LANES
    cdef Py_ssize_t last = epoch.layout.intercepts, rate_step = epoch.rate_step
    cdef double intercept = descent.weights[last], free = descent.metric[last], intercepts = 0
    cdef double l2 = descent.l2, weight_scale = epoch.weight_scale, rate, z, push
    cdef const real* row
    cdef const real* following
    cdef const real* ahead
    cdef vec decay, kept, along, x, overlap, score = splat(0)
    for v in range(vectors):
        score += (load(lines[0] + v * LANES) - centre[v]) * weights[v]
    z = total_of(score) + intercept
    for i in range(count):
        rate = rates[i * rate_step]
        push = (rate * weight_scale * tile.weight[i]) * (
            scalar_terms(kind, loss, z, tile.y[i]).slope if tile.weight[i] != 0 else 0.0
        )
        row, following = lines[i], lines[min(i + 1, count - 1)]
        ahead, decay = <const real*>tile.ahead[i], splat(rate * l2)
        score = overlap = splat(0)
        for v in range(vectors):
            fetch(ahead + v * LANES, how)
            along = metric[v] * (load(row + v * LANES) - centre[v])
            kept = splat(1) - decay * metric[v]
            x = load(following + v * LANES) - centre[v]
            score += (x * kept) * weights[v]
            overlap += x * along
            kept = kept * weights[v] - splat(push) * along
            weights[v] = kept
            if averaged:
                total[v] += kept
        fetch(ahead + vectors * LANES - 1, how)
        z = (total_of(score) + intercept) - push * (total_of(overlap) + free)
        intercept -= push * free
        intercepts += intercept
    descent.weights[last] = intercept
    if averaged:
        descent.total[last] += intercepts


cdef inline void typed_row_steps(
    Epoch* epoch, const real** lines, const double* rates
) noexcept nogil:
    cdef bint averaged = epoch.descent.total != NULL
    if epoch.loss.kind != SQUARED:
        step_through_tile(epoch, lines, rates, epoch.loss.kind, averaged)
    elif averaged:
        step_through_tile(epoch, lines, rates, SQUARED, True)
    else:
        step_through_tile(epoch, lines, rates, SQUARED, False)


cdef void row_steps(Epoch* epoch) noexcept nogil:
    cdef Py_ssize_t count, step = 0
    cdef const double* rates
    while step < epoch.steps:
        next_batch(epoch)
        count = min(epoch.tile_rows, epoch.steps - step, epoch.order.count - epoch.start)
        load_tile(&epoch.tile, epoch.order, epoch.start, count)
        rates = epoch.rates + step * epoch.rate_step
        if epoch.tile.single:
            typed_row_steps(epoch, <const float**>epoch.tile.lines, rates)
        else:
            typed_row_steps(epoch, <const double**>epoch.tile.lines, rates)
        epoch.start += count
        step += count
