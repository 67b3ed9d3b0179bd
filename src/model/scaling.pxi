# Centring and scaling of the columns, from their moments.
#
# A stream does this for every chunk, where NumPy's calls add up.
#
# Needs: runtime/checks, runtime/vector, runtime/flat, runtime/elementary.

import numpy

cdef enum:
    EXPONENTS = 2048  # that a float64 can have
    NO_EXPONENT = 2047  # that of infinity, which no metric has

# Keeps tidy values off the boundaries between powers of four, where rounding would decide.
cdef double OFF_BOUNDARY = 0.707


cdef inline Py_ssize_t exponent_of(double metric) noexcept nogil:
    """A number for each power of two and for 0; NO_EXPONENT for any other metric."""
    cdef Bits bits
    bits.value = metric
    return NO_EXPONENT if bits.word << 12 else (bits.word >> 52) & NO_EXPONENT


cdef inline double power_of_four_near(double x) noexcept nogil:
    """Within a factor of 2 of a positive x."""
    cdef Bits bits
    bits.value = x
    bits.word = ((bits.word >> 52) | 1) << 52
    return bits.value


cdef inline bint is_rare(double nonzero, double rows) noexcept nogil:
    """Whether a column is mostly zero."""
    return 2 * nonzero < rows


def standardise(
    const double[:, ::1] moments not None, double rows, bint centred, double penalty,
    const double[::1] origin,
):
    """(each column's centre less `origin`, its metric, a scaled row's mean squared length).

    The centre is None where no column is centred. The method is described at `standardised`.
    """
    cdef Py_ssize_t i, count
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t d = moments.shape[1]
    require(moments.shape[0] == 3, "need three moments for each column")
    require(origin is None or origin.shape[0] == d, "need one origin per column")
    centre_array = numpy.empty(d)
    metric_array = numpy.empty(d + 1)
    cdef double[::1] centre = centre_array
    cdef double[::1] metric = metric_array
    cdef double spreads[STRETCH]
    cdef double mean, spread, size, nonzero
    cdef double length = centred
    cdef Py_ssize_t centres = 0
    metric[d] = centred
    while start < d:
        count = min(d - start, STRETCH)
        for i in range(count):
            mean = moments[1, start + i]
            nonzero = moments[0, start + i]
            size = 0.0 if is_rare(nonzero, rows) | (centred == 0) else mean
            centre[start + i] = size
            centres += size != 0
            spreads[i] = moments[2, start + i] + (mean - size) * (mean - size)
        for i in range(count):
            spread = spreads[i]
            nonzero = moments[0, start + i]
            size = power_of_four_near(OFF_BOUNDARY * (spread * rows / max(nonzero, 1.0) + penalty))
            size = 1 / (size if is_rare(nonzero, rows) else spread + penalty)
            metric[start + i] = size if spread > 0 else 0.0
        length += dot(&metric[start], spreads, count)
        start += count
    if origin is not None:
        add_scaled(&centre[0], -1, &origin[0], d)
    return centre_array if centres else None, metric_array, length


cdef with_moved_intercepts(theta, origin, double sign):
    """A copy, with sign * coefficients . origin added to the intercept that ends each row."""
    if origin is None:
        return theta
    result = theta.copy()
    cdef Flat out = flat(result, -1)
    cdef Flat shift = flat(origin, theta.shape[theta.ndim - 1] - 1)
    cdef Py_ssize_t c
    cdef Py_ssize_t d = shift.size
    cdef double* row
    for c in range(out.size // (d + 1)):
        row = out.values + c * (d + 1)
        row[d] += sign * dot(row, shift.values, d)
    return result


def to_origin(theta not None, origin):
    """The same model, for rows less the origin, which may be None. Takes stacks of parameters."""
    return with_moved_intercepts(theta, origin, 1)


def from_origin(theta not None, origin):
    """The reverse of `to_origin`."""
    return with_moved_intercepts(theta, origin, -1)


def centred_gradient(
    const double[:, ::1] gradient not None, const double[::1] sums not None,
    const unsigned char[::1] free not None,
):
    """The coefficients' gradient, were the columns centred. It is 0 for those that are not free.

    `sums` are the columns' weighted sums, and like `free` they end with the intercept's entry.
    Without a free intercept nothing is centred.
    """
    cdef Py_ssize_t c, j
    cdef Py_ssize_t k = gradient.shape[0]
    cdef Py_ssize_t d = gradient.shape[1] - 1
    require(sums.shape[0] == free.shape[0] == d + 1, "need one mean per column")
    result = numpy.empty((k, d))
    cdef double* out = flat(result, -1).values
    cdef double intercept
    for c in range(k):
        intercept = gradient[c, d] / sums[d] if free[d] and sums[d] > 0 else 0.0
        for j in range(d):
            out[c * d + j] = gradient[c, j] - sums[j] * intercept if free[j] else 0.0
    return result
