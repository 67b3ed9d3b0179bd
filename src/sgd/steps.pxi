# The entry point for steps over rows. It picks the loop; all three give the same iterates.

cdef enum Loop:
    BY_ROW
    LAZY
    BY_BATCH

cdef struct Walk:
    Loop loop
    Epoch epoch
    Lazy lazy


cdef int choose_loop(Walk* job, Arena arena, bint lazily) except -1:
    cdef Epoch* epoch = &job.epoch
    cdef const Table* table = &epoch.table
    cdef Py_ssize_t k = epoch.layout.k
    cdef bint simple = epoch.descent.rule.kind == PLAIN and epoch.record == NULL
    cdef bint by_column = (
        is_column_major(table) and epoch.order.rows == NULL and epoch.batch_size == table.n > 1
    )
    epoch.tile_rows = rows_per_tile(table, k, epoch.loss.kind)
    if lazily:
        require(simple and table.sparse, "only plain steps on sparse rows can be lazy")
        require(epoch.descent.l1 == 0 or epoch.descent.total == NULL, "L1 has no lazy average")
        job.loop = LAZY
        prepare_lazy(&job.lazy, arena, epoch)
    elif (
        simple and not table.sparse and epoch.batch_size == 1 and k == 1
        and epoch.loss.kind != SOFTMAX and epoch.descent.l1 == 0
    ):
        job.loop, epoch.tile_rows = BY_ROW, clamp((1 << 16) // table.d, 1, 64)
        prepare_row_steps(epoch, arena)
    else:
        job.loop = BY_BATCH
        epoch.gradient, epoch.intercepts = arena.doubles(epoch.layout.size), arena.doubles(k)
        if by_column:
            epoch.tile_rows = min(rows_per_column_tile(table), table.n)
    return prepare_tile(&epoch.tile, arena, table, epoch.tile_rows, k, by_column)


cdef void take_steps(void* context) noexcept nogil:
    cdef Walk* job = <Walk*>context
    if job.loop == BY_ROW:
        row_steps(&job.epoch)
    elif job.loop == LAZY:
        lazy_steps(&job.epoch, &job.lazy)
    else:
        batch_steps(&job.epoch)


cdef double steps_and_loss(Walk* job, Arena arena, tuple watched) except? -1:
    """Steps are serial, which leaves the other cores free to sum the loss at other parameters."""
    cdef Sweep sweep
    rows, theta, start, stop, threads = watched
    begin(&sweep, VALUE, <Rows?>rows, None, job.epoch.layout.k)
    sweep.start, sweep.stop = start, stop
    require(0 <= sweep.start < sweep.stop <= sweep.table.n, "no such rows to watch")
    sweep.loss, sweep.params = job.epoch.loss, laid_out(arena, &sweep.layout, theta)
    sweep.side_task, sweep.side_context = take_steps, job
    return run(&sweep, arena, threads)[0]


def walk(
    Rows rows not None, tuple loss not None, state, const Py_ssize_t[::1] order, Py_ssize_t start,
    Py_ssize_t batch_size, const double[:] rates not None, double weight_scale, bint lazily,
    double[:, :, ::1] record, tuple watched,
):
    """Take one step for each rate, from position `start` of the order.

    Given `watched`, (rows, parameters, start, stop, threads), it returns their summed loss.
    """
    cdef Walk job
    cdef Epoch* epoch = &job.epoch
    cdef Slots slots = Slots()
    cdef Arena arena = Arena()
    cdef Py_ssize_t k = len(state.weights)
    memset(&job, 0, sizeof(job))
    epoch.table, epoch.loss = rows.table, as_loss(loss)
    epoch.order = checked_order(&rows.table, order)
    require(0 <= start < epoch.order.count and batch_size > 0 and k > 0, "no rows to step over")
    require(rows.table.y != NULL, "the rows have no targets")
    epoch.start, epoch.batch_size = start, min(batch_size, epoch.order.count)
    epoch.steps, epoch.rates = rates.shape[0], &rates[0]
    epoch.rate_step = rates.strides[0] // <Py_ssize_t>sizeof(double)
    epoch.weight_scale = weight_scale
    epoch.layout = layout_for(&rows.table, k)
    slots.arena, slots.layout = arena, epoch.layout
    slots.open(&epoch.descent, state, lazily)
    epoch.centre = laid_out(arena, &epoch.layout, state.centre)
    if record is not None:
        require(
            record.shape[0] == epoch.steps and record.shape[1] == k
            and record.shape[2] == rows.table.d + 1,
            "record has the wrong shape",
        )
        epoch.record = &record[0, 0, 0]
    choose_loop(&job, arena, lazily)

    cdef double total = 0
    if watched is None:
        with nogil:
            take_steps(&job)
    else:
        total = steps_and_loss(&job, arena, watched)
    slots.close()
    return total
