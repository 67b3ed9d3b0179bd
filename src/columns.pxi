# Arithmetic on column statistics. A stream does it for every chunk, where NumPy's calls add up.

from libc.math cimport frexp, ldexp


def merge_moments(
    const double[:, ::1] a not None, const double[:, ::1] b not None, double share_of_b,
    double[:, ::1] out not None,
):
    """Rows of (non-zero entries, mean, variance) for two sets of rows together."""
    cdef Py_ssize_t j, d = out.shape[1]
    cdef double gap, share_of_a = 1 - share_of_b
    require(a.shape[0] == b.shape[0] == out.shape[0] == 3, "wrong shape")
    require(a.shape[1] == b.shape[1] == d, "wrong width")
    for j in range(d):
        gap = b[1, j] - a[1, j]
        out[0, j] = a[0, j] + b[0, j]
        out[1, j] = a[1, j] + share_of_b * gap
        out[2, j] = share_of_a * (a[2, j] + share_of_b * gap * gap) + share_of_b * b[2, j]


def standardise(
    const double[:, ::1] moments not None, double rows, bint centred, double penalty,
    double[::1] centre not None, double[::1] metric not None,
):
    """Fill in each column's centre and metric: see scaling.standardised.

    Returns (a scaled row's mean squared length, whether any column is centred).
    """
    cdef Py_ssize_t j, d = moments.shape[1]
    require(moments.shape[0] == 3 and centre.shape[0] == d and metric.shape[0] == d + 1, "shape")
    cdef double mean, spread, size, length = centred
    cdef bint is_rare, any_centred = False
    cdef int exponent
    metric[d] = centred
    for j in range(d):
        mean, spread, is_rare = moments[1, j], moments[2, j], 2 * moments[0, j] < rows
        centre[j] = mean if centred and not is_rare else 0.0
        any_centred |= centre[j] != 0
        if is_rare or not centred:
            spread += mean * mean
        size = spread + penalty
        if is_rare and spread > 0:
            # The odd factor keeps tidy values off the boundaries, where rounding would decide.
            frexp(0.707 * (spread * rows / moments[0, j] + penalty), &exponent)
            size = ldexp(1, exponent & ~1)
        metric[j] = 1 / size if spread > 0 else 0.0
        length += metric[j] * spread
    return length, any_centred


def move_intercepts(double[:, ::1] theta not None, const double[::1] origin not None, double sign):
    """Add sign * coefficients . origin to the intercept that ends each row of theta."""
    cdef Py_ssize_t c, d = origin.shape[0]
    require(theta.shape[1] == d + 1, "need one origin per column")
    for c in range(theta.shape[0]):
        theta[c, d] += sign * dot(&theta[c, 0], &origin[0], d)
