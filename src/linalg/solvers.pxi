# Small solvers that NumPy lacks, or would need a Python loop for.


cdef enum:
    PANEL = 8  # rows and columns finished together; a whole number of vectors on every build
    CALM_SWEEPS = 3


cdef bint factor_panel(double* matrix, Py_ssize_t d, Py_ssize_t top) noexcept nogil:
    cdef Py_ssize_t i, j, c, width, left = 0, height = min(d - top, PANEL)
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
            lines, Lookahead(NULL, NO_FETCH, 0, 0), width, left, matrix + top * d, d, height,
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


def factor_in_place(double[:, ::1] matrix not None):
    """Put the Cholesky factor in the lower triangle. False if there is none.

    LAPACK's is no faster at these sizes, and its threads go on spinning afterwards, which halves
    the speed of the passes that follow.
    """
    cdef Py_ssize_t top = 0, d = matrix.shape[0]
    cdef bint positive = True
    require(matrix.shape[1] == d, "wrong shape")
    with nogil:
        while positive and top < d:
            positive = factor_panel(&matrix[0, 0], d, top)
            top += PANEL
    return positive


def solve_factored(const double[:, ::1] lower not None, double[:, ::1] vectors not None):
    """Replace each row v by (L L')^-1 v."""
    cdef Py_ssize_t c, i, d = lower.shape[0]
    cdef double* v
    require(lower.shape[1] == d and vectors.shape[1] == d, "wrong shape")
    with nogil:
        for c in range(vectors.shape[0]):
            v = &vectors[c, 0]
            for i in range(d):
                v[i] = (v[i] - dot(&lower[i, 0], v, i)) / lower[i, i]
            for i in range(d - 1, -1, -1):
                v[i] /= lower[i, i]
                add_scaled(v, -v[i], &lower[i, 0], i)


def coordinate_descent(
    const double[:, ::1] matrix not None, const double[::1] l1 not None, double[::1] x not None,
    double[::1] gradient not None, Py_ssize_t sweeps,
):
    """Descend on a quadratic plus l1 . |x|, keeping `gradient` the quadratic's own at x.

    Stops early once the signs have settled.
    """
    cdef Py_ssize_t j, d = matrix.shape[0]
    cdef double moved
    cdef int calm = 0
    require(matrix.shape[1] == l1.shape[0] == x.shape[0] == gradient.shape[0] == d, "wrong shape")
    with nogil:
        while sweeps > 0 and calm < CALM_SWEEPS:
            sweeps, calm = sweeps - 1, calm + 1
            for j in range(d):
                # The twin of a column in use sits on the threshold; rounding must not let it in.
                if x[j] == 0 and fabs(gradient[j]) <= l1[j] * (1 + 1e-10):
                    continue
                moved = soft_threshold(x[j] - gradient[j] / matrix[j, j], l1[j] / matrix[j, j])
                if moved != x[j]:
                    calm = calm if moved * x[j] > 0 else 0
                    add_scaled(&gradient[0], moved - x[j], &matrix[j, 0], d)
                    x[j] = moved


def solve_centred(
    const double[:, ::1] inverse not None, const double[:, ::1] mean not None,
    const double[:, ::1] gradient not None, double[:, ::1] out not None,
):
    """A diagonal solve on centred columns. One row of `inverse` or `mean` serves all outputs."""
    cdef Py_ssize_t c, j, k = gradient.shape[0], d = mean.shape[1]
    require(
        inverse.shape[1] == gradient.shape[1] == out.shape[1] == d + 1 and out.shape[0] == k
        and inverse.shape[0] > 0 and mean.shape[0] > 0,
        "wrong shape",
    )
    cdef const double* scale
    cdef const double* centre
    cdef const double* g
    cdef double* solved
    cdef double level
    with nogil:
        for c in range(k):
            scale, centre = &inverse[c % inverse.shape[0], 0], &mean[c % mean.shape[0], 0]
            g, solved, level = &gradient[c, 0], &out[c, 0], gradient[c, d]
            for j in range(d):
                solved[j] = scale[j] * (g[j] - centre[j] * level)
            solved[d] = scale[d] * level - dot(solved, centre, d)
