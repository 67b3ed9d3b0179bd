# One threaded read of a CSR matrix's column indices: are they in range, sorted and distinct?
#
# Needs: runtime/vector, runtime/thread_pool, matrix/rows.

from libc.string cimport memset

cdef enum:
    INDICES_PER_BLOCK = 1 << 20  # so that only large matrices start threads

cdef struct Inspection:
    const char* columns
    const long long* starts
    Py_ssize_t n, d, rows_per_block
    bint long_indices
    atomic_long outside, unordered


cdef inline void inspect_range(
    Inspection* job, const index* columns, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t t, row
    cdef Py_ssize_t first = job.starts[start]
    cdef Py_ssize_t last = job.starts[stop]
    if first == last:
        return
    cdef index low = columns[first]
    cdef index high = columns[first]
    cdef Py_ssize_t descents = 0
    for t in range(first + 1, last):
        low = min(low, columns[t])
        high = max(high, columns[t])
        descents += columns[t] <= columns[t - 1]
    # Only the first entry of a row may fail to rise.
    for row in range(start + 1, stop):
        t = job.starts[row]
        if first < t < job.starts[row + 1]:
            descents -= columns[t] <= columns[t - 1]
    atomic_fetch_add(&job.outside, low < 0 or high >= job.d)
    atomic_fetch_add(&job.unordered, descents > 0)


cdef void inspect_block(void* context, Py_ssize_t block, Py_ssize_t _thread) noexcept nogil:
    cdef Inspection* job = <Inspection*>context
    cdef Py_ssize_t start = block * job.rows_per_block
    cdef Py_ssize_t stop = min(start + job.rows_per_block, job.n)
    if job.long_indices:
        inspect_range(job, <const long long*>job.columns, start, stop)
    else:
        inspect_range(job, <const int*>job.columns, start, stop)


def inspect_indices(Rows rows, Py_ssize_t threads):
    """(some column index is outside the matrix, some row is unsorted or has duplicates)."""
    cdef Inspection job
    memset(&job, 0, sizeof(job))
    job.columns = rows.table.columns
    job.starts = rows.table.starts
    job.n = rows.table.n
    job.d = rows.table.d
    job.long_indices = rows.table.long_indices
    job.rows_per_block = INDICES_PER_BLOCK // row_length(&rows.table) + 1
    cdef Py_ssize_t blocks = (job.n + job.rows_per_block - 1) // job.rows_per_block
    parallel_for(inspect_block, &job, blocks, threads)
    return atomic_load(&job.outside) > 0, atomic_load(&job.unordered) > 0
