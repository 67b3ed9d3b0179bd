# The L1 and L2 penalties: value, gradient, proximal operator, and the orthants of OWL-QN.
#
# Needs: runtime/checks, runtime/vector, runtime/flat.

from libc.math cimport fabs

import numpy


cdef inline double soft_threshold(double value, double threshold) noexcept nogil:
    cdef double inside = threshold if value > threshold else value
    return value - (-threshold if inside < -threshold else inside)


def penalise(
    const double[:, ::1] theta not None, double[:, ::1] gradient, double share,
    const double[::1] l2 not None, double l1,
):
    """Return the penalty, and make a summed gradient share * gradient + l2 * coefficients."""
    cdef Py_ssize_t c, j, start, count
    cdef Py_ssize_t k = theta.shape[0]
    cdef Py_ssize_t d = l2.shape[0]
    require(theta.shape[1] == d + 1, "need one penalty per column")
    require(
        gradient is None or gradient.shape[0] == k and gradient.shape[1] == d + 1, "wrong shape"
    )
    cdef double terms[STRETCH]
    cdef double total = 0
    cdef const double* w
    cdef double* g
    for c in range(k):
        w = &theta[c, 0]
        start = 0
        while start < d:
            count = min(d - start, STRETCH)
            fill(terms, count, 0)
            for j in range(count):
                terms[j] = (0.5 * l2[start + j] * fabs(w[start + j]) + l1) * fabs(w[start + j])
            total += sum_padded(terms, count)
            start += count
        if gradient is not None:
            g = &gradient[c, 0]
            for j in range(d):
                g[j] = share * g[j] + l2[j] * w[j]
            g[d] *= share
    return total


cdef inline double sign_of(double value) noexcept nogil:
    return (value > 0) - (value < 0)


def add_l1_subgradient(
    const double[:, ::1] theta not None, double[:, ::1] gradient not None, double l1
):
    """gradient += l1 * sign(coefficients)"""
    cdef Py_ssize_t c, j
    require(gradient.shape[0] == theta.shape[0] and gradient.shape[1] == theta.shape[1], "shape")
    for c in range(theta.shape[0]):
        for j in range(theta.shape[1] - 1):
            gradient[c, j] += l1 * sign_of(theta[c, j])


def soft_threshold_coefficients(double[:, ::1] theta not None, double threshold):
    """The proximal operator of the L1 penalty, in place."""
    cdef Py_ssize_t c, j
    for c in range(theta.shape[0]):
        for j in range(theta.shape[1] - 1):
            theta[c, j] = soft_threshold(theta[c, j], threshold)


def least_subgradient(theta, gradient, double l1):
    """OWL-QN's pseudo-gradient, and its orthant: the sign that each coefficient may take."""
    least = gradient.copy()
    orthant = numpy.zeros(theta.shape)
    cdef Flat g = flat(least, -1)
    cdef Flat w = flat(theta, g.size)
    cdef Flat signs = flat(orthant, g.size)
    cdef Py_ssize_t c, i
    cdef Py_ssize_t width = theta.shape[1]
    cdef double sign, slope
    for c in range(g.size // width):
        for i in range(c * width, (c + 1) * width - 1):
            sign = sign_of(w.values[i])
            slope = g.values[i] + l1 * sign if sign != 0 else soft_threshold(g.values[i], l1)
            g.values[i] = slope
            signs.values[i] = sign if sign != 0 else -sign_of(slope)
    return least, orthant


def project_onto_orthant(vector, orthant, only_at_zeros_of=None):
    """In place, zero the entries whose sign is against the orthant's."""
    cdef Flat v = flat(vector, -1)
    cdef Flat signs = flat(orthant, v.size)
    cdef Flat x = None if only_at_zeros_of is None else flat(only_at_zeros_of, v.size)
    cdef const double* held = NULL if x is None else x.values
    cdef Py_ssize_t i
    for i in range(v.size):
        if v.values[i] * signs.values[i] < 0 and (held == NULL or held[i] == 0):
            v.values[i] = 0


def compare_l1(const double[:, ::1] old not None, const double[:, ::1] new not None):
    """(the change in the coefficients' L1 norm, whether any of them changes its sign)"""
    cdef Py_ssize_t c, j
    cdef Py_ssize_t flips = 0
    cdef double change = 0
    require(old.shape[0] == new.shape[0] and old.shape[1] == new.shape[1], "wrong shape")
    for c in range(old.shape[0]):
        for j in range(old.shape[1] - 1):
            change += fabs(new[c, j]) - fabs(old[c, j])
            flips += sign_of(new[c, j]) != sign_of(old[c, j])
    return change, flips > 0
