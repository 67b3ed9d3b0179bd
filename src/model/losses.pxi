# Losses: a value, a slope and a curvature from a score and a target. They never see X.

from libc.math cimport fabs

cpdef enum LossKind:
    SQUARED
    LOGISTIC
    POISSON
    CLIPPED_RESIDUAL  # Huber and quantile
    CLIPPED_MARGIN  # hinge and squared hinge
    SOFTMAX

cdef struct Loss:
    int kind
    # The clipped losses are quadratic, of this width, until their slope reaches low or high.
    double low, high, width
    double damping  # share of the secant slope / u that stands in for a curvature of zero

cdef struct Terms:
    double value, slope, curvature

cdef enum Wanted:
    SLOPES
    CURVATURES
    CURVED_DIRECTIONS  # the curvature applied to tile.u


cdef Loss as_loss(tuple code) except *:
    return Loss(code[0], code[1], code[2], code[3], code[4])


cdef inline double sign_of_label(double y) noexcept nogil:
    return 1.0 if y > 0 else -1.0


cdef inline Terms squared_terms(double z, double y) noexcept nogil:
    return Terms(0.5 * (z - y) * (z - y), z - y, 1)


cdef inline Terms logistic_terms(double z, double y) noexcept nogil:
    cdef double sign = sign_of_label(y)
    cdef double margin = sign * z
    cdef double small = exp_of(-fabs(margin))
    cdef double likelier = 1 / (1 + small)
    return Terms(
        log1p_of(small) - (margin if margin < 0 else 0.0),
        -sign * likelier * (1.0 if margin < 0 else small),
        small * likelier * likelier,
    )


cdef inline Terms poisson_terms(double z, double y) noexcept nogil:
    cdef double mean = exp_of(z)
    return Terms(mean - y * z, mean - y, mean)


cdef inline Terms clipped_terms(Loss loss, double u, double sign) noexcept nogil:
    cdef double steepness = 1 / loss.width if loss.width > 0 else 1e300
    cdef double free = u * steepness
    cdef double slope = loss.low if free < loss.low else free
    slope = loss.high if slope > loss.high else slope
    cdef double inside = steepness if loss.width > 0 else 0.0
    cdef double outside = loss.damping * min(loss.high - loss.low, 1e300) / (2 * fabs(u) + 1e-300)
    outside = min(outside, loss.damping * steepness)
    return Terms(
        slope * (u - 0.5 * loss.width * slope), sign * slope, inside if slope == free else outside
    )


cdef inline Terms scalar_terms(int kind, Loss loss, double z, double y) noexcept nogil:
    if kind == SQUARED:
        return squared_terms(z, y)
    if kind == LOGISTIC:
        return logistic_terms(z, y)
    if kind == POISSON:
        return poisson_terms(z, y)
    if kind == CLIPPED_RESIDUAL:
        return clipped_terms(loss, z - y, 1)
    return clipped_terms(loss, 1 - sign_of_label(y) * z, -sign_of_label(y))


cdef inline double weighted(double weight, double term) noexcept nogil:
    # A row of weight zero is absent, even where its loss overflows.
    return weight * term if weight != 0 else 0.0


cdef inline double scalar_loss(int kind, Loss loss, Tile* tile, Wanted wanted) noexcept nogil:
    cdef Py_ssize_t c, i, count = padded(tile.count)
    cdef const double* weight = tile.weight
    cdef double* values = tile.scratch
    cdef double* z
    cdef const double* y
    cdef double total = 0
    cdef Terms terms
    for c in range(tile.k):
        z, y = tile.z + c * tile.capacity, tile.y + c * tile.capacity
        if wanted == SLOPES:
            for i in range(count):
                terms = scalar_terms(kind, loss, z[i], y[i])
                values[i] = weighted(weight[i], terms.value)
                z[i] = weighted(weight[i], terms.slope)
            total += sum_padded(values, count)
            continue
        for i in range(count):
            z[i] = weighted(weight[i], scalar_terms(kind, loss, z[i], y[i]).curvature)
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
    if loss.kind == SQUARED:
        return scalar_loss(SQUARED, loss, tile, wanted)
    if loss.kind == LOGISTIC:
        return scalar_loss(LOGISTIC, loss, tile, wanted)
    if loss.kind == POISSON:
        return scalar_loss(POISSON, loss, tile, wanted)
    if loss.kind == CLIPPED_RESIDUAL:
        return scalar_loss(CLIPPED_RESIDUAL, loss, tile, wanted)
    if loss.kind == CLIPPED_MARGIN:
        return scalar_loss(CLIPPED_MARGIN, loss, tile, wanted)
    return softmax_loss(tile, wanted)
