# Blocked Cholesky factorisation by rows, and forward and back substitution with the factor.
#
# Needs: runtime/checks, runtime/vector, matrix/lines.

from libc.math cimport sqrt

cdef enum:
    PANEL = 8  # rows and columns finished together; a whole number of vectors on every build


cdef bint factor_panel(double* matrix, Py_ssize_t d, Py_ssize_t top) noexcept nogil:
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
            lines[j] = matrix + (left + j) * d
        fill(known, PANEL * PANEL, 0)
        dot_lines(
            lines, no_lookahead(), width, left, matrix + top * d, d, height,
            known, PANEL,
        )
        for j in range(width):
            for i in range(j if left == top else 0, height):
                row = matrix + (top + i) * d + left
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


cdef bint cholesky(double* matrix, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t top = 0
    while top < d:
        if not factor_panel(matrix, d, top):
            return False
        top += PANEL
    return True


cdef void cholesky_solve(const double* lower, Py_ssize_t d, double* v) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(d):
        v[i] = (v[i] - dot(lower + i * d, v, i)) / lower[i * d + i]
    for i in range(d - 1, -1, -1):
        v[i] /= lower[i * d + i]
        add_scaled(v, -v[i], lower + i * d, i)


def factor_in_place(double[:, ::1] matrix not None):
    """Put the Cholesky factor in the lower triangle. False if there is none.

    LAPACK's is no faster at these sizes, and its threads go on spinning afterwards, which halves
    the speed of the passes that follow.
    """
    cdef bint positive
    require(matrix.shape[1] == matrix.shape[0], "wrong shape")
    with nogil:
        positive = cholesky(&matrix[0, 0], matrix.shape[0])
    return positive


def solve_factored(const double[:, ::1] lower not None, double[:, ::1] vectors not None):
    """Replace each row v by (L L')^-1 v."""
    cdef Py_ssize_t c
    cdef Py_ssize_t d = lower.shape[0]
    require(lower.shape[1] == d and vectors.shape[1] == d, "wrong shape")
    with nogil:
        for c in range(vectors.shape[0]):
            cholesky_solve(&lower[0, 0], d, &vectors[c, 0])
