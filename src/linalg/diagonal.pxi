# The diagonal (Jacobi) preconditioner, on centred columns.
#
# Needs: runtime/checks, runtime/vector, runtime/flat.

import numpy

cdef double LEAST_CURVATURE = 1e-6  # of the mean, for a column whose rows are all flat just now


cdef class CentredDiagonal:
    """One row of its arrays serves all outputs. Each row ends with the intercept's entry."""

    cdef double[:, ::1] inverse, mean

    def __init__(
        self, const double[:, ::1] first not None, const double[:, ::1] second not None, *,
        const double[::1] variance not None, const double[::1] ridge not None,
        const unsigned char[::1] free not None, double mean_curvature,
    ):
        # `first` and `second` are the means of curvature times x, and times x^2.
        cdef Py_ssize_t c, j
        cdef Py_ssize_t d = ridge.shape[0]
        cdef double spread
        require(first.shape[0] == second.shape[0] > 0, "need sums for each output")
        require(first.shape[1] == second.shape[1] == d + 1, "need sums for each column")
        require(variance.shape[0] == free.shape[0] == d + 1, "need statistics for each column")
        self.inverse = numpy.empty((first.shape[0], d + 1))
        self.mean = numpy.zeros((first.shape[0], d + 1))
        for c in range(first.shape[0]):
            for j in range(d + 1):
                if j < d and free[d]:
                    self.mean[c, j] = first[c, j] / (first[c, d] + 1e-300)
                spread = second[c, j] - self.mean[c, j] * first[c, j]
                spread = max(spread, LEAST_CURVATURE * mean_curvature * variance[j])
                self.inverse[c, j] = 1 / (spread + (ridge[j] if j < d else 0.0)) if free[j] else 0.0

    def solve(self, const double[:, ::1] gradient not None, const unsigned char[:, ::1] free):
        """Within the mask `free`, if there is one."""
        cdef Py_ssize_t c, j
        cdef Py_ssize_t k = gradient.shape[0]
        cdef Py_ssize_t d = self.mean.shape[1] - 1
        require(gradient.shape[1] == d + 1, "wrong shape")
        require(free is None or free.shape[0] == k and free.shape[1] == d + 1, "wrong mask")
        result = numpy.empty((k, d + 1))
        cdef double* solved = flat(result, -1).values
        cdef bint is_masked = free is not None
        cdef const double* scale
        cdef const double* centre
        cdef const double* g
        with nogil:
            for c in range(k):
                scale = &self.inverse[c % self.mean.shape[0], 0]
                centre = &self.mean[c % self.mean.shape[0], 0]
                g = &gradient[c, 0]
                for j in range(d):
                    solved[j] = scale[j] * (g[j] - centre[j] * g[d])
                for j in range(d if is_masked else 0):
                    solved[j] *= free[c, j]
                solved[d] = scale[d] * g[d] - dot(solved, centre, d)
                solved += d + 1
        return result
