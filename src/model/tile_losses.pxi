# A loss applied to a tile of scores. Softmax is here because it ties a row's outputs together.
#
# Needs: runtime/vector, runtime/elementary, matrix/tiles, model/losses.

from libc.math cimport INFINITY

cdef enum Wanted:
    SLOPES
    CURVATURES
    CURVED_DIRECTIONS  # the curvature applied to tile.u

# Written by setup.py: a kind for each loss, LOSS_NAMES, row_terms and dispatch_loss.
include "loss_dispatch.pxi"


cdef class LossFunction:
    """The loss that `<name>_terms` defines, or softmax, with its parameters."""

    cdef Loss loss

    def __cinit__(
        self, str name not None, *, double low=0, double high=0, double width=0,
        double charged_width=0, double damping=0, double y_low=-INFINITY, double y_high=INFINITY,
        bint in_float32=False,
    ):
        self.loss.kind = LOSS_NAMES.index(name)
        self.loss.low = low
        self.loss.high = high
        self.loss.width = width
        self.loss.charged_width = charged_width
        self.loss.damping = damping
        self.loss.y_low = y_low
        self.loss.y_high = y_high
        self.loss.in_float32 = in_float32


cdef inline double weighted(double weight, double term) noexcept nogil:
    # A row of weight zero is absent, even where its loss overflows.
    return weight * term if weight != 0 else 0.0


cdef inline double separable_loss(int kind, Loss loss, Tile* tile, Wanted wanted) noexcept nogil:
    cdef Py_ssize_t c, i, count = padded(tile.count)
    cdef const double* weight = tile.weight
    cdef double* values = tile.scratch
    cdef double* is_class = values + tile.capacity
    cdef double* z
    cdef const double* y
    cdef double total = 0
    cdef Terms terms
    for c in range(tile.k):
        z, y = tile.z + c * tile.capacity, tile.y + c * tile.capacity
        if tile.table.outputs < tile.k:  # y numbers the classes, and each is set against the rest
            y = is_class
            for i in range(count):
                is_class[i] = tile.y[i] == c
        if wanted == SLOPES:
            for i in range(count):
                terms = row_terms(kind, loss, z[i], y[i])
                values[i] = weighted(weight[i], terms.value)
                z[i] = weighted(weight[i], terms.slope)
            total += sum_padded(values, count)
            continue
        for i in range(count):
            z[i] = weighted(weight[i], row_terms(kind, loss, z[i], y[i]).curvature)
        if wanted == CURVED_DIRECTIONS:
            for i in range(tile.count):
                z[i] *= tile.u[c * tile.capacity + i]
    return total


cdef double softmax_loss(Tile* tile, Wanted wanted) noexcept nogil:
    cdef Py_ssize_t c, i, count = padded(tile.count), capacity = tile.capacity
    cdef const double* weight = tile.weight
    cdef const double* y = tile.y
    cdef double* values = tile.scratch
    cdef double* top = values + capacity
    cdef double* rest = top + capacity  # sum of exponentials but for the top one, which is 1
    cdef double* other = rest + capacity
    cdef double* z
    cdef double label, p
    fill(top, count, -INFINITY)
    fill(rest, count, 0)
    fill(values, count, 0)
    fill(other, count, -1)
    for c in range(tile.k):
        z = tile.z + c * capacity
        for i in range(count):
            top[i] = z[i] if z[i] > top[i] else top[i]
    for c in range(tile.k):
        z, label = tile.z + c * capacity, c
        for i in range(count):
            z[i] -= top[i]
            values[i] -= z[i] if y[i] == label else 0.0
        for i in range(count):
            p = exp_of(z[i])
            rest[i] += 0.0 if z[i] == 0 else p
            other[i] += 1.0 if z[i] == 0 else 0.0
            z[i] = p
    for i in range(count):
        rest[i] += other[i]
        values[i] = weighted(weight[i], values[i] + log1p_of(rest[i]))
        top[i], other[i] = 1 / (1 + rest[i]), 0
    if wanted == CURVED_DIRECTIONS:
        for c in range(tile.k):
            for i in range(count):
                other[i] += tile.z[c * capacity + i] * top[i] * tile.u[c * capacity + i]
    for c in range(tile.k):
        z, label = tile.z + c * capacity, c
        if wanted == CURVED_DIRECTIONS:
            for i in range(count):
                z[i] = weighted(weight[i], z[i] * top[i] * (tile.u[c * capacity + i] - other[i]))
            continue
        for i in range(count):
            p = (rest[i] + (1 - z[i])) * top[i]  # 1 - probability, exact where that is tiny
            if wanted == CURVATURES:
                p *= z[i] * top[i]
            else:
                p = -p if y[i] == label else z[i] * top[i]
            z[i] = weighted(weight[i], p)
    return sum_padded(values, count)


cdef double apply_loss(Loss loss, Tile* tile, Wanted wanted) noexcept nogil:
    """Replace the scores by their weighted derivatives. With SLOPES, return the summed loss."""
    if loss.kind == SOFTMAX:
        return softmax_loss(tile, wanted)
    return dispatch_loss(loss.kind, loss, tile, wanted)
