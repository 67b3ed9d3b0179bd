# Eliminating the intercepts from a Newton system, which is to centre the columns.
#
# Needs: runtime/checks, runtime/vector, runtime/flat.

import numpy


cdef class Centring:
    """A change of variables: centred columns, each times its scale, and no intercept.

    `sums` holds the mean of curvature times (x, 1), in one row for each output or for them all.
    """

    cdef double[:, ::1] centres
    cdef double[::1] inverse_levels
    cdef Py_ssize_t d

    def __init__(self, const double[:, ::1] sums not None, bint fit_intercept):
        cdef Py_ssize_t c
        self.d = sums.shape[1] - 1
        require(sums.shape[0] > 0 and self.d > 0, "need sums for an output and a column")
        self.centres = numpy.zeros((sums.shape[0], self.d))
        self.inverse_levels = numpy.zeros(sums.shape[0])
        for c in range(sums.shape[0] if fit_intercept else 0):
            self.inverse_levels[c] = 1 / (sums[c, self.d] + 1e-300)
            add_scaled(&self.centres[c, 0], self.inverse_levels[c], &sums[c, 0], self.d)

    def gradient(self, const double[:, ::1] gradient not None, const double[::1] scale not None):
        """In the new variables. The intercepts' places hold 0."""
        cdef Py_ssize_t c, j
        cdef Py_ssize_t d = self.d
        require(gradient.shape[1] == d + 1 and scale.shape[0] == d, "wrong shape")
        result = numpy.empty((gradient.shape[0], d + 1))
        cdef double* out = flat(result, -1).values
        cdef const double* centre
        with nogil:
            for c in range(gradient.shape[0]):
                centre = &self.centres[c % self.centres.shape[0], 0]
                for j in range(d):
                    out[j] = (gradient[c, j] - centre[j] * gradient[c, d]) * scale[j]
                out[d] = 0
                out += d + 1
        return result

    def step(
        self, const double[:, ::1] step not None, const double[::1] scale not None,
        const double[:, ::1] gradient=None,
    ):
        """Back in the old variables. Given their gradient, the intercepts take their own step."""
        cdef Py_ssize_t c, j, which
        cdef Py_ssize_t d = self.d
        cdef bint moves_intercepts = gradient is not None
        require(step.shape[1] == d + 1 and scale.shape[0] == d, "wrong shape")
        require(
            gradient is None or gradient.shape[0] == step.shape[0] and gradient.shape[1] == d + 1,
            "wrong shape",
        )
        result = numpy.empty((step.shape[0], d + 1))
        cdef double* out = flat(result, -1).values
        with nogil:
            for c in range(step.shape[0]):
                which = c % self.centres.shape[0]
                for j in range(d):
                    out[j] = step[c, j] * scale[j]
                out[d] = -dot(out, &self.centres[which, 0], d)
                if moves_intercepts:
                    out[d] += gradient[c, d] * self.inverse_levels[which]
                out += d + 1
        return result
