# Limited-memory BFGS, threaded for long vectors.
#
# On short vectors a typed memoryview costs more to make than the arithmetic does, so these entry
# points borrow buffers directly.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer

cdef enum:
    VECTOR_BLOCK = 1 << 13
    MOST_PAIRS = 30


cdef class Flat:
    """The entries of a C-ordered float64 array of any shape."""

    cdef Py_buffer buffer
    cdef double* values
    cdef Py_ssize_t size

    def __dealloc__(self):
        if self.values != NULL:
            PyBuffer_Release(&self.buffer)


cdef Flat flat(array, Py_ssize_t size):
    """`size` is the number of entries that it must have, or -1."""
    cdef Flat lent = Flat.__new__(Flat)
    PyObject_GetBuffer(array, &lent.buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    lent.values, lent.size = <double*>lent.buffer.buf, lent.buffer.len // sizeof(double)
    require(lent.buffer.format[0] == b"d" and size in (-1, lent.size), "wrong type or length")
    return lent


cdef struct Combination:
    # target += factor * source, then target . probe, summed by blocks
    double* target
    const double* source
    const double* probe
    double factor
    Py_ssize_t size, block_size
    double sums[MOST_THREADS]


cdef void combine_block(void* context, Py_ssize_t block, Py_ssize_t _thread) noexcept nogil:
    cdef Combination* job = <Combination*>context
    cdef Py_ssize_t count, start = block * job.block_size
    cdef Py_ssize_t stop = min(start + job.block_size, job.size)
    cdef double total = 0
    while start < stop:
        count = min(stop - start, VECTOR_BLOCK)
        if job.factor != 0:
            add_scaled(job.target + start, job.factor, job.source + start, count)
        total += dot(job.target + start, job.probe + start, count)
        start += count
    job.sums[block] = total


cdef double combine(
    double* target, double factor, const double* source, const double* probe, Py_ssize_t size,
    Py_ssize_t threads
) noexcept:
    cdef Combination job
    job.target, job.factor, job.source, job.probe, job.size = target, factor, source, probe, size
    job.block_size = round_up(size // MOST_THREADS + 1, VECTOR_BLOCK)
    cdef Py_ssize_t block, blocks = (size + job.block_size - 1) // job.block_size
    cdef double total = 0
    if blocks == 1:  # too short to be worth releasing the GIL
        combine_block(&job, 0, 0)
    else:
        parallel_for(combine_block, &job, blocks, min(threads, blocks // 2))
    for block in range(blocks):
        total += job.sums[block]
    return total


def inner_product(a, b, Py_ssize_t threads=1):
    """Not BLAS, whose threads would go on spinning on the cores that the next pass needs."""
    cdef Flat left = flat(a, -1)
    cdef Flat right = flat(b, left.size)
    return combine(left.values, 0, NULL, right.values, left.size, threads)


def product_of_sizes(a, b):
    """|a| . |b|, where b may be one row that serves every row of a."""
    cdef Flat left = flat(a, -1), right = flat(b, -1)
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


cdef class LBFGSHistory:
    """Recent steps, each with its change in gradient: the curvature that they have shown."""

    cdef Arena arena
    cdef Py_ssize_t size, length, threads, count
    # Oldest first, and one spare. A change in gradient is stored after its step.
    cdef double* steps[MOST_PAIRS + 1]
    cdef double curvatures[MOST_PAIRS + 1]

    def __cinit__(self, Py_ssize_t size, Py_ssize_t threads):
        # More pairs save passes, but cost as much as passes do when there are many parameters.
        self.length = MOST_PAIRS if size < 5000 else 10 if size < 100000 else 5
        self.arena, self.size, self.threads = Arena(), size, threads

    def __bool__(self):
        return self.count > 0

    def clear(self):
        self.count = 0

    cdef double* spare(self) except NULL:
        if self.steps[self.count] == NULL:
            self.steps[self.count] = self.arena.doubles(2 * self.size)
        return self.steps[self.count]

    cdef void keep_spare(self) noexcept:
        cdef double* step = self.steps[self.count]
        cdef double curvature = combine(step, 0, NULL, step + self.size, self.size, self.threads)
        cdef Py_ssize_t i
        if not 0 < curvature < INFINITY:
            return
        self.curvatures[self.count] = curvature
        if self.count < self.length:
            self.count += 1
            return
        step = self.steps[0]
        for i in range(self.count):
            self.steps[i], self.curvatures[i] = self.steps[i + 1], self.curvatures[i + 1]
        self.steps[self.count] = step

    def add(self, old_x, new_x, old_gradient, new_gradient):
        cdef double* pair = self.spare()
        subtract(pair, flat(new_x, self.size), flat(old_x, self.size))
        subtract(pair + self.size, flat(new_gradient, self.size), flat(old_gradient, self.size))
        self.keep_spare()

    def within(self, const Py_ssize_t[::1] places not None):
        """The same steps, as some of the parameters saw them."""
        cdef Py_ssize_t i, j, size = places.shape[0]
        cdef LBFGSHistory part = LBFGSHistory(size, self.threads)
        cdef double* pair
        for j in range(size):
            require(0 <= places[j] < self.size, "no such parameter")
        part.length = self.length
        for i in range(self.count):
            pair = part.spare()
            for j in range(size):
                pair[j] = self.steps[i][places[j]]
                pair[size + j] = self.steps[i][self.size + places[j]]
            part.keep_spare()
        return part

    def direction(self, gradient, solve, bint rescale):
        """Minus the inverse curvature times the gradient.

        `solve` is the preconditioner, and returns a new array. With `rescale` its overall size
        is taken from the last step.
        """
        cdef Py_ssize_t i, size = self.size, threads = self.threads, last = self.count - 1
        cdef double shares[MOST_PAIRS]
        cdef double factor = 0, scale = -1, along
        cdef const double* source = NULL
        vector = gradient.copy()
        cdef Flat work = flat(vector, size), solved
        if rescale and self.count:
            memcpy(work.values, self.steps[last] + size, size * sizeof(double))
            solved = flat(solve(vector), size)
            along = combine(solved.values, 0, NULL, self.steps[last] + size, size, threads)
            scale = -self.curvatures[last] / along if along > 0 else -1.0
            solved = flat(gradient, size)
            memcpy(work.values, solved.values, size * sizeof(double))
        for i in range(last, -1, -1):
            along = combine(work.values, factor, source, self.steps[i], size, threads)
            factor, source = -along / self.curvatures[i], self.steps[i] + size
            shares[i] = factor
        if self.count:
            combine(work.values, factor, source, work.values, size, threads)
        vector = solve(vector)
        solved, factor = flat(vector, size), 0
        for i in range(size):
            solved.values[i] *= scale
        for i in range(self.count):
            along = combine(solved.values, factor, source, self.steps[i] + size, size, threads)
            factor, source = shares[i] - along / self.curvatures[i], self.steps[i]
        if self.count:
            combine(solved.values, factor, source, solved.values, size, threads)
        return vector


cdef void subtract(double* out, Flat a, Flat b) noexcept:
    cdef Py_ssize_t i
    for i in range(a.size):
        out[i] = a.values[i] - b.values[i]
