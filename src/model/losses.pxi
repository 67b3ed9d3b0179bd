# Losses: a value and two derivatives from a score and a target. They never see X.
#
# To add one, write a function `<name>_terms(Loss loss, double z, double y)`, without branches that
# a compiler could not vectorise. Python then knows it as LossFunction("<name>").
#
# Needs: runtime/elementary.

from libc.math cimport fabs

cdef struct Loss:
    int kind
    # The clipped losses are quadratic, of this width, until their slope reaches low or high.
    double low, high, width
    double damping  # share of the secant slope / u that stands in for a curvature of zero

cdef struct Terms:
    double value, slope, curvature


cdef inline double sign_of_label(double y) noexcept nogil:
    return 1.0 if y > 0 else -1.0


cdef inline Terms squared_terms(Loss _loss, double z, double y) noexcept nogil:
    return Terms(0.5 * (z - y) * (z - y), z - y, 1)


cdef inline Terms logistic_terms(Loss _loss, double z, double y) noexcept nogil:
    cdef double sign = sign_of_label(y)
    cdef double margin = sign * z
    cdef double small = exp_of(-fabs(margin))
    cdef double likelier = 1 / (1 + small)
    return Terms(
        log1p_of(small) - (margin if margin < 0 else 0.0),
        -sign * likelier * (1.0 if margin < 0 else small),
        small * likelier * likelier,
    )


cdef inline Terms poisson_terms(Loss _loss, double z, double y) noexcept nogil:
    cdef double mean = exp_of(z)
    return Terms(mean - y * z, mean - y, mean)


cdef inline Terms piecewise_quadratic(Loss loss, double u, double sign) noexcept nogil:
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


cdef inline Terms residual_terms(Loss loss, double z, double y) noexcept nogil:
    """Huber and quantile."""
    return piecewise_quadratic(loss, z - y, 1)


cdef inline Terms margin_terms(Loss loss, double z, double y) noexcept nogil:
    """Hinge and squared hinge."""
    return piecewise_quadratic(loss, 1 - sign_of_label(y) * z, -sign_of_label(y))
