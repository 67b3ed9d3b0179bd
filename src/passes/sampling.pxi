# What is chosen or estimated from a sample of the rows.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/rows,
#     model/tile_losses, passes/sums.

from libc.math cimport cos, sqrt
from libc.stdint cimport uint64_t

import numpy

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL  # times 2^64: Fibonacci hashing's multiplier
cdef double HIGHEST_CHANCE = 1e200  # finite, so that dividing it down comes to an end


def stratified_rows(Py_ssize_t first, Py_ssize_t n, Py_ssize_t stride):
    """Which of the n rows from `first` on are in a sample of one row in every `stride`.

    Each is placed by a hash: neither sorted nor periodic data can fool it, and the choice does not
    depend on how the rows are cut into blocks.
    """
    require(first >= 0 and n >= 0 and stride > 0, "bad rows or stride")
    cdef Py_ssize_t stratum, row
    cdef Py_ssize_t start = first // stride
    cdef Py_ssize_t stop = (first + n + stride - 1) // stride
    cdef Py_ssize_t count = 0
    cdef uint64_t hashed
    result = numpy.empty(stop - start, numpy.intp)
    cdef Py_ssize_t[::1] rows = result
    for stratum in range(start, stop):
        hashed = (<uint64_t>stratum * <uint64_t>stratum * GOLDEN_RATIO) >> 32
        row = stratum * stride + <Py_ssize_t>((hashed * <uint64_t>stride) >> 32) - first
        rows[count] = row
        count += 0 <= row < n
    return result[:count]


def leverage_chances(const double[:, ::1] scores not None, weights, double most, double least):
    """Each row's chance to be drawn: `least`, plus its weight times its scores' summed squares.

    That second part is scaled down until it draws at most `most` rows. None stands for ones.
    """
    cdef Py_ssize_t i, c
    cdef Py_ssize_t n = scores.shape[0]
    cdef Flat weight = flat(numpy.ones(n) if weights is None else weights, n)
    result = numpy.empty(n)
    cdef double* chance = flat(result, n).values
    cdef double leverage, expected
    cdef double scale = 1
    require(most > 0, "need room for a row")
    with nogil:
        for i in range(n):
            leverage = 0
            for c in range(scores.shape[1]):
                leverage += scores[i, c] * scores[i, c]
            leverage *= weight.values[i]
            chance[i] = leverage if leverage < HIGHEST_CHANCE else HIGHEST_CHANCE
        # Probes from a poor sample call too many rows important. Keep the most important.
        while True:
            expected = 0
            for i in range(n):
                expected += min(scale * chance[i], 1.0)
            if expected <= most:
                break
            scale /= 4
        for i in range(n):
            chance[i] *= scale
            # The estimate is rough, and the rows above a half matter most.
            chance[i] = 1.0 if chance[i] > 0.5 else min(chance[i] + least, 1.0)
    return result


def product_variance(double[:, ::1] rows not None):
    """(the variance of the products of even rows with odd ones, the columns that vary).

    The columns are standardised first, in place.
    """
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = rows.shape[0]
    cdef Py_ssize_t d = rows.shape[1]
    cdef Py_ssize_t varying = 0
    require(n > 1 and d > 0, "need two rows and a column")
    cdef Arena arena = Arena()
    cdef double* total = arena.zeros(d)
    cdef double* scale = arena.zeros(d)
    cdef double[:, ::1] products = numpy.empty(((n + 1) // 2, n // 2))
    with nogil:
        for i in range(n):
            add_scaled(total, 1, &rows[i, 0], d)
        for j in range(d):
            total[j] /= n
        for i in range(n):
            for j in range(d):
                rows[i, j] -= total[j]
                scale[j] += rows[i, j] * rows[i, j]
        for j in range(d):
            varying += scale[j] != 0
            scale[j] = 1 / sqrt(scale[j] / n) if scale[j] > 0 else 0.0
        for i in range(n):
            for j in range(d):
                rows[i, j] *= scale[j]
        for i in range(products.shape[0]):
            for j in range(products.shape[1]):
                products[i, j] = dot(&rows[2 * i, 0], &rows[2 * j + 1, 0], d)
    return float(numpy.var(products)), varying


def top_eigenvalue(
    Rows rows not None, const double[::1] metric not None, const double[::1] centre, double weight,
    int steps, Py_ssize_t threads,
):
    """Of the second moments of (x - centre, 1) * sqrt(metric), from below, by the power method."""
    cdef Py_ssize_t j
    cdef Py_ssize_t d = rows.table.d
    require(metric.shape[0] == d + 1, "need one metric per parameter")
    require(centre is None or centre.shape[0] == d, "need one centre per column")
    cdef Arena arena = Arena()
    cdef double* vector = arena.doubles(d + 1)
    cdef double* root = arena.doubles(d + 1)
    cdef double[:, ::1] direction = numpy.empty((1, d + 1))
    cdef double[:, ::1] image
    cdef double length
    cdef LossFunction squared = LossFunction("squared")
    for j in range(d + 1):
        root[j] = sqrt(metric[j])
        vector[j] = 1 + cos(<double>j * j)  # irregular, and the same on every call
    for _ in range(steps):
        length = sqrt(dot(vector, vector, d + 1)) or 1.0
        for j in range(d + 1):
            direction[0, j] = root[j] * vector[j] / length
        if centre is not None:
            direction[0, d] -= dot(&centre[0], &direction[0, 0], d)
        image = sum_hessian_product(rows, squared, direction, direction, threads)
        if centre is not None:
            add_scaled(&image[0, 0], -image[0, d], &centre[0], d)
        for j in range(d + 1):
            vector[j] = root[j] * image[0, j] / weight
    return sqrt(dot(vector, vector, d + 1))
