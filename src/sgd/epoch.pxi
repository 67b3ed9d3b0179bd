# What the three loops over steps share: the rows, their order, the rates and the parameters.
#
# Needs: matrix/rows, matrix/tiles, matrix/layout, model/losses, sgd/step.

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
