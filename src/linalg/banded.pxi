# Vecchia's approximation: each column is regressed on the few before it, and the residuals are
# taken to be independent. The inverse covariance is then U'U, for a banded triangle U.
#
# Needs: runtime/checks, runtime/flat, linalg/cholesky.

import numpy

cdef enum:
    BAND = 7  # a column and those before it; more would fit more of a sample's noise

cdef double BAND_RIDGE = 1e-10  # of the diagonal: neighbours may be twins


cdef class BandedInverse:
    """`add` the rows, then `factorise`. Vectors end in an intercept's place, which stays 0."""

    cdef double[:, ::1] products, factor  # [lag, j] is for columns j and j - lag
    cdef Py_ssize_t d

    def __init__(self, Py_ssize_t d):
        require(d > 0, "need a column")
        self.d = d
        self.products = numpy.zeros((BAND, d))
        self.factor = numpy.zeros((BAND, d))

    def add(self, const double[:, ::1] rows not None):
        cdef Py_ssize_t i, j, lag
        cdef const double* row
        cdef double* sums
        require(rows.shape[1] == self.d, "wrong width")
        with nogil:
            for i in range(rows.shape[0]):
                row = &rows[i, 0]
                for lag in range(BAND):
                    sums = &self.products[lag, 0]
                    for j in range(lag, self.d):
                        sums[j] += row[j] * row[j - lag]

    @property
    def squares(self):
        return numpy.asarray(self.products[0])

    def factorise(self, const double[::1] ridge not None):
        """`ridge` is added to the diagonal, and must be above 0."""
        cdef double matrix[BAND * BAND]
        cdef double column[BAND]
        cdef Py_ssize_t j, a, b, size, first
        require(ridge.shape[0] == self.d, "need a ridge for each column")
        for j in range(self.d):
            size = min(j + 1, BAND)
            first = j + 1 - size
            for a in range(size):
                for b in range(a + 1):
                    matrix[a * size + b] = self.products[a - b, first + a]
                matrix[a * size + a] = matrix[a * size + a] * (1 + BAND_RIDGE) + ridge[first + a]
                column[a] = a == size - 1
            require(cholesky(matrix, size, size), "the products must be finite")
            cholesky_solve(matrix, size, size, column)
            for a in range(size):
                self.factor[size - 1 - a, j] = column[a] * matrix[size * size - 1]

    cdef void apply(self, const double* vector, double* out, bint transposed) noexcept nogil:
        cdef Py_ssize_t j, lag
        cdef const double* factor
        for lag in range(BAND):
            factor = &self.factor[lag, 0]
            for j in range(lag, self.d):
                if transposed:
                    out[j - lag] += factor[j] * vector[j]
                else:
                    out[j] += factor[j] * vector[j - lag]

    def whiten(self, const double[:, ::1] rows not None, bint transposed=False):
        """U, or its transpose, times each row. Entries past the columns are 0."""
        require(rows.shape[1] >= self.d, "wrong width")
        result = numpy.zeros((rows.shape[0], rows.shape[1]))
        cdef double* out = flat(result, -1).values
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                self.apply(&rows[i, 0], out + i * rows.shape[1], transposed)
        return result

    def solve(self, vectors):
        return self.whiten(self.whiten(vectors), True)
