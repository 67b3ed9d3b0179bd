# Arithmetic on whole vectors of parameters, threaded where they are long.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, runtime/thread_pool.

from libc.math cimport fabs

import numpy

cdef enum:
    VECTOR_BLOCK = 1 << 13  # entries updated at a time, so that the dot product finds them in cache
    BLOCKS_PER_THREAD = 2  # at least, so that short vectors start no threads

cdef struct AxpyDot:
    double* target
    const double* source
    const double* probe
    double factor
    Py_ssize_t size, block_size
    double sums[MOST_THREADS]


cdef void axpy_dot_block(void* context, Py_ssize_t block, Py_ssize_t _thread) noexcept nogil:
    cdef AxpyDot* job = <AxpyDot*>context
    cdef Py_ssize_t count
    cdef Py_ssize_t start = block * job.block_size
    cdef Py_ssize_t stop = min(start + job.block_size, job.size)
    cdef double total = 0
    while start < stop:
        count = min(stop - start, VECTOR_BLOCK)
        if job.factor != 0:
            add_scaled(job.target + start, job.factor, job.source + start, count)
        total += dot(job.target + start, job.probe + start, count)
        start += count
    job.sums[block] = total


cdef double axpy_dot(
    double* target, double factor, const double* source, const double* probe, Py_ssize_t size,
    Py_ssize_t threads
) noexcept:
    """target += factor * source, then return target . probe, in one read of the vectors."""
    cdef AxpyDot job
    job.target = target
    job.factor = factor
    job.source = source
    job.probe = probe
    job.size = size
    job.block_size = round_up(size // MOST_THREADS + 1, VECTOR_BLOCK)
    cdef Py_ssize_t block
    cdef Py_ssize_t blocks = (size + job.block_size - 1) // job.block_size
    cdef double total = 0
    if blocks == 1:  # too short to be worth releasing the GIL
        axpy_dot_block(&job, 0, 0)
    else:
        parallel_for(axpy_dot_block, &job, blocks, min(threads, blocks // BLOCKS_PER_THREAD))
    for block in range(blocks):
        total += job.sums[block]
    return total


def inner_product(a, b, Py_ssize_t threads=1):
    """Not BLAS, whose threads would go on spinning on the cores that the next pass needs."""
    cdef Flat left = flat(a, -1)
    cdef Flat right = flat(b, left.size)
    return axpy_dot(left.values, 0, NULL, right.values, left.size, threads)


def product_of_sizes(a, b):
    """|a| . |b|, where b may be one row that serves every row of a."""
    cdef Flat left = flat(a, -1)
    cdef Flat right = flat(b, -1)
    cdef Py_ssize_t row, start, j, count
    cdef double terms[STRETCH]
    cdef double total = 0
    require(right.size > 0 and left.size % right.size == 0, "wrong length")
    for row in range(left.size // right.size):
        start = 0
        while start < right.size:
            count = min(right.size - start, STRETCH)
            fill(terms, count, 0)
            for j in range(count):
                terms[j] = fabs(left.values[row * right.size + start + j] * right.values[start + j])
            total += sum_padded(terms, count)
            start += count
    return total


def add_multiple(x, double factor, direction):
    """x + factor * direction, as a new array."""
    result = numpy.empty(x.shape)
    cdef Flat out = flat(result, -1)
    cdef Flat start = flat(x, out.size)
    cdef Flat along = flat(direction, out.size)
    cdef Py_ssize_t i
    for i in range(out.size):
        out.values[i] = start.values[i] + factor * along.values[i]
    return result


def interpolate(a, b, double share):
    """a + share * (b - a), as a new array."""
    result = numpy.empty(a.shape)
    cdef Flat out = flat(result, -1)
    cdef Flat start = flat(a, out.size)
    cdef Flat end = flat(b, out.size)
    cdef Py_ssize_t i
    for i in range(out.size):
        out.values[i] = start.values[i] + share * (end.values[i] - start.values[i])
    return result


def centre_outputs(double[:, ::1] theta not None, const double[::1] limits not None):
    """In place, take from each column its mean over the outputs, if that is within its limit."""
    cdef Py_ssize_t c, j
    cdef Py_ssize_t k = theta.shape[0]
    cdef Py_ssize_t width = theta.shape[1]
    require(limits.shape[0] == width, "need a limit for each column")
    cdef Arena arena = Arena()
    cdef double* total = arena.zeros(width)
    for c in range(k):
        add_scaled(total, 1, &theta[c, 0], width)
    for j in range(width):
        total[j] = total[j] if fabs(total[j]) < k * limits[j] else 0.0
    for c in range(k):
        add_scaled(&theta[c, 0], -1.0 / k, total, width)
