# A tile: a few rows made ready for the vector loops, whatever their storage.
#
# Dense lines are read in whole vectors. A C-ordered row is read in place and past its end, into
# the next row, where the parameters are padded with zeros; the last rows of X are read from a
# padded copy. Rows that are strided or shifted are packed into float64 scratch first.
#
# Needs: runtime/vector, runtime/arena, matrix/rows, matrix/prefetch.

from libc.string cimport memcpy

cdef enum:
    TILE_BYTES = 1 << 14  # of dense rows: they must still be in the L1 cache for their second read
    MOST_TILE_ROWS = 64  # bounds the scratch for narrow rows
    # Prefetching runs a tile's worth of bytes ahead, within these bounds on the number of rows.
    LEAST_DENSE_LOOKAHEAD = 4
    LEAST_SPARSE_LOOKAHEAD = 2
    MOST_SPARSE_LOOKAHEAD = 16
    SPARSE_LOOKAHEAD_BYTES = 1 << 12  # of values alone: their indices are fetched as well

cdef struct Tile:
    const Table* table
    Py_ssize_t capacity, k, count
    Py_ssize_t width  # of a packed row
    Py_ssize_t lookahead  # rows between the one being read and the one being prefetched
    bint in_place
    Py_ssize_t first_copied  # the row at which `copied` starts
    char* copied
    bint by_column  # the lines are stretches of columns, not rows
    bint is_float32
    Fetch fetch  # how the products should get the lines ahead
    bint read_twice  # for scores, then for their transpose
    const char** lines
    const char** ahead
    const char** columns  # sparse
    Py_ssize_t* lengths  # sparse
    Order order  # sparse: where the tile is, for prefetching
    Py_ssize_t start
    double* packed
    double* weight
    double* y  # these three hold `capacity` values for each output
    double* z  # scores, which a loss replaces by its derivatives
    double* u  # scores of a direction, for Hessian products
    double* scratch


cdef int prepare_tile(
    Tile* tile, Arena arena, const Table* table, Py_ssize_t capacity, Py_ssize_t k, bint by_column
) except -1:
    cdef Py_ssize_t item = item_size(table.is_float32)
    cdef Py_ssize_t d = table.d
    capacity = round_up(capacity, MOST_LANES)
    cdef Py_ssize_t lines = max(capacity, d) if by_column else capacity
    tile.table = table
    tile.capacity = capacity
    tile.k = k
    tile.by_column = by_column
    tile.width = padded(d + 1)
    tile.lookahead = clamp(TILE_BYTES // (d * item), LEAST_DENSE_LOOKAHEAD, MOST_TILE_ROWS)
    if table.sparse:
        tile.lookahead = clamp(
            SPARSE_LOOKAHEAD_BYTES // (row_length(table) * item), LEAST_SPARSE_LOOKAHEAD,
            MOST_SPARSE_LOOKAHEAD,
        )
    tile.read_twice = True
    tile.first_copied = table.n
    tile.in_place = (
        table.column_step == item and table.origin == NULL and not table.squared
        and (d == padded(d) or table.row_step == d * item)
    )
    cdef Py_ssize_t last_rows = min((padded(d) - 1) // d, table.n)
    if tile.in_place and last_rows:
        tile.first_copied -= last_rows
        tile.copied = <char*>arena.zeros(last_rows * d + LANES)
        memcpy(tile.copied, table.values + tile.first_copied * d * item, last_rows * d * item)
    tile.lines = <const char**>arena.take(3 * lines * sizeof(char*))
    tile.ahead = tile.lines + lines
    tile.columns = tile.lines + 2 * lines
    tile.lengths = <Py_ssize_t*>arena.take(capacity * sizeof(Py_ssize_t))
    tile.packed = arena.doubles(padded(k) if table.sparse else capacity * tile.width)
    tile.weight = arena.zeros(capacity * (3 * k + 5))  # with y, z, u and four rows of scratch
    tile.y = tile.weight + capacity
    tile.z = tile.y + capacity * k
    tile.u = tile.z + capacity * k
    tile.scratch = tile.u + capacity * k
    return 0


cdef inline void gather(
    double* target, const real* source, Py_ssize_t step, Order order, Py_ssize_t start,
    Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if order.rows == NULL and step == 1:
        for i in range(count):
            target[i] = source[start + i]
    else:
        for i in range(count):
            target[i] = source[row_at(order, start + i) * step]


cdef inline void load_targets(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t c, i
    cdef Py_ssize_t count = tile.count
    cdef Py_ssize_t outputs = table.outputs
    cdef double* y
    for c in range(min(outputs, tile.k)):
        y = tile.y + c * tile.capacity
        if table.y_is_float32:
            gather(y, <const float*>table.y + c, outputs, order, start, count)
        else:
            gather(y, <const double*>table.y + c, outputs, order, start, count)
    if table.weights == NULL:
        fill(tile.weight, count, 1)
    else:
        gather(tile.weight, table.weights, 1, order, start, count)
    for i in range(count, padded(count)):
        tile.weight[i] = 0


cdef inline void pack_line(
    double* target, Py_ssize_t target_step, const real* source, Py_ssize_t source_step,
    Py_ssize_t count, const double* origin, Py_ssize_t origin_step
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i * target_step] = source[i * source_step] - (
            origin[i * origin_step] if origin != NULL else 0.0
        )


cdef inline void pack(
    Tile* tile, const real* values, Order order, Py_ssize_t start
) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t i, j
    cdef Py_ssize_t d = table.d
    cdef Py_ssize_t count = tile.count
    cdef Py_ssize_t width = tile.width
    cdef Py_ssize_t row_step = table.row_step // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t column_step = table.column_step // <Py_ssize_t>sizeof(real)
    cdef const double* origin = table.origin
    cdef const real* source
    cdef double* target
    cdef double shift
    if tile.by_column:
        for j in range(d):
            target = tile.packed + j * tile.capacity
            tile.lines[j] = <const char*>target
            fill(target + padded(count) - LANES, LANES, 0)
            source = values + start + j * column_step
            pack_line(target, 1, source, 1, count, origin + j if origin != NULL else NULL, 0)
        return
    for i in range(count):
        target = tile.packed + i * width
        fill(target + width - LANES, LANES, 0)
        if column_step == 1:
            for j in range(d * <Py_ssize_t>sizeof(real) // CACHE_LINE + 1):
                prefetch(tile.ahead[i] + j * CACHE_LINE)
            pack_line(target, 1, <const real*>tile.lines[i], 1, d, origin, 1)
        tile.lines[i] = <const char*>target
    if column_step != 1:
        for j in range(d):
            source = values + j * column_step
            shift = origin[j] if origin != NULL else 0.0
            for i in range(count):
                tile.packed[i * width + j] = source[row_at(order, start + i) * row_step] - shift


cdef void pack_tile(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* line
    if tile.table.is_float32:
        pack(tile, <const float*>tile.table.values, order, start)
    else:
        pack(tile, <const double*>tile.table.values, order, start)
    tile.is_float32 = False
    tile.fetch = NO_FETCH
    if tile.table.squared:
        for i in range(tile.table.d if tile.by_column else tile.count):
            line = <double*>tile.lines[i]
            for j in range(tile.count if tile.by_column else tile.table.d):
                line[j] *= line[j]


cdef inline bint point_at_rows(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef const char* values = table.values
    cdef const char** lines = tile.lines
    cdef const char** ahead = tile.ahead
    cdef Py_ssize_t i, row
    cdef Py_ssize_t count = tile.count
    cdef Py_ssize_t step = table.row_step
    cdef Py_ssize_t last = start + count - 1
    cdef Py_ssize_t later = min(start + tile.lookahead, order.count - count)
    if order.rows == NULL:
        for i in range(count):
            lines[i] = values + (start + i) * step
        for i in range(count):
            ahead[i] = values + (later + i) * step
    else:
        last = 0
        for i in range(count):
            row = order.rows[start + i]
            lines[i] = values + row * step
            last = max(last, row)
        for i in range(count):
            ahead[i] = values + order.rows[later + i] * step
    if last >= tile.first_copied:
        for i in range(count):
            row = row_at(order, start + i)
            if row >= tile.first_copied:
                lines[i] = tile.copied + (row - tile.first_copied) * step
    if order.rows != NULL and tile.fetch != NO_FETCH:
        later = min(start + max(tile.lookahead, count), order.count - count)
        for i in range(count):
            prefetch_targets(table, order.rows[later + i])
    return tile.in_place


cdef inline bint point_at_columns(Tile* tile, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t j
    for j in range(table.d):
        tile.lines[j] = table.values + start * table.row_step + j * table.column_step
    return table.origin == NULL and not table.squared and tile.count == padded(tile.count)


cdef inline void point_at_entries(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t i, row, first
    tile.order = order
    tile.start = start
    for i in range(tile.count):
        row = row_at(order, start + i)
        first = table.starts[row]
        tile.lines[i] = table.values + first * item_size(table.is_float32)
        tile.columns[i] = table.columns + first * index_size(table)
        tile.lengths[i] = table.starts[row + 1] - first


cdef inline void prefetch_span(const Tile* tile, Span span) noexcept nogil:
    cdef const Table* table = tile.table
    if tile.fetch != NO_FETCH:
        prefetch_range(table.values, span.first, span.last, item_size(table.is_float32))
        prefetch_range(table.columns, span.first, span.last, index_size(table))


cdef inline void prefetch_entries(const Tile* tile, Py_ssize_t i) noexcept nogil:
    prefetch_span(tile, entries_ahead(tile.table, tile.order, tile.start + i, tile.lookahead))


cdef void load_tile(Tile* tile, Order order, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    tile.count = count
    tile.is_float32 = tile.table.is_float32
    tile.fetch = fetch_for(tile.table, order)
    load_targets(tile, order, start)
    if tile.table.sparse:
        point_at_entries(tile, order, start)
    elif not (
        point_at_columns(tile, start) if tile.by_column else point_at_rows(tile, order, start)
    ):
        pack_tile(tile, order, start)


cdef inline void copy_scores(Tile* tile, double* per_row, bint into_tile) noexcept nogil:
    """Between tile.z, which is by output, and an array that is by row."""
    cdef Py_ssize_t c, i
    cdef Py_ssize_t k = tile.k
    cdef double* z
    for c in range(k):
        z = tile.z + c * tile.capacity
        if into_tile:
            fill(z, tile.count, 0)
        for i in range(tile.count):
            if into_tile:
                z[i] = per_row[i * k + c]
            else:
                per_row[i * k + c] = z[i]
