# A pass: one read of the rows, split into blocks for the threads, and those into tiles.
#
# Block bounds depend on the data alone and the blocks' sums are added in order, so the thread
# count changes no bit. Blocks run in waves, after each of which their sums are added and Python's
# signals are checked.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/thread_pool, matrix/rows,
#     matrix/tiles, matrix/layout, matrix/products, matrix/panel_products, matrix/moments,
#     model/losses, model/tile_losses, passes/work.

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcpy, memset

cdef enum PassMode:
    VALUE
    GRADIENT
    HESSIAN_PRODUCT
    MATVEC
    ROW_CURVATURES
    CURVATURE_SUMS
    RMATVEC
    MOMENTS
    GRAM
    BORDER
    COPY

cdef enum:
    # Work is counted in entries of a dense X read once: about a fifth of a nanosecond each.
    LARGEST_BLOCK = 1 << 21  # under half a millisecond, so that threads finish together
    WORK_PER_THREAD = 1 << 16  # at least: about ten microseconds
    ENOUGH_BLOCKS = 16  # to share among threads; there are more only to stay under LARGEST_BLOCK
    MOST_PARTIAL_SUMS = 1 << 20  # for each thread in a wave, which bounds their memory
    # Each block clears and adds its own sums, which must stay a small part of its work.
    WORK_PER_SUM = 64
    WORK_PER_SUM_OF_TWO_BLOCKS = 4  # less, since the first split lets a second thread in
    WORK_PER_SUM_IN_PANELS = 512  # more, since their work goes faster
    GRAM_PAIRS_IN_BLOCKS = 16  # of dense entries to the unit, when sizing the blocks of X'X

cdef enum:
    # Rows in a tile. Dense ones fill TILE_BYTES, but wide ones must still share the fixed costs.
    SPARSE_TILE_ROWS = 16
    LEAST_SQUARED_ROWS = 4  # one GROUP of lines
    LEAST_LOSS_ROWS = 8  # a dearer loss needs a whole vector of scores
    LEAST_MOMENT_ROWS = 12  # three sums for each column are dear to load and store
    LEAST_MULTI_OUTPUT_ROWS = 32  # every output's parameters are read once for each tile
    # Column-major tiles: stretches long enough to stream well, in cache for their second read.
    COLUMN_TILE_ENTRIES = 1 << 16
    COLUMN_TILE_UNIT = 64
    LEAST_COLUMN_TILE_ROWS = 256
    MOST_COLUMN_TILE_ROWS = 1024

cdef struct Pass:
    PassMode mode
    Table table
    Order order
    Layout layout
    Loss loss
    const double* params  # the pivot, for MOMENTS
    const double* direction
    Border border
    double* per_row  # one row of input or output for each position in the order
    Py_ssize_t size  # of the sums; the loss and the weight follow them
    Py_ssize_t tile_rows, block_rows
    Py_ssize_t start, stop  # the positions that are left to read
    Tile* tiles
    Panels* panels  # one for each tile, or NULL
    double* partials
    void (*side_task)(void*) noexcept nogil  # other work, for one thread while the rest begin
    void* side_context


cdef inline bint ends_in_rmatvec(PassMode mode) noexcept nogil:
    return mode in (GRADIENT, HESSIAN_PRODUCT, CURVATURE_SUMS, RMATVEC)


cdef int init_pass(
    Pass* job, PassMode mode, Rows rows, const Py_ssize_t[::1] order, Py_ssize_t k
) except -1:
    memset(job, 0, sizeof(Pass))
    require(k > 0 and rows.table.d > 0, "need at least one output and one column")
    job.mode = mode
    job.table = rows.table
    job.order = checked_order(&rows.table, order)
    job.stop = job.order.count
    job.layout = layout_for(&rows.table, k)
    if ends_in_rmatvec(mode):
        job.size = job.layout.size
    return 0


cdef inline Py_ssize_t partial_size(const Pass* job) noexcept nogil:
    return round_up(job.size + 2, CACHE_LINE // sizeof(double))


cdef inline void score_tile(
    const Pass* job, Tile* tile, const Panels* panels, const double* params, double* z
) noexcept nogil:
    if panels == NULL:
        matvec_tile(tile, &job.layout, params, z)
    else:
        panel_matvec(panels, tile, &job.layout, params, z)


cdef inline void pass_over_tile(
    const Pass* job, Tile* tile, const Panels* panels, Py_ssize_t start, double* sums
) noexcept nogil:
    cdef PassMode mode = job.mode
    cdef const Layout* layout = &job.layout
    cdef Py_ssize_t i
    cdef Py_ssize_t d = job.table.d
    if panels != NULL:
        pack_panels(panels, tile)
    if mode == MOMENTS or mode == GRAM:
        add_moments(tile, job.params, sums, mode == GRAM)
    elif mode == BORDER:
        add_border(tile, job.border, sums)
    elif mode == COPY:
        for i in range(tile.count):
            memcpy(job.per_row + (start + i) * d, tile.lines[i], d * sizeof(double))
    elif mode == RMATVEC:
        copy_scores(tile, job.per_row + start * tile.k, True)
    else:
        score_tile(job, tile, panels, job.params, tile.z)
    if mode == VALUE or mode == GRADIENT:
        sums[job.size] += apply_loss(job.loss, tile, SLOPES)
        if job.table.weights != NULL:
            sums[job.size + 1] += sum_padded(tile.weight, tile.count)
    elif mode == HESSIAN_PRODUCT:
        score_tile(job, tile, panels, job.direction, tile.u)
        apply_loss(job.loss, tile, CURVED_DIRECTIONS)
    elif mode == ROW_CURVATURES or mode == CURVATURE_SUMS:
        apply_loss(job.loss, tile, CURVATURES)
    if mode == MATVEC or mode == ROW_CURVATURES:
        copy_scores(tile, job.per_row + start * tile.k, False)
    elif ends_in_rmatvec(mode) and panels != NULL:
        panel_rmatvec(panels, tile, layout, tile.z, sums)
    elif ends_in_rmatvec(mode):
        rmatvec_tile(tile, layout, tile.z, sums)


cdef void pass_over_block(void* context, Py_ssize_t block, Py_ssize_t thread) noexcept nogil:
    cdef const Pass* job = <Pass*>context
    if job.side_task != NULL:
        if block == 0:
            job.side_task(job.side_context)
            return
        block -= 1
    cdef Tile tile = job.tiles[thread]
    cdef const Panels* panels = NULL if job.panels == NULL else job.panels + thread
    cdef double* sums = job.partials + block * partial_size(job)
    cdef Py_ssize_t count
    cdef Py_ssize_t start = job.start + block * job.block_rows
    cdef Py_ssize_t stop = min(start + job.block_rows, job.stop)
    memset(sums, 0, partial_size(job) * sizeof(double))
    while start < stop:
        count = min(job.tile_rows, stop - start)
        load_tile(&tile, job.order, start, count)
        pass_over_tile(job, &tile, panels, start, sums)
        start += count


cdef Py_ssize_t rows_per_tile(const Table* table, Py_ssize_t k, int loss_kind) noexcept nogil:
    """Few enough that the next rows keep arriving while these are worked on."""
    if table.sparse:
        return SPARSE_TILE_ROWS
    cdef Py_ssize_t rows = TILE_BYTES // (table.d * item_size(table.is_float32) + 1)
    cdef Py_ssize_t least = LEAST_SQUARED_ROWS if loss_kind == SQUARED else LEAST_LOSS_ROWS
    if k > 1:
        least = LEAST_MULTI_OUTPUT_ROWS
    return clamp(rows // MOST_LANES * MOST_LANES, least, MOST_TILE_ROWS)


cdef Py_ssize_t rows_per_column_tile(const Table* table) noexcept nogil:
    cdef Py_ssize_t rows = COLUMN_TILE_ENTRIES // table.d // COLUMN_TILE_UNIT * COLUMN_TILE_UNIT
    return clamp(rows, LEAST_COLUMN_TILE_ROWS, MOST_COLUMN_TILE_ROWS)


cdef Py_ssize_t plan_pass(Pass* job, bint by_column, bint in_panels) noexcept nogil:
    """Set the sizes of tiles and blocks, and return the work in a block."""
    cdef const Table* table = &job.table
    cdef Py_ssize_t length = row_length(table)
    cdef Py_ssize_t k = job.layout.k
    cdef Py_ssize_t count = job.stop - job.start
    cdef Py_ssize_t row_work = work_per_row(table, k, job.loss.kind)
    job.tile_rows = rows_per_tile(table, k, job.loss.kind)
    if job.mode == GRAM or job.mode == BORDER:
        if table.sparse:
            row_work += length * length * SPARSE_GRAM_WORK
        else:
            row_work += length * length // GRAM_PAIRS_IN_BLOCKS
        job.tile_rows = MOST_TILE_ROWS
    elif in_panels:
        job.tile_rows = rows_per_panel(&job.layout, job.loss.in_float32)
    elif by_column:
        job.tile_rows = rows_per_column_tile(table)
    elif is_column_major(table):
        job.tile_rows = MOST_TILE_ROWS
    elif job.mode == MOMENTS:
        job.tile_rows = max(job.tile_rows, LEAST_MOMENT_ROWS)
    cdef Py_ssize_t unit = PANEL_ROW_UNIT if in_panels else MOST_LANES
    job.tile_rows = clamp(round_up(count, unit) if in_panels else count, 1, job.tile_rows)
    cdef Py_ssize_t blocks = 1
    cdef Py_ssize_t work = row_work * count
    cdef Py_ssize_t work_per_sum = WORK_PER_SUM_OF_TWO_BLOCKS
    while work // blocks >= 2 * max(SMALLEST_BLOCK, work_per_sum * job.size):
        if blocks >= ENOUGH_BLOCKS and work // blocks <= LARGEST_BLOCK:
            break
        blocks *= 2
        work_per_sum = WORK_PER_SUM_IN_PANELS if in_panels else WORK_PER_SUM
    job.block_rows = round_up(max((count + blocks - 1) // blocks, 1), unit)
    return job.block_rows * row_work


cdef int prepare_for_panels(Pass* job, Arena arena, Py_ssize_t threads) except -1:
    cdef Py_ssize_t i
    job.panels = <Panels*>arena.take(threads * sizeof(Panels))
    for i in range(threads):
        prepare_panels(job.panels + i, arena, job.tiles + i, job.loss.in_float32)
    if job.loss.in_float32:
        job.params = with_narrowed_copy(arena, &job.layout, job.params)
        job.direction = with_narrowed_copy(arena, &job.layout, job.direction)
    return 0


cdef double* run_pass(Pass* job, Arena arena, Py_ssize_t threads) except NULL:
    """Return the sums over all rows, then the summed loss and weight."""
    cdef bint packed = job.mode == GRAM or job.mode == COPY
    cdef bint by_column = is_column_major(&job.table) and job.order.rows == NULL and not packed
    cdef bint in_panels = suits_panels(&job.table, job.layout.k, job.loss.in_float32)
    by_column &= not in_panels
    cdef Py_ssize_t i
    cdef Py_ssize_t block_work = plan_pass(job, by_column, in_panels)
    cdef Py_ssize_t size = partial_size(job)
    cdef Py_ssize_t blocks = max((job.stop - job.start - 1) // job.block_rows, 0) + 1
    threads = clamp(threads, 1, min(blocks, blocks * block_work // WORK_PER_THREAD, MOST_THREADS))
    cdef Py_ssize_t wave = min(WORK_BETWEEN_SIGNALS // block_work, MOST_PARTIAL_SUMS // size)
    wave = min(max(wave, 1) * threads, blocks)
    job.tiles = <Tile*>arena.take(threads * sizeof(Tile))
    for i in range(threads):
        prepare_tile(
            job.tiles + i, arena, &job.table, job.tile_rows, job.layout.k, by_column
        )
        job.tiles[i].read_twice = ends_in_rmatvec(job.mode) and job.mode != RMATVEC
        job.tiles[i].in_place &= not packed
    if in_panels:
        prepare_for_panels(job, arena, threads)
    # The first block's sums are the running total; later waves use the places after it.
    cdef double* total = arena.doubles((wave + (wave < blocks)) * size)
    job.partials = total
    while blocks:
        wave = min(wave, blocks)
        parallel_for(pass_over_block, job, wave + (job.side_task != NULL), threads)
        with nogil:
            for i in range(1, wave + (job.partials != total)):
                add_scaled(total, 1, total + i * size, size)
        job.partials = total + size
        job.side_task = NULL
        job.start += wave * job.block_rows
        blocks -= wave
        PyErr_CheckSignals()
    return total
