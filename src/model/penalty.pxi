# The elastic net: l2/2 |w|^2 + l1 |w|_1 on the coefficients, never on the intercepts.
#
# Needs: runtime/checks, runtime/vector, runtime/flat, model/l1, linalg/vectors, linalg/lasso,
#     sgd/state.

from libc.math cimport INFINITY, fabs

import numpy


cdef class Penalty:
    """Its "smooth part" is the L2 term. Parameters are (k, d + 1), with the intercepts last."""

    cdef readonly double l2, l1
    cdef readonly bint is_smooth, is_strongly_convex, is_zero
    cdef Py_ssize_t d
    cdef object ridge  # the smooth part's Hessian, made when it is first needed

    def __init__(self, double l2, double l1, Py_ssize_t d):
        self.l2 = l2
        self.l1 = l1
        self.d = d
        self.is_smooth = l1 == 0
        self.is_strongly_convex = l2 > 0
        self.is_zero = l1 == 0 and l2 == 0

    @property
    def hessian(self):
        """Of the smooth part: a diagonal, with an entry for each column. None is below `l2`."""
        if self.ridge is None:
            self.ridge = numpy.empty(self.d)
            self.ridge.fill(self.l2)
        return self.ridge

    def restricted(self, columns):
        return Penalty(self.l2, self.l1, len(columns))

    def plus_ridge(self, ridge):
        cdef Penalty stronger = Penalty(self.l2, self.l1, self.d)
        stronger.ridge = self.hessian + ridge
        stronger.is_zero = False
        return stronger

    def value(self, theta):
        return self.regularise(theta, None, 1)

    cpdef double regularise(self, theta, gradient, double scale) except? -1:
        """Scale a summed gradient in place, add that of the smooth part, and return the value."""
        cdef Flat parameters = flat(theta, -1)
        cdef Flat sums = None if gradient is None else flat(gradient, parameters.size)
        cdef const double* l2 = flat(self.hessian, self.d).values
        cdef Py_ssize_t c, j, start, count
        cdef Py_ssize_t d = self.d
        require(theta.shape[1] == d + 1, "need one penalty per column")
        cdef double terms[STRETCH]
        cdef double size
        cdef double total = 0
        cdef const double* w
        cdef double* g
        for c in range(parameters.size // (d + 1)):
            w = parameters.values + c * (d + 1)
            start = 0
            while start < d:
                count = min(d - start, STRETCH)
                fill(terms, count, 0)
                for j in range(count):
                    size = fabs(w[start + j])
                    terms[j] = (0.5 * l2[start + j] * size + self.l1) * size
                total += sum_padded(terms, count)
                start += count
            if sums is not None:
                g = sums.values + c * (d + 1)
                for j in range(d):
                    g[j] = scale * g[j] + l2[j] * w[j]
                g[d] *= scale
        return total

    def add_subgradient(self, theta, gradient):
        """Add that of the part that is not smooth, taking 0 at a coefficient of 0."""
        if self.is_smooth:
            return
        cdef Flat w = flat(theta, -1)
        cdef Flat g = flat(gradient, w.size)
        cdef Py_ssize_t c, i
        cdef Py_ssize_t width = self.d + 1
        for c in range(w.size // width):
            for i in range(c * width, (c + 1) * width - 1):
                g.values[i] += self.l1 * sign_of(w.values[i])

    def least_subgradient(self, theta, gradient):
        """OWL-QN's pseudo-gradient and, unless smooth, the sign that each coefficient may take."""
        if self.is_smooth:
            return gradient, None
        cdef double l1 = self.l1
        least = gradient.copy()
        orthant = numpy.zeros(theta.shape)
        cdef Flat g = flat(least, -1)
        cdef Flat w = flat(theta, g.size)
        cdef Flat signs = flat(orthant, g.size)
        cdef Py_ssize_t c, i
        cdef Py_ssize_t width = self.d + 1
        cdef double sign, slope
        for c in range(g.size // width):
            for i in range(c * width, (c + 1) * width - 1):
                sign = sign_of(w.values[i])
                slope = g.values[i] + l1 * sign if sign != 0 else soft_threshold(g.values[i], l1)
                g.values[i] = slope
                signs.values[i] = sign if sign != 0 else -sign_of(slope)
        return least, orthant

    def nonsmooth_change(
        self, const double[:, ::1] old not None, const double[:, ::1] new not None
    ):
        """The change in the part that is not smooth, and whether any coefficient changes sign."""
        cdef Py_ssize_t c, j
        cdef Py_ssize_t flips = 0
        cdef double change = 0
        require(old.shape[0] == new.shape[0] and old.shape[1] == new.shape[1], "wrong shape")
        for c in range(old.shape[0]):
            for j in range(old.shape[1] - 1):
                change += fabs(new[c, j]) - fabs(old[c, j])
                flips += sign_of(new[c, j]) != sign_of(old[c, j])
        return self.l1 * change, flips > 0

    def prox(self, theta, double rate):
        """The proximal operator of the part that is not smooth, in place."""
        if self.is_smooth:
            return
        cdef Flat w = flat(theta, -1)
        cdef Py_ssize_t c, i
        cdef Py_ssize_t width = self.d + 1
        for c in range(w.size // width):
            for i in range(c * width, (c + 1) * width - 1):
                w.values[i] = soft_threshold(w.values[i], rate * self.l1)

    def proximal_newton(self, theta, gradient, hessian, free, least_curvature):
        """Move theta to the minimum of a quadratic model plus the part that is not smooth.

        `hessian` is over all of theta's entries, and `free` is a mask of those that may move.
        """
        l1 = numpy.full(theta.shape, self.l1)
        l1[..., self.d] = 0
        minimise_l1_model(
            hessian, gradient.ravel(), theta.ravel(), l1.ravel(), free.nonzero()[0], least_curvature
        )

    def slack(self, gradient):
        """How far each column's gradient is from moving a coefficient off zero."""
        return self.l1 - numpy.abs(gradient).max(axis=0)

    def gap(self, const double[:, ::1] theta not None, gradient, double room):
        """A duality gap, from the smooth cost's gradient in the coefficients, of shape (k, d).

        `room` is the most that the whole cost could fall. Infinity where there is no penalty.
        """
        cdef Py_ssize_t c, j
        cdef Py_ssize_t d = self.d
        cdef Flat slopes = flat(gradient, theta.shape[0] * d)
        cdef double w, g, least
        cdef double squares = 0
        cdef double largest = 0
        cdef double along = 0
        require(theta.shape[1] == d + 1, "need one parameter per column, then the intercept")
        if self.is_smooth:
            return inner_product(gradient, gradient) / self.l2 if self.l2 else INFINITY
        for c in range(theta.shape[0]):
            for j in range(d):
                w = theta[c, j]
                g = slopes.values[c * d + j]
                least = g + self.l1 * sign_of(w) if w != 0 else soft_threshold(g, self.l1)
                squares += least * least
                largest = max(largest, fabs(g))
                along += least * w
        # Scaling the dual point into the feasible set costs a like part of the room.
        cdef double shrinkage = max(1 - self.l1 / largest, 0.0) if largest > 0 else 0.0
        cdef double lost = shrinkage * room if shrinkage else 0.0
        cdef double scaled = (1 - shrinkage) * fabs(along) + lost
        return min(scaled, squares / self.l2) if self.l2 else scaled

    def dual_value(self, double linear, const double[:, ::1] gradient not None):
        """A bound on the minimum, where the mean loss is at least linear + gradient . w.

        The loss must also be at least 0, so that the plane may be scaled down.
        """
        cdef Py_ssize_t c, j
        cdef double excess
        cdef double squares = 0
        cdef double largest = 0
        require(gradient.shape[1] == self.d + 1, "wrong shape")
        for c in range(gradient.shape[0]):
            for j in range(self.d):
                excess = soft_threshold(gradient[c, j], self.l1)
                squares += excess * excess
                largest = max(largest, fabs(gradient[c, j]))
        cdef double scaled = linear * (self.l1 / largest if largest > self.l1 else 1.0)
        return max(scaled, linear - squares / (2 * self.l2)) if self.l2 else scaled

    def sgd_state(self, theta, metric, centre, rule):
        """A state whose every step applies this penalty."""
        return SGDState(theta, metric, centre, rule, l2=self.l2, l1=self.l1)
