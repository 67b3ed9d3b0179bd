# Dual coordinate descent for a clipped loss with L2, over sparse rows.
#
# Each row's dual variable is its slope, and the coefficients are minus the sum of
# slope * weight * scale * row, where scale is 1 / (l2 * total weight). The best slope for one row
# is that of the same loss, smoothed over a width that is the row's effect on its own score.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, matrix/rows, matrix/prefetch, matrix/tiles,
#     matrix/products, model/losses, model/tile_losses.

cdef struct DualJob:
    Tile tile  # only for prefetching
    Loss loss
    Order order
    double* theta
    double* slopes
    const double* norms
    double scale, intercept_scale
    Py_ssize_t* moved
    Py_ssize_t n_moved


cdef inline void dual_cd_rows(
    DualJob* job, const real* values, const index* columns
) noexcept nogil:
    cdef const Table* table = job.tile.table
    cdef Loss loss = job.loss
    cdef Py_ssize_t position, row, first, length
    cdef double y, z, weight, slope, step
    for position in range(job.order.count):
        prefetch_span(&job.tile, entries_ahead(table, job.order, position, job.tile.lookahead))
        row = job.order.rows[position]
        first = table.starts[row]
        length = table.starts[row + 1] - table.starts[row]
        y = target_of(table, row)
        weight = weight_of(table, row)
        loss.width = weight * (job.scale * job.norms[row] + job.intercept_scale)
        z = job.theta[table.d] + loss.width * job.slopes[row]
        sparse_row_product(values + first, columns + first, length, job.theta, &z, False, False)
        slope = row_terms(loss.kind, loss, z, y).slope
        if slope != job.slopes[row] and weight != 0:
            z = weight * (job.slopes[row] - slope)
            job.theta[table.d] += job.intercept_scale * z
            step = job.scale * z
            sparse_row_product(
                values + first, columns + first, length, job.theta, &step, True, False
            )
            job.slopes[row] = slope
            job.moved[job.n_moved] = row
            job.n_moved += 1


cdef inline void dual_cd_typed(DualJob* job, const real* values) noexcept nogil:
    if job.tile.table.long_indices:
        dual_cd_rows(job, values, <const long long*>job.tile.table.columns)
    else:
        dual_cd_rows(job, values, <const int*>job.tile.table.columns)


def ascend(
    Rows rows not None, LossFunction loss not None, Py_ssize_t[::1] order not None,
    double[::1] theta not None, double[::1] slopes not None, const double[::1] norms not None,
    double reach, double intercept_reach,
):
    """Visit the rows in order. Those whose slope changed go to its front; returns their number.

    `reach` is the scale above, `intercept_reach` the intercept's, and `norms` are squared.
    """
    cdef DualJob job
    cdef Arena arena = Arena()
    cdef const Table* table = &rows.table
    require(table.sparse and table.y != NULL, "need sparse rows with targets")
    require(theta.shape[0] == table.d + 1, "need one parameter per column, then the intercept")
    require(slopes.shape[0] == norms.shape[0] == table.n, "need one value per row")
    job.loss = loss.loss
    job.order = checked_order(table, order)
    prepare_tile(&job.tile, arena, table, 1, 1, False)
    job.tile.fetch = fetch_for(table, job.order)
    job.theta = &theta[0]
    job.slopes = &slopes[0]
    job.norms = &norms[0]
    job.scale = reach
    job.intercept_scale = intercept_reach
    job.moved = &order[0]
    job.n_moved = 0
    with nogil:
        if table.is_float32:
            dual_cd_typed(&job, <const float*>table.values)
        else:
            dual_cd_typed(&job, <const double*>table.values)
    return job.n_moved
