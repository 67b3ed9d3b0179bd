# What follows from the columns' moments, which are rows of (non-zero entries, mean, variance).
#
# Needs: runtime/checks, runtime/vector, runtime/flat, model/scaling.

from libc.math cimport frexp, ldexp, rint, sqrt

import numpy

# A mean this many standard deviations from zero costs enough digits to be worth removing.
cdef double FAR_FROM_ZERO = 64


cdef inline bint is_distant(const double[:, ::1] moments, double rows, Py_ssize_t j) noexcept nogil:
    if moments[0, j] != rows:
        return False
    return moments[1, j] * moments[1, j] > FAR_FROM_ZERO * FAR_FROM_ZERO * moments[2, j]


def distant_columns(const double[:, ::1] moments not None, double rows):
    """A mask of the columns that lie far from zero in every row, or None if none does."""
    cdef Py_ssize_t j
    cdef unsigned char[::1] mask = None
    require(moments.shape[0] == 3, "need three moments for each column")
    result = None
    for j in range(moments.shape[1]):
        if is_distant(moments, rows, j):
            if result is None:
                result = numpy.zeros(moments.shape[1], bool)
                mask = result
            mask[j] = True
    return result


def column_origin(const double[:, ::1] moments not None, double rows):
    """Near the mean for distant columns that vary, and 0 for the rest; None if that is all."""
    cdef Py_ssize_t j
    cdef int exponent
    cdef double unit
    cdef double* origin = NULL
    require(moments.shape[0] == 3, "need three moments for each column")
    result = None
    for j in range(moments.shape[1]):
        if is_distant(moments, rows, j) and moments[2, j] > 0:
            if result is None:
                result = numpy.zeros(moments.shape[1])
                origin = flat(result, -1).values
            # A round number, so that subtracting it is exact for most data.
            frexp(sqrt(moments[2, j]), &exponent)
            unit = ldexp(1.0, exponent - 2)
            origin[j] = rint(moments[1, j] / unit) * unit
    return result


cdef class ColumnStatistics:
    """Of the rows less the origin, each with a last entry for the intercept's column of ones."""

    cdef readonly object mean, square, size, free
    cdef readonly bint all_free
    cdef const double[:, ::1] raw
    cdef Py_ssize_t d
    cdef bint fit_intercept
    cdef object known_variance, known_raw_square

    def __init__(
        self, const double[:, ::1] moments not None, const double[::1] origin, bint fit_intercept
    ):
        cdef Py_ssize_t j
        cdef Py_ssize_t d = moments.shape[1]
        cdef Py_ssize_t n_free = fit_intercept
        require(moments.shape[0] == 3, "need three moments for each column")
        require(origin is None or origin.shape[0] == d, "need one origin per column")
        self.raw = moments
        self.d = d
        self.fit_intercept = fit_intercept
        self.mean = numpy.empty(d + 1)
        self.square = numpy.empty(d + 1)
        self.size = numpy.empty(d + 1)
        self.free = numpy.empty(d + 1, bool)
        cdef double* mean = flat(self.mean, -1).values
        cdef double* square = flat(self.square, -1).values
        cdef double* size = flat(self.size, -1).values
        cdef unsigned char[::1] is_free = self.free
        for j in range(d):
            mean[j] = moments[1, j]
        if origin is not None:
            add_scaled(mean, -1, &origin[0], d)
        for j in range(d):
            square[j] = mean[j] * mean[j] + moments[2, j]
        mean[d] = 1
        square[d] = 1
        for j in range(d + 1):
            size[j] = sqrt(square[j])
        # A constant column is the intercept over again, and a column of zeros is nothing.
        cdef const double* spread = &moments[2, 0] if fit_intercept else <const double*>square
        for j in range(d):
            is_free[j] = spread[j] != 0
            n_free += spread[j] != 0
        is_free[d] = fit_intercept
        self.all_free = n_free == d + 1

    @property
    def variance(self):
        """About the mean where there is an intercept to take it up."""
        cdef Py_ssize_t j
        cdef double* out
        if not self.fit_intercept:
            return self.square
        if self.known_variance is None:
            self.known_variance = numpy.empty(self.d + 1)
            out = flat(self.known_variance, -1).values
            for j in range(self.d):
                out[j] = self.raw[2, j]
            out[self.d] = 1
        return self.known_variance

    @property
    def raw_square(self):
        """The mean square before the origin is subtracted."""
        cdef Py_ssize_t j
        cdef double* out
        if self.known_raw_square is None:
            self.known_raw_square = numpy.empty(self.d + 1)
            out = flat(self.known_raw_square, -1).values
            for j in range(self.d):
                out[j] = self.raw[1, j] * self.raw[1, j] + self.raw[2, j]
            out[self.d] = 1
        return self.known_raw_square

    def centred_gradient(self, gradient):
        """That of the free coefficients, were the intercept to follow them."""
        return centred_gradient(gradient, self.mean, self.free)

    def without_constants(self, theta):
        """The same model, with the intercept doing the work of the constant columns."""
        if self.all_free:
            return theta
        result = numpy.array(theta, numpy.float64, order="C")
        cdef double[:, ::1] out = result
        cdef const double[::1] mean = self.mean
        cdef const unsigned char[::1] is_free = self.free
        cdef Py_ssize_t c, j
        cdef double moved
        require(out.shape[1] == self.d + 1, "need one parameter per column, then the intercept")
        for c in range(out.shape[0]):
            moved = 0
            for j in range(self.d):
                if not is_free[j]:
                    moved += out[c, j] * mean[j]
                    out[c, j] = 0
            out[c, self.d] = out[c, self.d] + moved if self.fit_intercept else 0.0
        return result
