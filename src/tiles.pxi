# A tile: a few rows made ready for the vector loops, whatever their storage.
#
# Dense lines are read in whole vectors. A C-ordered row is read in place and past its end, into
# the next row, where the parameters are padded with zeros. Rows that cannot be read that way
# (strided, shifted, or at the very end of X) are packed into float64 scratch first.

cdef enum:
    PREFETCH_BYTES = 4096
    CACHED_BYTES = 1 << 23  # a table this small gains nothing from prefetching

cdef struct Tile:
    const Table* table
    Py_ssize_t capacity, k, count
    Py_ssize_t width  # of a packed row
    Py_ssize_t lookahead  # rows between the one being read and the one being prefetched
    Py_ssize_t in_place_rows  # rows before this one can be read where they lie
    bint by_column  # the lines are stretches of columns, not rows
    bint single
    bint prefetching  # the products should fetch the lines ahead
    bint read_twice  # for scores, then for their transpose
    const char** lines
    const char** ahead
    const char** columns  # sparse
    Py_ssize_t* lengths  # sparse
    double* packed
    double* weight
    double* y  # these three hold `capacity` values for each output
    double* z
    double* u
    double* scratch


cdef inline bint is_column_major(const Table* table) noexcept nogil:
    return not table.sparse and table.row_step == item_size(table.single)


cdef int prepare_tile(
    Tile* tile, Arena arena, const Table* table, Py_ssize_t capacity, Py_ssize_t k, bint by_column
) except -1:
    cdef Py_ssize_t item = item_size(table.single), d = table.d
    capacity = round_up(capacity, 8)
    cdef Py_ssize_t lines = max(capacity, d) if by_column else capacity
    tile.table, tile.capacity, tile.k, tile.by_column = table, capacity, k, by_column
    tile.width = padded(d + 1)
    tile.lookahead = clamp(PREFETCH_BYTES // (row_length(table) * item + 1), 4, 32)
    tile.in_place_rows, tile.read_twice = 0, True
    if table.column_step == item and table.origin == NULL and not table.squared:
        if d == padded(d):
            tile.in_place_rows = table.n
        elif table.row_step == d * item:
            tile.in_place_rows = table.n - (padded(d) - 1) // d
    tile.lines = <const char**>arena.take(3 * lines * sizeof(char*))
    tile.ahead, tile.columns = tile.lines + lines, tile.lines + 2 * lines
    tile.lengths = <Py_ssize_t*>arena.take(capacity * sizeof(Py_ssize_t))
    tile.packed = arena.doubles(padded(k) if table.sparse else capacity * tile.width)
    tile.weight = arena.zeros(capacity * (3 * k + 5))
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
    for i in range(count):
        target[i] = source[row_at(order, start + i) * step]


cdef inline void load_targets(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t c, i, count = tile.count, outputs = table.outputs
    cdef double* y
    for c in range(min(outputs, tile.k)):
        y = tile.y + c * tile.capacity
        if table.single_y:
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
    cdef Py_ssize_t i, j, d = table.d, count = tile.count, width = tile.width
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
            source, shift = values + j * column_step, origin[j] if origin != NULL else 0.0
            for i in range(count):
                tile.packed[i * width + j] = source[row_at(order, start + i) * row_step] - shift


cdef void pack_tile(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* line
    if tile.table.single:
        pack(tile, <const float*>tile.table.values, order, start)
    else:
        pack(tile, <const double*>tile.table.values, order, start)
    tile.single = tile.prefetching = False
    if tile.table.squared:
        for i in range(tile.table.d if tile.by_column else tile.count):
            line = <double*>tile.lines[i]
            for j in range(tile.count if tile.by_column else tile.table.d):
                line[j] *= line[j]


cdef inline void prefetch_targets(const Table* table, Py_ssize_t row) noexcept nogil:
    if table.y != NULL:
        prefetch(table.y + row * table.outputs * item_size(table.single_y))
    if table.weights != NULL:
        prefetch(table.weights + row)


cdef inline bint point_at_rows(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef const char* values = table.values
    cdef const char** lines = tile.lines
    cdef const char** ahead = tile.ahead
    cdef Py_ssize_t i, row, last = 0, count = tile.count, step = table.row_step
    cdef Py_ssize_t later = min(start + max(tile.lookahead, count), order.count - count)
    if order.rows == NULL:
        for i in range(count):
            lines[i] = values + (start + i) * step
        for i in range(count):
            ahead[i] = values + (later + i) * step
        return start + count <= tile.in_place_rows
    for i in range(count):
        row = order.rows[start + i]
        lines[i], last = values + row * step, max(last, row)
        row = order.rows[later + i]
        ahead[i] = values + row * step
        prefetch_targets(table, row)
    return last < tile.in_place_rows


cdef inline bint point_at_columns(Tile* tile, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t j
    for j in range(table.d):
        tile.lines[j] = table.values + start * table.row_step + j * table.column_step
    return table.origin == NULL and not table.squared and tile.count == padded(tile.count)


cdef inline void point_at_entries(Tile* tile, Order order, Py_ssize_t start) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t i, row, first
    for i in range(tile.count):
        row = row_at(order, start + i)
        first = table.starts[row]
        tile.lines[i] = table.values + first * item_size(table.single)
        tile.columns[i] = table.columns + first * index_size(table)
        tile.lengths[i] = table.starts[row + 1] - first


cdef inline void prefetch_entries(
    const Table* table, Order order, Py_ssize_t position, Py_ssize_t lookahead
) noexcept nogil:
    """Shuffled sparse rows wait on memory twice: for their bounds, then for their entries."""
    if order.rows == NULL or position + 2 * lookahead >= order.count:
        return
    cdef Py_ssize_t line, row = order.rows[position + 2 * lookahead]
    prefetch(table.starts + row)
    prefetch_targets(table, row)
    row = order.rows[position + lookahead]
    cdef Py_ssize_t first = table.starts[row], length = min(table.starts[row + 1] - first, 256)
    cdef Py_ssize_t item = item_size(table.single), index_item = index_size(table)
    for line in range(length * item // CACHE_LINE + 2):
        prefetch(table.values + first * item + line * CACHE_LINE)
    for line in range(length * index_item // CACHE_LINE + 2):
        prefetch(table.columns + first * index_item + line * CACHE_LINE)


cdef void load_tile(Tile* tile, Order order, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const Table* table = tile.table
    cdef Py_ssize_t size = table.n * table.d * item_size(table.single)
    tile.count, tile.single = count, table.single
    tile.prefetching = size > (CACHED_BYTES if order.rows == NULL else CACHED_BYTES // 8)
    load_targets(tile, order, start)
    if tile.table.sparse:
        point_at_entries(tile, order, start)
    elif not (
        point_at_columns(tile, start) if tile.by_column else point_at_rows(tile, order, start)
    ):
        pack_tile(tile, order, start)
