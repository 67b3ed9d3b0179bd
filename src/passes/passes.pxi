# One read of the rows, in blocks. Block bounds depend on the data alone and the blocks' sums are
# added in order, so the thread count changes no bit.

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcpy, memset

cdef enum Mode:
    VALUE
    GRADIENT
    HESSIAN_PRODUCT
    MATVEC
    ROW_CURVATURES
    RMATVEC
    MOMENTS
    GRAM
    COPY

cdef enum:
    # Work is counted in entries of a dense X read once: about a fifth of a nanosecond each.
    LARGEST_BLOCK = 1 << 21
    WORK_PER_THREAD = 1 << 16
    WORK_BETWEEN_SIGNALS = 1 << 26

cdef struct Sweep:
    Mode mode
    Table table
    Order order
    Layout layout
    Loss loss
    const double* params  # the pivot, for MOMENTS
    const double* direction
    double* per_row  # one row of input or output for each position in the order
    Py_ssize_t size  # of the sums; the loss and the weight follow them
    Py_ssize_t tile_rows, block_rows
    Py_ssize_t start, stop  # the positions that are left to read
    Tile* tiles
    double* partials
    void (*side_task)(void*) noexcept nogil  # other work, for one thread while the rest begin
    void* side_context


cdef int begin(
    Sweep* sweep, Mode mode, Rows rows, const Py_ssize_t[::1] order, Py_ssize_t k
) except -1:
    memset(sweep, 0, sizeof(Sweep))
    require(k > 0 and rows.table.d > 0, "need at least one output and one column")
    sweep.mode, sweep.table = mode, rows.table
    sweep.order = checked_order(&rows.table, order)
    sweep.stop, sweep.layout = sweep.order.count, layout_for(&rows.table, k)
    if mode == GRADIENT or mode == HESSIAN_PRODUCT or mode == RMATVEC:
        sweep.size = sweep.layout.size
    return 0


cdef inline Py_ssize_t partial_size(const Sweep* sweep) noexcept nogil:
    return round_up(sweep.size + 2, CACHE_LINE // sizeof(double))


cdef inline void sweep_tile(
    const Sweep* sweep, Tile* tile, Py_ssize_t start, double* sums
) noexcept nogil:
    cdef Mode mode = sweep.mode
    cdef const Layout* layout = &sweep.layout
    cdef Py_ssize_t i, d = sweep.table.d
    if mode == MOMENTS or mode == GRAM:
        add_moments(tile, sweep.params, sums, mode == GRAM)
    elif mode == COPY:
        for i in range(tile.count):
            memcpy(sweep.per_row + (start + i) * d, tile.lines[i], d * sizeof(double))
    elif mode == RMATVEC:
        exchange(tile, sweep.per_row + start * tile.k, True)
    else:
        matvec_tile(tile, layout, sweep.params, tile.z)
    if mode == VALUE or mode == GRADIENT:
        sums[sweep.size] += apply_loss(sweep.loss, tile, SLOPES)
        if sweep.table.weights != NULL:
            sums[sweep.size + 1] += sum_padded(tile.weight, tile.count)
    elif mode == HESSIAN_PRODUCT:
        matvec_tile(tile, layout, sweep.direction, tile.u)
        apply_loss(sweep.loss, tile, CURVED_DIRECTIONS)
    elif mode == ROW_CURVATURES:
        apply_loss(sweep.loss, tile, CURVATURES)
    if mode == MATVEC or mode == ROW_CURVATURES:
        exchange(tile, sweep.per_row + start * tile.k, False)
    elif mode == GRADIENT or mode == HESSIAN_PRODUCT or mode == RMATVEC:
        rmatvec_tile(tile, layout, tile.z, sums)


cdef void sweep_block(void* context, Py_ssize_t block, Py_ssize_t thread) noexcept nogil:
    cdef const Sweep* sweep = <Sweep*>context
    if sweep.side_task != NULL:
        if block == 0:
            sweep.side_task(sweep.side_context)
            return
        block -= 1
    cdef Tile tile = sweep.tiles[thread]
    cdef double* sums = sweep.partials + block * partial_size(sweep)
    cdef Py_ssize_t count, start = sweep.start + block * sweep.block_rows
    cdef Py_ssize_t stop = min(start + sweep.block_rows, sweep.stop)
    memset(sums, 0, partial_size(sweep) * sizeof(double))
    while start < stop:
        count = min(sweep.tile_rows, stop - start)
        load_tile(&tile, sweep.order, start, count)
        sweep_tile(sweep, &tile, start, sums)
        start += count


cdef Py_ssize_t work_per_row(const Table* table, Py_ssize_t k, int loss_kind) noexcept nogil:
    cdef Py_ssize_t entries = row_length(table) * (4 if table.sparse else 1)
    return entries * (1 + k // 3) + k * (8 if loss_kind == SQUARED else 16)


cdef Py_ssize_t rows_per_tile(const Table* table, Py_ssize_t k, int loss_kind) noexcept nogil:
    """Few enough that the next rows keep arriving while these are worked on."""
    if table.sparse:
        return 16
    cdef Py_ssize_t rows = TILE_BYTES // (table.d * item_size(table.single) + 1) // 8 * 8
    return clamp(rows, 32 if k > 1 else 4 if loss_kind == SQUARED else 8, MOST_TILE_ROWS)


cdef Py_ssize_t rows_per_column_tile(const Table* table) noexcept nogil:
    """Long enough stretches to stream well, in a tile that stays in cache for its second read."""
    return clamp((1 << 16) // table.d // 64 * 64, 256, 1024)


cdef Py_ssize_t plan(Sweep* sweep, bint by_column) noexcept nogil:
    """Set the sizes of tiles and blocks, and return the work in a block."""
    cdef const Table* table = &sweep.table
    cdef Py_ssize_t length = row_length(table), k = sweep.layout.k, count = sweep.stop - sweep.start
    cdef Py_ssize_t row_work = work_per_row(table, k, sweep.loss.kind)
    sweep.tile_rows = rows_per_tile(table, k, sweep.loss.kind)
    if sweep.mode == GRAM:
        row_work += length * length * 2 if table.sparse else length * length // 16
        sweep.tile_rows = MOST_TILE_ROWS
    elif by_column:
        sweep.tile_rows = rows_per_column_tile(table)
    elif is_column_major(table):
        sweep.tile_rows = MOST_TILE_ROWS
    elif sweep.mode == MOMENTS:  # three sums for each column are dear to load and store
        sweep.tile_rows = max(sweep.tile_rows, 12)
    sweep.tile_rows = clamp(count, 1, sweep.tile_rows)
    cdef Py_ssize_t blocks = 1, work = row_work * count
    # Each block clears and adds its own sums, which must stay a small part of its work.
    while work // blocks >= 2 * max(SMALLEST_BLOCK, (64 if blocks > 1 else 4) * sweep.size):
        if blocks >= 16 and work // blocks <= LARGEST_BLOCK:
            break
        blocks *= 2
    sweep.block_rows = round_up(max((count + blocks - 1) // blocks, 1), 8)
    return sweep.block_rows * row_work


cdef double* run(Sweep* sweep, Arena arena, Py_ssize_t threads) except NULL:
    """Return the sums over all rows, then the summed loss and weight."""
    cdef bint packed = sweep.mode == GRAM or sweep.mode == COPY
    cdef bint by_column = is_column_major(&sweep.table) and sweep.order.rows == NULL and not packed
    cdef Py_ssize_t i, block_work = plan(sweep, by_column), size = partial_size(sweep)
    cdef Py_ssize_t blocks = max((sweep.stop - sweep.start - 1) // sweep.block_rows, 0) + 1
    threads = clamp(threads, 1, min(blocks, blocks * block_work // WORK_PER_THREAD, MOST_THREADS))
    cdef Py_ssize_t wave = min(WORK_BETWEEN_SIGNALS // block_work, (1 << 20) // size)
    wave = min(max(wave, 1) * threads, blocks)
    sweep.tiles = <Tile*>arena.take(threads * sizeof(Tile))
    for i in range(threads):
        prepare_tile(
            sweep.tiles + i, arena, &sweep.table, sweep.tile_rows, sweep.layout.k, by_column
        )
        sweep.tiles[i].read_twice = sweep.mode == GRADIENT or sweep.mode == HESSIAN_PRODUCT
        sweep.tiles[i].in_place &= not packed
    # The first block's sums are the running total; later waves use the places after it.
    cdef double* total = arena.doubles((wave + (wave < blocks)) * size)
    sweep.partials = total
    while blocks:
        wave = min(wave, blocks)
        parallel_for(sweep_block, sweep, wave + (sweep.side_task != NULL), threads)
        with nogil:
            for i in range(1, wave + (sweep.partials != total)):
                add_scaled(total, 1, total + i * size, size)
        sweep.partials, sweep.side_task = total + size, NULL
        sweep.start += wave * sweep.block_rows
        blocks -= wave
        PyErr_CheckSignals()
    return total
