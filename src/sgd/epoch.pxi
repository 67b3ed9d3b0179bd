# What the three loops over steps share: the rows, their order, the rates and the parameters.
#
# Needs: matrix/rows, matrix/tiles, matrix/layout, model/losses, sgd/step.

from libc.math cimport log

cdef struct Epoch:
    Table table
    Order order
    Layout layout
    Loss loss
    SGDView sgd
    Tile tile
    Py_ssize_t tile_rows
    Py_ssize_t start, batch_size, steps
    const double* rates
    Py_ssize_t rate_step  # 0 for one rate throughout
    double weight_scale  # one over the mean weight
    const double* reach  # how far a step moves each row's score for a slope of 1, or NULL
    double reach_factor  # times this
    const double* centre  # subtracted from every row, laid out like the parameters, or NULL
    bint scaled  # for steps by row: the metric or the centre matters
    double* gradient
    double* intercepts  # scratch
    double* record  # for the parameters after each step, or NULL


cdef inline Py_ssize_t next_batch(Epoch* epoch) noexcept nogil:
    """The size of the batch at epoch.start. The order starts again when it runs out."""
    if epoch.start == epoch.order.count:
        epoch.start = 0
    return min(epoch.batch_size, epoch.order.count - epoch.start)


cdef inline void temper(
    const Epoch* epoch, Py_ssize_t position, double slope, double* step
) noexcept nogil:
    """Shortens a row's step, given its weighted slope under a loss that grows as exp(score).

    Such a slope melts away as the score falls, so where it would lower the score by t > 1, the
    step lowers it by 1 + log(t), much as an implicit one would.
    """
    cdef double fall = slope * (epoch.reach_factor * epoch.reach[row_at(epoch.order, position)])
    if fall > 1:
        step[0] *= (1 + log(fall)) / fall


cdef inline void temper_tile(Epoch* epoch, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t i
    if epoch.reach != NULL:
        for i in range(epoch.tile.count):
            temper(epoch, start + i, epoch.tile.z[i], epoch.tile.z + i)
