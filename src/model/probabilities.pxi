# The classes' probabilities from their scores: the softmax, or the logistic function of one score.
#
# Needs: runtime/checks, runtime/vector, runtime/flat, runtime/elementary.

import numpy


cdef void below_the_top(
    const double* z, Py_ssize_t k, Py_ssize_t count, double* out, Py_ssize_t step
) noexcept nogil:
    """For at most STRETCH rows of k scores: a line of `out` for each class, the highest being 0."""
    cdef double top[STRETCH]
    cdef Py_ssize_t c, i
    if k == 1:
        for i in range(count):
            out[i] = 0.0 if z[i] < 0 else -z[i]
            out[step + i] = 0.0 if z[i] > 0 else z[i]
        return
    for i in range(count):
        top[i] = z[i * k]
    for c in range(k):
        for i in range(count):
            out[c * step + i] = z[i * k + c]
            top[i] = max(top[i], z[i * k + c])
    for c in range(k):
        for i in range(count):
            out[c * step + i] -= top[i]


cdef void normalise_classes(
    double* lines, Py_ssize_t classes, Py_ssize_t count, Py_ssize_t step, bint as_logs
) noexcept nogil:
    """In place, from the lines of `below_the_top` to probabilities or their logs."""
    cdef double total[STRETCH]
    cdef double* line
    cdef Py_ssize_t c, i
    fill(total, count, 0)
    for c in range(classes):
        line = lines + c * step
        if as_logs:
            for i in range(count):
                total[i] += exp_of(line[i])
        else:
            for i in range(count):
                line[i] = exp_of(line[i])
                total[i] += line[i]
    if as_logs:
        for i in range(count):
            total[i] = log1p_of(total[i] - 1)
    for c in range(classes):
        line = lines + c * step
        if as_logs:
            for i in range(count):
                line[i] -= total[i]
        else:
            for i in range(count):
                line[i] /= total[i]


def class_probabilities(scores not None, bint as_logs):
    """A column for each class, from scores of shape (n, k). One score stands for two classes."""
    cdef Py_ssize_t n, k, count
    n, k = scores.shape
    require(k > 0, "need a score for each row")
    cdef Py_ssize_t classes = max(k, 2)
    cdef Py_ssize_t start = 0
    result = numpy.empty((classes, n))  # classes first, so that the loops vectorise
    cdef Flat z = flat(scores, n * k)
    cdef Flat out = flat(result, -1)
    with nogil:
        while start < n:
            count = min(n - start, STRETCH)
            below_the_top(z.values + start * k, k, count, out.values + start, n)
            normalise_classes(out.values + start, classes, count, n, as_logs)
            start += count
    return result.T
