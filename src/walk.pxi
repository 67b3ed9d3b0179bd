# The entry point for steps over rows. It picks the loop; all three give the same iterates.


def walk(
    Rows rows not None, tuple loss not None, walker, const Py_ssize_t[::1] order, Py_ssize_t start,
    Py_ssize_t batch_size, const double[:] rates not None, double weight_scale, groups,
    double[:, :, ::1] record,
):
    """Take one step for each rate, from position `start` of the order.

    `groups` is (each column's group, their number) to step lazily over sparse rows, or None.
    """
    cdef Epoch epoch
    cdef Lazy lazy
    cdef Slots slots = Slots()
    cdef Arena arena = Arena()
    cdef Py_ssize_t k = len(walker.weights)
    memset(&epoch, 0, sizeof(epoch))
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
    slots.open(&epoch.descent, walker)
    epoch.centre = laid_out(arena, &epoch.layout, walker.centre)
    if record is not None:
        require(
            record.shape[0] == epoch.steps and record.shape[1] == k
            and record.shape[2] == rows.table.d + 1,
            "record has the wrong shape",
        )
        epoch.record = &record[0, 0, 0]

    cdef bint simple = epoch.descent.rule.kind == PLAIN and record is None
    cdef bint by_row = (
        simple and not rows.table.sparse and batch_size == 1 and k == 1
        and epoch.loss.kind != SOFTMAX and epoch.descent.l1 == 0
    )
    epoch.tile_rows = rows_per_tile(&rows.table, k, epoch.loss.kind)
    if by_row:
        epoch.tile_rows = clamp((1 << 16) // rows.table.d, 1, 64)
    cdef bint by_column = (
        is_column_major(&rows.table) and order is None and epoch.batch_size == rows.table.n > 1
    )
    if by_column:
        epoch.tile_rows = min(rows_per_column_tile(&rows.table), rows.table.n)
    prepare_tile(&epoch.tile, arena, &epoch.table, epoch.tile_rows, k, by_column)
    cdef double* intercepts
    if by_row:
        if epoch.centre == NULL:
            epoch.centre = arena.zeros(epoch.layout.size)
        with nogil:
            row_steps(&epoch)
    elif groups is not None:
        require(simple and rows.table.sparse, "only plain steps on sparse rows can be lazy")
        prepare_lazy(&lazy, arena, &epoch, groups[0], groups[1])
        with nogil:
            lazy_steps(&epoch, &lazy)
    else:
        epoch.gradient, intercepts = arena.doubles(epoch.layout.size), arena.doubles(k)
        with nogil:
            batch_steps(&epoch, intercepts)
    slots.close()
