# The Cholesky factor of a matrix's rows and columns in use, kept up as they come and go.
#
# Needs: runtime/vector, runtime/arena, linalg/cholesky.

from libc.math cimport sqrt
from libc.string cimport memmove

cdef double FIRST_RIDGE = 1e-15  # tried for a factorisation: a few units in the last place
cdef double RIDGE_GROWTH = 100  # after each failure, so that there are few of them
cdef double LEAST_PIVOT = 1e-14  # of a diagonal entry, for a column that the others span

cdef struct Support:
    const double* matrix
    Py_ssize_t size  # of the matrix, and the distance between the factor's rows
    Py_ssize_t count
    Py_ssize_t* members
    double* factor
    double* cosines
    double* sines


cdef int prepare_support(
    Support* support, Arena arena, const double* matrix, Py_ssize_t size
) except -1:
    support.matrix = matrix
    support.size = size
    support.count = 0
    support.members = <Py_ssize_t*>arena.take(size * sizeof(Py_ssize_t))
    support.factor = arena.doubles(size * size)
    support.cosines = arena.doubles(size)
    support.sines = arena.doubles(size)
    return 0


cdef inline double* gather_row(Support* support, Py_ssize_t a) noexcept nogil:
    cdef const double* row = support.matrix + support.members[a] * support.size
    cdef double* out = support.factor + a * support.size
    cdef Py_ssize_t b
    for b in range(a + 1):
        out[b] = row[support.members[b]]
    return out


cdef void factor_support(Support* support) noexcept nogil:
    """Afresh, with the least ridge that lets the factorisation through."""
    cdef Py_ssize_t a
    cdef double ridge = FIRST_RIDGE
    while True:
        for a in range(support.count):
            gather_row(support, a)[a] *= 1 + ridge
        if cholesky(support.factor, support.count, support.size) or ridge >= 1:
            return
        ridge *= RIDGE_GROWTH


cdef void add_member(Support* support, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t a = support.count
    support.members[a] = j
    support.count += 1
    cdef double* row = gather_row(support, a)
    forward_solve(support.factor, a, support.size, row)
    row[a] = sqrt(max(row[a] - dot(row, row, a), LEAST_PIVOT * row[a]))


cdef void remove_member(Support* support, Py_ssize_t gone) noexcept nogil:
    """The later rows move up, and Givens rotations take away their extra entries."""
    cdef Py_ssize_t a, b
    cdef double* row
    cdef const double* old
    cdef double carried, length
    support.count -= 1
    for a in range(gone, support.count):
        support.members[a] = support.members[a + 1]
        row = support.factor + a * support.size
        old = row + support.size
        memmove(row, old, gone * sizeof(double))
        carried = old[gone]
        for b in range(gone, a):
            row[b] = support.cosines[b] * carried + support.sines[b] * old[b + 1]
            carried = support.cosines[b] * old[b + 1] - support.sines[b] * carried
        length = sqrt(carried * carried + old[a + 1] * old[a + 1])
        support.cosines[a] = carried / length
        support.sines[a] = old[a + 1] / length
        row[a] = length


cdef inline void solve_on_support(const Support* support, double* v) noexcept nogil:
    cholesky_solve(support.factor, support.count, support.size, v)
