# Dual coordinate descent for a clipped loss with L2, over sparse rows.
#
# Each row's dual variable is its slope, and the coefficients are minus the sum of
# slope * weight * scale * row, where scale is 1 / (l2 * total weight). The best slope for one row
# is that of the same loss, smoothed over a width that is the row's effect on its own score.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, matrix/rows, matrix/prefetch, matrix/tiles,
#     matrix/products, model/losses, model/tile_losses, passes/sums.

import numpy

# Of a row's squared length: more would tie all the rows together.
cdef double INTERCEPT_SHARE = 0.01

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


cdef class DualState:
    """Each row's dual variable, and the parameters that they make, which start as `theta`.

    A free intercept asks for weighted duals that sum to 0, and is their Lagrange multiplier.
    `kinks` are the scores at which the rows' losses bend.
    """

    cdef readonly object theta
    cdef Rows rows
    cdef Loss loss
    cdef double[::1] params, slopes, norms
    cdef const double[::1] kinks, weights
    cdef double l2, total_weight
    cdef double scale, intercept_scale  # how far each moves for a unit of weighted dual
    cdef bint fit_intercept
    cdef Py_ssize_t n, d, threads

    def __cinit__(
        self, Rows rows not None, LossFunction loss not None, theta not None,
        const double[::1] kinks not None, *, double l2, double weight, bint fit_intercept,
        Py_ssize_t threads,
    ):
        self.n = rows.table.n
        self.d = rows.table.d
        require(rows.table.sparse and rows.table.y != NULL, "need sparse rows with targets")
        require(theta.shape == (1, self.d + 1), "need one parameter per column, then the intercept")
        require(kinks.shape[0] == self.n > 0, "need one kink per row")
        self.rows = rows
        self.loss = loss.loss
        self.theta = theta
        self.params = theta[0]
        self.kinks = kinks
        self.l2 = l2
        self.total_weight = weight
        self.fit_intercept = fit_intercept
        self.threads = threads
        self.slopes = numpy.zeros(self.n)
        cdef Py_ssize_t i
        cdef double[::1] weights = numpy.empty(self.n)
        for i in range(self.n):
            weights[i] = weight_of(&rows.table, i)
        self.weights = weights
        metric = numpy.ones(self.d + 1)
        metric[self.d] = 0
        norms = row_norms(rows, metric, None, threads)
        self.norms = norms
        self.scale = 1 / (l2 * weight)
        self.intercept_scale = INTERCEPT_SHARE * fit_intercept * self.scale * <double>norms.mean()

    def visit(self, rows not None):
        """Step on these rows in order. Returns those whose slope changed, in the same memory."""
        cdef DualJob job
        cdef Arena arena = Arena()
        cdef const Table* table = &self.rows.table
        cdef Py_ssize_t[::1] order = rows
        job.loss = self.loss
        job.order = checked_order(table, order)
        prepare_tile(&job.tile, arena, table, 1, 1, False)
        job.tile.fetch = fetch_for(table, job.order)
        job.theta = &self.params[0]
        job.slopes = &self.slopes[0]
        job.norms = &self.norms[0]
        job.scale = self.scale
        job.intercept_scale = self.intercept_scale
        job.moved = &order[0]
        job.n_moved = 0
        with nogil:
            if table.is_float32:
                dual_cd_typed(&job, <const float*>table.values)
            else:
                dual_cd_typed(&job, <const double*>table.values)
        return rows[:job.n_moved]

    def update_multiplier(self):
        """Move the intercept against what the weighted duals sum to."""
        self.params[self.d] -= self.intercept_scale * dot(&self.slopes[0], &self.weights[0], self.n)

    cdef double value(self, const double* weighted, const double* coefficients) except? -1:
        cdef Py_ssize_t i
        cdef Arena arena = Arena()
        cdef double* gaps = arena.doubles(self.n)
        cdef double intercept = self.params[self.d]
        for i in range(self.n):
            gaps[i] = intercept - self.kinks[i]
        cdef double linear = dot(weighted, gaps, self.n) / self.total_weight
        return linear - 0.5 * self.l2 * dot(coefficients, coefficients, self.d)

    def estimate(self):
        """Of the minimum. Takes no pass."""
        cdef double[::1] weighted = numpy.multiply(self.slopes, self.weights)
        return self.value(&weighted[0], &self.params[0])

    def bound(self):
        """The minimum is at least this: the dual's value, with the heavier side scaled down."""
        weighted_array = numpy.multiply(self.slopes, self.weights)
        cdef double[::1] weighted = weighted_array
        cdef Py_ssize_t i
        # NumPy's sums are pairwise, and the bound is only as good as this balance.
        cdef double up = numpy.maximum(weighted_array, 0.0).sum()
        cdef double down = -numpy.minimum(weighted_array, 0.0).sum()
        cdef double ratio
        if self.fit_intercept and up != down:
            ratio = min(up, down) / max(up, down)
            for i in range(self.n):
                weighted[i] *= ratio if (weighted[i] > 0) == (up > down) else 1.0
        factors = self.scale * weighted_array[:, None]
        cdef double[:, ::1] sums = sum_rows(self.rows, factors, False, self.threads)
        return self.value(&weighted[0], &sums[0, 0])
