# Blocked Cholesky factorisation by rows, and forward and back substitution with the factor.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, runtime/thread_pool,
#     matrix/lines, matrix/panels.

from libc.math cimport INFINITY, cos, fabs, sqrt

import numpy

cdef enum:
    PANEL = 8  # rows and columns finished together; a whole number of vectors on every build
    MANY_VECTORS = 8  # from so many on, they are solved together by matrix products
    VECTORS_TOGETHER = 32  # GROUP vectors on the widest build
    SIZE_FOR_LAPACK = 2200  # beyond the cache, its blocks and threads beat the kernel


cdef bint factor_panel(
    double* matrix, Py_ssize_t d, Py_ssize_t step, Py_ssize_t top
) noexcept nogil:
    cdef Py_ssize_t i, j, c, width
    cdef Py_ssize_t left = 0
    cdef Py_ssize_t height = min(d - top, PANEL)
    cdef const double* lines[PANEL]
    cdef double known[PANEL * PANEL]
    cdef double* row
    cdef double rest
    while left <= top:
        width = min(d - left, PANEL)
        for j in range(width):
            lines[j] = matrix + (left + j) * step
        fill(known, PANEL * PANEL, 0)
        dot_lines(
            lines, no_lookahead(), width, left, matrix + top * step, step, height,
            known, PANEL,
        )
        for j in range(width):
            for i in range(j if left == top else 0, height):
                row = matrix + (top + i) * step + left
                rest = row[j] - known[i * PANEL + j]
                for c in range(j):
                    rest -= row[c] * lines[j][left + c]
                if left < top or i > j:
                    row[j] = rest / lines[j][left + j]
                elif rest > 0:
                    row[j] = sqrt(rest)
                else:
                    return False
        left += PANEL
    return True


cdef bint cholesky(double* matrix, Py_ssize_t d, Py_ssize_t step) noexcept nogil:
    """In place, in the lower triangle. `step` is the distance between rows."""
    cdef Py_ssize_t top = 0
    while top < d:
        if not factor_panel(matrix, d, step, top):
            return False
        top += PANEL
    return True


cdef inline void forward_solve(
    const double* lower, Py_ssize_t d, Py_ssize_t step, double* v
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(d):
        v[i] = (v[i] - dot(lower + i * step, v, i)) / lower[i * step + i]


cdef void cholesky_solve(
    const double* lower, Py_ssize_t d, Py_ssize_t step, double* v
) noexcept nogil:
    cdef Py_ssize_t i
    forward_solve(lower, d, step, v)
    for i in range(d - 1, -1, -1):
        v[i] /= lower[i * step + i]
        add_scaled(v, -v[i], lower + i * step, i)


cdef struct Substitution:
    const double* lower
    const Py_ssize_t* places
    Py_ssize_t size, count, width  # of the factor, of the vectors, and of each vector
    const double* vectors
    double* solved
    double* scratch  # for each thread, VECTORS_TOGETHER entries for each row of the factor


cdef void substitute(const double* lower, Py_ssize_t d, double* v, bint is_back) noexcept nogil:
    """Solve with the factor or, `is_back`, its transpose. Row i of v has each vector's entry i."""
    cdef Py_ssize_t done = 0
    cdef Py_ssize_t top, height, known, i, j, step, other
    cdef Py_ssize_t row_step = 1 if is_back else d
    cdef Py_ssize_t column_step = d if is_back else 1
    cdef double sums[MOST_PANEL_ROWS * VECTORS_TOGETHER]
    cdef double* row
    while done < d:
        height = min(d - done, MOST_PANEL_ROWS)
        top = d - done - height if is_back else done
        known = top + height if is_back else 0
        fill(sums, MOST_PANEL_ROWS * VECTORS_TOGETHER, 0)
        multiply(
            Product(
                a=lower + top * row_step + known * column_step,
                a_row_step=row_step, a_column_step=column_step,
                b=v + known * VECTORS_TOGETHER, b_row_step=VECTORS_TOGETHER,
                c=&sums[0], c_row_step=VECTORS_TOGETHER,
                rows=height, inner=done, columns=VECTORS_TOGETHER,
            ),
            False,
        )
        for step in range(height):
            i = top + (height - 1 - step if is_back else step)
            row = v + i * VECTORS_TOGETHER
            add_scaled(row, -1, sums + (i - top) * VECTORS_TOGETHER, VECTORS_TOGETHER)
            for other in range(step):
                j = top + (height - 1 - other if is_back else other)
                add_scaled(
                    row, -lower[i * row_step + j * column_step], v + j * VECTORS_TOGETHER,
                    VECTORS_TOGETHER,
                )
            for j in range(VECTORS_TOGETHER):
                row[j] /= lower[i * d + i]
        done += height


cdef void solve_together(void* context, Py_ssize_t block, Py_ssize_t thread) noexcept nogil:
    cdef const Substitution* job = <Substitution*>context
    cdef double* v = job.scratch + thread * job.size * VECTORS_TOGETHER
    cdef Py_ssize_t a, c
    cdef Py_ssize_t first = block * VECTORS_TOGETHER
    cdef Py_ssize_t count = min(job.count - first, VECTORS_TOGETHER)
    fill(v, job.size * VECTORS_TOGETHER, 0)
    for c in range(count):
        for a in range(job.size):
            v[a * VECTORS_TOGETHER + c] = job.vectors[(first + c) * job.width + job.places[a]]
    substitute(job.lower, job.size, v, False)
    substitute(job.lower, job.size, v, True)
    for c in range(count):
        for a in range(job.size):
            job.solved[(first + c) * job.width + job.places[a]] = v[a * VECTORS_TOGETHER + c]


cdef class Cholesky:
    """The factor of a symmetric matrix, over the rows and columns in the mask `free`.

    LAPACK's is no faster until the matrix is large, and its threads go on spinning afterwards,
    which halves the speed of the passes that follow.
    """

    cdef const double[:, ::1] matrix
    cdef double[:, ::1] lower
    cdef const Py_ssize_t[::1] places
    cdef Py_ssize_t size
    cdef bint is_positive

    def __init__(self, const double[:, ::1] matrix not None, free=None, double ridge=0):
        # `ridge` is a part of the diagonal to add: more is added if the matrix needs it.
        require(matrix.shape[0] == matrix.shape[1], "wrong shape")
        require(free is None or len(free) == matrix.shape[0], "need a flag for each row")
        self.matrix = matrix
        self.places = numpy.arange(matrix.shape[0]) if free is None else free.nonzero()[0]
        self.size = self.places.shape[0]
        self.lower = numpy.empty((self.size, self.size))
        self.is_positive = self.factorise(ridge)
        while not self.is_positive and 0 < ridge < 1:
            ridge *= 100
            self.is_positive = self.factorise(ridge)

    cdef bint factorise(self, double ridge) except -1:
        cdef Py_ssize_t a, b
        cdef bint is_positive
        for a in range(self.size):
            for b in range(a + 1):
                self.lower[a, b] = self.matrix[self.places[a], self.places[b]]
            self.lower[a, a] *= 1 + ridge
        if self.size < SIZE_FOR_LAPACK:
            with nogil:
                is_positive = cholesky(&self.lower[0, 0], self.size, self.size)
            return is_positive
        try:
            self.lower = numpy.linalg.cholesky(self.lower)
        except numpy.linalg.LinAlgError:
            return False
        return True

    @property
    def null(self):
        return numpy.empty((0, self.matrix.shape[0]))

    def condition(self):
        """An estimate for the matrix scaled to a unit diagonal, from one irregular vector."""
        if not self.is_positive:
            return INFINITY
        cdef Arena arena = Arena()
        cdef double* scale = arena.doubles(self.size)
        cdef double* probe = arena.doubles(self.size)
        cdef double largest = 0
        cdef Py_ssize_t a
        for a in range(self.size):
            scale[a] = sqrt(self.matrix[self.places[a], self.places[a]])
            probe[a] = scale[a] * cos((a + 1.0) * (a + 1.0))
        cholesky_solve(&self.lower[0, 0], self.size, self.size, probe)
        for a in range(self.size):
            largest = largest if fabs(probe[a] * scale[a]) <= largest else fabs(probe[a] * scale[a])
        return largest

    def solve(self, const double[:, ::1] vectors not None, Py_ssize_t threads=1):
        """The inverse times each row, within the free entries. The others are 0."""
        require(vectors.shape[1] == self.matrix.shape[0], "wrong length")
        solved = numpy.zeros((vectors.shape[0], vectors.shape[1]))
        cdef double* out = flat(solved, -1).values
        cdef Arena arena = Arena()
        cdef Substitution job
        cdef Py_ssize_t blocks = round_up(vectors.shape[0], VECTORS_TOGETHER) // VECTORS_TOGETHER
        if vectors.shape[0] >= MANY_VECTORS:
            threads = clamp(threads, 1, blocks)
            job = Substitution(
                lower=&self.lower[0, 0], places=&self.places[0], size=self.size,
                count=vectors.shape[0], width=vectors.shape[1], vectors=&vectors[0, 0], solved=out,
                scratch=arena.doubles(threads * self.size * VECTORS_TOGETHER),
            )
            parallel_for(solve_together, &job, blocks, threads)
            return solved
        cdef double* part = arena.doubles(self.size)
        cdef Py_ssize_t c, a
        with nogil:
            for c in range(vectors.shape[0]):
                for a in range(self.size):
                    part[a] = vectors[c, self.places[a]]
                cholesky_solve(&self.lower[0, 0], self.size, self.size, part)
                for a in range(self.size):
                    out[c * vectors.shape[1] + self.places[a]] = part[a]
        return solved

    def probes(self, const double[:, :] noise not None):
        """Vectors whose covariance is the inverse, from standard normal ones."""
        require(noise.shape[1] == self.size, "wrong length")
        cdef double[:, ::1] coloured = numpy.zeros((noise.shape[0], self.matrix.shape[0]))
        cdef Py_ssize_t c, a, b
        for c in range(noise.shape[0]):
            for a in range(self.size):
                for b in range(a + 1):
                    coloured[c, self.places[a]] += self.lower[a, b] * noise[c, b]
        return self.solve(coloured)
