# Software prefetching of the rows to come: whether it pays, and which addresses to ask for.
#
# Needs: runtime/vector, matrix/rows.

cdef enum:
    CACHED_BYTES = 1 << 23  # a table this small gains nothing from prefetching
    SCATTERED_CACHED_BYTES = 1 << 20  # the same for random reads, which hardware cannot foresee
    UNCACHED_BYTES = 1 << 26  # a table this large will not be in cache for the next pass

cdef enum Fetch:
    NO_FETCH
    KEEP
    STREAM  # without displacing what is in the outer caches

# AMD's streaming prefetch is a tenth faster. Intel's skips L2, so rows could be dropped unread.
cdef bint streaming_is_safe = False

cdef struct Span:
    Py_ssize_t first, last  # of the stored entries


def allow_streaming(bint safe):
    global streaming_is_safe
    streaming_is_safe = safe


cdef inline void fetch(const void* address, Fetch how) noexcept nogil:
    if how == STREAM:
        prefetch_to(address, 0)
    elif how == KEEP:
        prefetch(address)


cdef inline void prefetch_range(
    const char* items, Py_ssize_t first, Py_ssize_t last, Py_ssize_t item
) noexcept nogil:
    cdef size_t line = <size_t>(items + first * item) & ~(<size_t>CACHE_LINE - 1)
    while line < <size_t>(items + last * item):
        prefetch(<void*>line)
        line += CACHE_LINE


cdef inline void prefetch_targets(const Table* table, Py_ssize_t row) noexcept nogil:
    if table.y != NULL:
        prefetch(table.y + row * table.outputs * item_size(table.y_is_float32))
    if table.weights != NULL:
        prefetch(table.weights + row)


cdef inline Span entries_ahead(
    const Table* table, Order order, Py_ssize_t position, Py_ssize_t lookahead
) noexcept nogil:
    """Shuffled sparse rows wait on memory twice: for their bounds, then for their entries."""
    if position + 2 * lookahead >= order.count:
        return Span(0, 0)
    cdef Py_ssize_t row
    if order.rows != NULL:
        row = order.rows[position + 2 * lookahead]
        prefetch(table.starts + row)
        prefetch_targets(table, row)
    row = row_at(order, position + lookahead)
    return Span(table.starts[row], table.starts[row + 1])


cdef inline Fetch fetch_for(const Table* table, Order order) noexcept nogil:
    cdef Py_ssize_t entries = table.stored if table.sparse else table.n * table.d
    cdef Py_ssize_t size = entries * item_size(table.is_float32)
    if size > UNCACHED_BYTES and streaming_is_safe:
        return STREAM
    cdef Py_ssize_t cached = CACHED_BYTES if order.rows == NULL else SCATTERED_CACHED_BYTES
    return KEEP if size > cached else NO_FETCH
