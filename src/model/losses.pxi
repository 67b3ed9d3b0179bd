# Losses: a value and two derivatives from a score and a target. They never see X.
#
# To add one, write a function `<name>_terms(Loss loss, double z, double y)`, without branches that
# a compiler could not vectorise. Python then knows it as LossFunction("<name>").
#
# Needs: runtime/elementary.

from libc.math cimport fabs

cdef struct Loss:
    int kind
    # The piecewise losses are quadratic, of this width, until their slope reaches low or high.
    double low, high, width
    double charged_width  # the width in the value alone, where less gives a bound from duality
    double damping  # share of the secant slope / u that stands in for a curvature of zero
    double y_low, y_high  # the value leaves out what a target's distance from these adds to it
    bint in_float32  # a pass with many outputs may take its products in float32

cdef double FAR_MARGIN = 20  # a row this far on the flat side of a margin gets no damping
cdef double SERIES_RANGE = 0.25  # beyond it, exp(t) - 1 - t loses under two digits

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


cdef inline Terms poisson_deviance_terms(Loss _loss, double z, double y) noexcept nogil:
    """Poisson's loss less its least value, without the cancellation that large counts cause."""
    cdef double mean = exp_of(z)
    cdef double t = z - log_of(max(y, 1e-300))
    cdef double t2 = t * t
    cdef double low = (1.0 / 2 + t * (1.0 / 6)) + t2 * (1.0 / 24 + t * (1.0 / 120))
    cdef double middle = (1.0 / 720 + t * (1.0 / 5040)) + t2 * (1.0 / 40320 + t * (1.0 / 362880))
    cdef double high = (1.0 / 3628800 + t * (1.0 / 39916800)) + t2 * (1.0 / 479001600)
    cdef double series = t2 * (low + t2 * t2 * (middle + t2 * t2 * high))
    cdef double value = y * series if fabs(t) < SERIES_RANGE else mean - y - y * t
    return Terms(value, mean - y, mean)


cdef inline Terms piecewise_quadratic(Loss loss, double u, double sign) noexcept nogil:
    cdef double steepness = 1 / loss.width if loss.width > 0 else 1e300
    cdef double free = u * steepness
    cdef double slope = loss.low if free < loss.low else free
    slope = loss.high if slope > loss.high else slope
    cdef double inside = steepness if loss.width > 0 else 0.0
    cdef double outside = loss.damping * min(loss.high - loss.low, 1e300) / (2 * fabs(u) + 1e-300)
    outside = min(outside, loss.damping * steepness)
    outside = 0.0 if (slope == 0) & (u < -FAR_MARGIN) else outside
    cdef double value = slope * (u - 0.5 * loss.charged_width * slope)
    return Terms(value, sign * slope, inside if slope == free else outside)


cdef inline Terms residual_terms(Loss loss, double z, double y) noexcept nogil:
    """Huber and quantile."""
    cdef Terms terms = piecewise_quadratic(loss, z - y, 1)
    cdef double slope = terms.slope
    cdef double near = loss.y_low if y < loss.y_low else y
    near = loss.y_high if near > loss.y_high else near
    # The second term is exactly 0 while the score stays on the near side of a far target.
    cdef double far_slope = loss.low if y > near else loss.high
    terms.value = slope * (z - near - 0.5 * loss.charged_width * slope)
    terms.value += (slope - far_slope) * (near - y)
    return terms


cdef inline Terms margin_terms(Loss loss, double z, double y) noexcept nogil:
    """Hinge and squared hinge."""
    return piecewise_quadratic(loss, 1 - sign_of_label(y) * z, -sign_of_label(y))
