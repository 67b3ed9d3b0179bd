# The entry point for steps over rows. It picks one of three loops, which give the same iterates.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/rows, matrix/tiles,
#     matrix/layout, model/tile_losses, passes/passes, sgd/update_rules, sgd/state, sgd/epoch,
#     sgd/batch_steps, sgd/row_steps, sgd/lazy_state, sgd/lazy_steps.

from libc.string cimport memset

import numpy

cdef enum:
    LAZY_ENTRY_COST = 4  # about: a lazy step's for an entry, over a plain step's for a column
    LEAST_STEP_COST = 64  # in columns: a plain step has fixed costs, however narrow the table
    ROW_STEP_TILE_ENTRIES = 1 << 16  # long tiles, since each scores its first row afresh

cdef enum Loop:
    BY_ROW
    LAZY
    BY_BATCH

cdef struct StepJob:
    Loop loop
    Epoch epoch
    LazyState lazy


cdef class LossRequest:
    """Asks for the loss at `theta`, summed over the rows from `start` to `stop` as stored."""

    cdef Rows rows
    cdef const double[:, ::1] theta
    cdef Py_ssize_t start, stop, threads

    def __cinit__(
        self, Rows rows not None, const double[:, ::1] theta not None, *, Py_ssize_t start,
        Py_ssize_t stop, Py_ssize_t threads,
    ):
        require(0 <= start < stop <= rows.table.n, "no such rows")
        self.rows = rows
        self.theta = theta
        self.start = start
        self.stop = stop
        self.threads = threads


cdef bint lazy_steps_pay(const Table* table, Py_ssize_t batch_size) noexcept nogil:
    """Compares the two costs of a step, each multiplied by the number of rows."""
    cdef double lazy_cost = <double>LAZY_ENTRY_COST * batch_size * table.stored
    cdef double plain_cost = <double>table.n * max(table.d, LEAST_STEP_COST)
    return table.sparse and lazy_cost < plain_cost


cdef int choose_loop(StepJob* job, Arena arena, bint lazily) except -1:
    cdef Epoch* epoch = &job.epoch
    cdef const Table* table = &epoch.table
    cdef Py_ssize_t k = epoch.layout.k
    cdef bint simple = epoch.sgd.rule.kind == PLAIN and epoch.record == NULL
    cdef bint by_column = (
        is_column_major(table) and epoch.order.rows == NULL and epoch.batch_size == table.n > 1
    )
    epoch.tile_rows = rows_per_tile(table, k, epoch.loss.kind)
    if lazily:
        job.loop = LAZY
        prepare_lazy(&job.lazy, arena, epoch)
    elif (
        simple and not table.sparse and epoch.batch_size == 1 and k == 1
        and epoch.loss.kind != SOFTMAX and epoch.sgd.l1 == 0
    ):
        job.loop = BY_ROW
        epoch.tile_rows = clamp(ROW_STEP_TILE_ENTRIES // table.d, 1, MOST_TILE_ROWS)
        prepare_row_steps(epoch, arena)
    else:
        job.loop = BY_BATCH
        epoch.gradient = arena.doubles(epoch.layout.size)
        epoch.intercepts = arena.doubles(k)
        if by_column:
            epoch.tile_rows = min(rows_per_column_tile(table), table.n)
    return prepare_tile(&epoch.tile, arena, table, epoch.tile_rows, k, by_column)


cdef void run_loop(void* context) noexcept nogil:
    cdef StepJob* job = <StepJob*>context
    if job.loop == BY_ROW:
        row_steps(&job.epoch)
    elif job.loop == LAZY:
        lazy_steps(&job.epoch, &job.lazy)
    else:
        batch_steps(&job.epoch)


cdef double steps_and_loss(StepJob* job, Arena arena, LossRequest request) except? -1:
    """Steps are serial, which leaves the other cores free to sum the loss at other parameters."""
    cdef Pass loss_pass
    init_pass(&loss_pass, VALUE, request.rows, None, job.epoch.layout.k)
    loss_pass.start = request.start
    loss_pass.stop = request.stop
    loss_pass.loss = job.epoch.loss
    loss_pass.params = to_layout(arena, &loss_pass.layout, request.theta)
    loss_pass.side_task = run_loop
    loss_pass.side_context = job
    return run_pass(&loss_pass, arena, request.threads)[0]


def take_steps(
    SGDState state not None, Rows rows not None, LossFunction loss not None,
    const double[:] rates not None, *, Py_ssize_t batch_size, const Py_ssize_t[::1] order=None,
    Py_ssize_t start=0, double weight_scale=1, LossRequest request=None,
    const double[::1] reach=None, double reach_factor=1,
):
    """Take one step for each rate, from position `start` of the order.

    With `reach`, steps go through `temper`. Returns the summed loss that `request` asks for, or 0.
    """
    cdef StepJob job
    cdef Epoch* epoch = &job.epoch
    cdef SGDBuffers buffers = SGDBuffers()
    cdef Arena arena = Arena()
    cdef bint lazily = state.can_skip_zeros() and lazy_steps_pay(&rows.table, batch_size)
    memset(&job, 0, sizeof(job))
    epoch.table = rows.table
    epoch.loss = loss.loss
    epoch.order = checked_order(&rows.table, order)
    require(0 <= start < epoch.order.count and batch_size > 0, "no rows to step over")
    require(rows.table.y != NULL and state.k > 0, "the rows have no targets")
    epoch.start = start
    epoch.batch_size = min(batch_size, epoch.order.count)
    epoch.steps = rates.shape[0]
    epoch.rates = &rates[0]
    epoch.rate_step = rates.strides[0] // <Py_ssize_t>sizeof(double)
    epoch.weight_scale = weight_scale
    if reach is not None:
        require(reach.shape[0] == rows.table.n and state.k == 1, "need one reach per score")
        epoch.reach = &reach[0]
        epoch.reach_factor = reach_factor
    epoch.layout = layout_for(&rows.table, state.k)
    buffers.arena = arena
    buffers.layout = epoch.layout
    buffers.map_state(&epoch.sgd, state, lazily)
    epoch.centre = to_layout(arena, &epoch.layout, state.centre)
    record = None
    if state.recorded is not None:
        record = numpy.empty((epoch.steps, state.k, state.d + 1))
        epoch.record = flat(record, -1).values
    choose_loop(&job, arena, lazily)

    cdef double total = 0
    if request is None:
        with nogil:
            run_loop(&job)
    else:
        total = steps_and_loss(&job, arena, request)
    buffers.write_back()
    state.steps += rates.shape[0]
    state.averaged_steps += rates.shape[0]
    if record is not None:
        state.shift_intercepts(flat(record, -1).values, rates.shape[0] * state.k, -1)
        state.recorded.append(record)
    return total
