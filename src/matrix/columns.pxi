# The columns that a sparse chunk uses: renumbering them, and copying them out and back.
#
# A bitmap marks the used columns, and a column's new number is its rank: the set bits before it.
#
# Needs: runtime/checks, runtime/arena, matrix/rows.

from libc.limits cimport INT_MAX
from libc.stdint cimport uint64_t

import numpy

cdef enum:
    WORD = 64  # bits in a word of the bitmap


cdef inline Py_ssize_t count_ones(uint64_t word) noexcept nogil:
    """Compilers know this idiom, and use one instruction where there is one."""
    cdef Py_ssize_t count = 0
    while word:
        word &= word - 1
        count += 1
    return count


cdef inline Py_ssize_t rank_in(
    const uint64_t* marks, const Py_ssize_t* before, size_t j
) noexcept nogil:
    return before[j // WORD] + count_ones(marks[j // WORD] & ((<uint64_t>1 << j % WORD) - 1))


cdef inline size_t column_at(const Table* table, Py_ssize_t t) noexcept nogil:
    if table.long_indices:
        return (<const long long*>table.columns)[t]
    return (<const int*>table.columns)[t]


def renumber_columns(Rows rows not None, const Py_ssize_t[::1] also not None):
    """(the columns that have entries or are in `also`, each entry's place among them)."""
    cdef const Table* table = &rows.table
    cdef Py_ssize_t t, rank
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t words = table.d // WORD + 1
    require(table.sparse, "need sparse rows")
    require(table.stored + also.shape[0] < INT_MAX, "no room for the columns")
    used_array = numpy.empty(table.stored + also.shape[0], numpy.intp)
    rank_array = numpy.empty(table.stored, numpy.intc)
    cdef Py_ssize_t[::1] used = used_array
    cdef int[::1] ranks = rank_array
    cdef Arena arena = Arena()
    cdef uint64_t* marks = <uint64_t*>arena.zeros(words)
    cdef Py_ssize_t* before = <Py_ssize_t*>arena.doubles(words)
    cdef size_t j
    for t in range(also.shape[0]):
        require(0 <= also[t] < table.d, "no such column")
        marks[also[t] // WORD] |= <uint64_t>1 << also[t] % WORD
    with nogil:
        for t in range(table.stored):
            j = column_at(table, t)
            marks[j // WORD] |= <uint64_t>1 << j % WORD
        for t in range(words):
            before[t] = count
            count += count_ones(marks[t])
        for t in range(also.shape[0]):
            used[rank_in(marks, before, also[t])] = also[t]
        for t in range(table.stored):
            j = column_at(table, t)
            ranks[t] = rank = rank_in(marks, before, j)
            used[rank] = j
    return used_array[:count], rank_array


def copy_columns(
    double[:, ::1] whole not None, const Py_ssize_t[::1] columns not None,
    double[:, ::1] part not None, bint back,
):
    """part = whole[:, columns], or the reverse. NumPy's indexing takes three times as long."""
    cdef Py_ssize_t c, t
    cdef Py_ssize_t count = part.shape[1]
    cdef size_t largest = 0
    require(part.shape[0] == whole.shape[0] and count <= columns.shape[0], "wrong shape")
    for t in range(count):
        largest = max(largest, <size_t>columns[t])
    require(largest < <size_t>whole.shape[1], "no such column")
    for c in range(part.shape[0]):
        for t in range(count):
            if back:
                whole[c, columns[t]] = part[c, t]
            else:
                part[c, t] = whole[c, columns[t]]
