# Parameters as callers see them: all the coefficients, output by output, then the intercepts.
#
# Needs: runtime/checks, runtime/flat.

from libc.string cimport memcpy

import numpy


def to_public(theta not None, bint fit_intercept):
    """From parameters of shape (k, d + 1), or a stack of them."""
    cdef Py_ssize_t k, width, item, c
    *stack, k, width = theta.shape
    require(k > 0 and width > 0, "need an output and its intercept")
    cdef Py_ssize_t d = width - 1
    cdef Py_ssize_t size = k * (d + fit_intercept)
    result = numpy.empty((*stack, size))
    cdef Flat inner = flat(numpy.ascontiguousarray(theta), -1)
    cdef Flat out = flat(result, -1)
    cdef const double* row
    for item in range(inner.size // (k * width)):
        for c in range(k):
            row = inner.values + (item * k + c) * width
            memcpy(out.values + item * size + c * d, row, d * sizeof(double))
            if fit_intercept:
                out.values[item * size + k * d + c] = row[d]
    return result


def from_public(theta not None, Py_ssize_t k, Py_ssize_t d):
    """To shape (k, d + 1), from flat parameters or a row for each output, intercepts or not."""
    cdef Flat given = flat(numpy.ascontiguousarray(theta, numpy.float64), -1)
    cdef bint has_intercepts = given.size == k * (d + 1)
    require(has_intercepts or given.size == k * d, "wrong length")
    cdef bint by_rows = theta.ndim == 2
    cdef Py_ssize_t c
    cdef Py_ssize_t step = d + (by_rows and has_intercepts)
    result = numpy.zeros((k, d + 1))
    cdef double* out = flat(result, -1).values
    for c in range(k):
        memcpy(out + c * (d + 1), given.values + c * step, d * sizeof(double))
        if has_intercepts:
            out[c * (d + 1) + d] = given.values[c * step + d if by_rows else k * d + c]
    return result
