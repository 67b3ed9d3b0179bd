# The history of L-BFGS, and its two-loop recursion.
#
# Needs: runtime/checks, runtime/arena, runtime/flat, linalg/vectors.

from libc.math cimport INFINITY
from libc.string cimport memcpy

import numpy

cdef enum:
    # More pairs save passes, but cost as much as passes do when there are many parameters.
    MOST_PAIRS = 30
    MEDIUM_SIZE = 5000  # parameters, from which on there are MEDIUM_PAIRS
    MEDIUM_PAIRS = 10
    LARGE_SIZE = 100000
    LARGE_PAIRS = 5


cdef class LBFGSHistory:
    """Recent steps s, each with its change in gradient y and its curvature s . y."""

    cdef Arena arena
    cdef Py_ssize_t size, length, threads, count
    # Oldest first, and one spare. A change in gradient is stored after its step.
    cdef double* steps[MOST_PAIRS + 1]
    cdef double curvatures[MOST_PAIRS + 1]

    def __cinit__(self, Py_ssize_t size, Py_ssize_t threads, bint keeps_one_pair=False):
        if size < MEDIUM_SIZE:
            self.length = MOST_PAIRS
        elif keeps_one_pair:
            self.length = 1
        elif size < LARGE_SIZE:
            self.length = MEDIUM_PAIRS
        else:
            self.length = LARGE_PAIRS
        self.arena = Arena()
        self.size = size
        self.threads = threads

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
        cdef double curvature = axpy_dot(step, 0, NULL, step + self.size, self.size, self.threads)
        cdef Py_ssize_t i
        if not 0 < curvature < INFINITY:
            return
        self.curvatures[self.count] = curvature
        if self.count < self.length:
            self.count += 1
            return
        step = self.steps[0]
        for i in range(self.count):
            self.steps[i] = self.steps[i + 1]
            self.curvatures[i] = self.curvatures[i + 1]
        self.steps[self.count] = step

    def add(self, old_x, new_x, old_gradient, new_gradient):
        cdef double* pair = self.spare()
        subtract(pair, flat(new_x, self.size), flat(old_x, self.size))
        subtract(pair + self.size, flat(new_gradient, self.size), flat(old_gradient, self.size))
        self.keep_spare()

    cdef LBFGSHistory within(self, const Py_ssize_t[::1] places):
        """The same steps, as some of the parameters saw them."""
        cdef Py_ssize_t i, j
        cdef Py_ssize_t size = places.shape[0]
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

    def direction_within(self, gradient, solve, bint rescale, free):
        """`direction`, for the parameters in the mask `free`, outside which `solve` gives 0."""
        places = numpy.flatnonzero(free)
        shape = gradient.shape

        def solve_part(part):
            return solve(scattered(part, places, shape)).take(places)

        part = self.within(places).direction(gradient.take(places), solve_part, rescale)
        return scattered(part, places, shape)

    def direction(self, gradient, solve, bint rescale):
        """Minus the inverse curvature times the gradient, by the two-loop recursion.

        `solve` is the preconditioner, and returns a new array. With `rescale` its overall size
        is taken from the last step.
        """
        cdef Py_ssize_t i
        cdef Py_ssize_t size = self.size
        cdef Py_ssize_t threads = self.threads
        cdef Py_ssize_t last = self.count - 1
        cdef double minus_alpha[MOST_PAIRS]
        cdef double along
        cdef double factor = 0
        cdef double scale = -1
        cdef const double* source = NULL
        vector = gradient.copy()
        cdef Flat solved
        cdef Flat work = flat(vector, size)
        if rescale and self.count:
            memcpy(work.values, self.steps[last] + size, size * sizeof(double))
            solved = flat(solve(vector), size)
            along = axpy_dot(solved.values, 0, NULL, self.steps[last] + size, size, threads)
            scale = -self.curvatures[last] / along if along > 0 else -1.0
            solved = flat(gradient, size)
            memcpy(work.values, solved.values, size * sizeof(double))
        # Newest pair to oldest. Each call applies the last pair's update, then takes a dot product.
        for i in range(last, -1, -1):
            along = axpy_dot(work.values, factor, source, self.steps[i], size, threads)
            factor = -along / self.curvatures[i]
            source = self.steps[i] + size
            minus_alpha[i] = factor
        if self.count:
            axpy_dot(work.values, factor, source, work.values, size, threads)
        vector = solve(vector)
        solved = flat(vector, size)
        factor = 0
        for i in range(size):
            solved.values[i] *= scale
        # Oldest to newest. The vector has been negated, so that it ends as a direction of descent.
        for i in range(self.count):
            along = axpy_dot(solved.values, factor, source, self.steps[i] + size, size, threads)
            factor = minus_alpha[i] - along / self.curvatures[i]
            source = self.steps[i]
        if self.count:
            axpy_dot(solved.values, factor, source, solved.values, size, threads)
        return vector


cdef scattered(part, places, shape):
    whole = numpy.zeros(shape)
    whole.ravel()[places] = part
    return whole


cdef void subtract(double* out, Flat a, Flat b) noexcept:
    cdef Py_ssize_t i
    for i in range(a.size):
        out[i] = a.values[i] - b.values[i]
