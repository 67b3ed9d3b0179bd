# Dual coordinate descent for any separable loss with L2, over sparse rows.
#
# Each row's dual variable is its slope. The coefficients are minus the sum of
# slope * weight * scale * row, soft-thresholded for L1, where scale is 1 / (l2 * total weight).
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/rows, matrix/prefetch,
#     matrix/tiles, matrix/products, model/losses, model/tile_losses, model/l1, passes/sums,
#     passes/dual_point.

import numpy

# Of a row's squared length: more would tie all the rows together.
cdef double INTERCEPT_SHARE = 0.01
cdef double NOTABLE_GAIN = 0.3  # of the mean gain in a sweep

cdef struct Dual:
    const Table* table
    Loss loss
    double* sums  # the coefficients before their threshold, and the intercept
    DualPoint* points
    double* gains  # at each row's last visit
    const double* norms
    double threshold, reference
    double imbalance  # the sum of the weighted slopes
    double scale, intercept_scale  # how far each moves for a unit of weighted slope


cdef inline DualRow dual_row(const Dual* dual, Py_ssize_t row) noexcept nogil:
    cdef DualRow found
    found.loss = dual.loss
    found.y = target_of(dual.table, row)
    found.weight = weight_of(dual.table, row)
    found.reach = found.weight * (dual.scale * dual.norms[row] + dual.intercept_scale)
    found.reference = dual.reference
    return found


cdef inline void step_on_row(
    Dual* dual, Py_ssize_t number, const real* values, const index* columns, Py_ssize_t length
) noexcept nogil:
    cdef DualRow row = dual_row(dual, number)
    cdef DualPoint* point = dual.points + number
    cdef double slope = point.slope
    cdef double z = dual.sums[dual.table.d] + row.reach * slope
    cdef Py_ssize_t t
    if dual.threshold == 0:
        sparse_row_product(values, columns, length, dual.sums, &z, False, False)
    else:
        for t in range(length):
            z += values[t] * soft_threshold(dual.sums[columns[t]], dual.threshold)
    point[0] = proximal_point(&row, z, point.score)
    cdef double fall = row.weight * (slope - point.slope)
    dual.gains[number] = fall * (slope - point.slope) * row.reach
    if fall != 0:
        dual.imbalance -= fall
        dual.sums[dual.table.d] += dual.intercept_scale * fall
        fall *= dual.scale
        sparse_row_product(values, columns, length, dual.sums, &fall, True, False)


cdef inline void dual_cd_rows(
    Dual* dual, const Tile* tile, Order order, const real* values, const index* columns
) noexcept nogil:
    cdef const Table* table = dual.table
    cdef Py_ssize_t position, row, first
    for position in range(order.count):
        prefetch_span(tile, entries_ahead(table, order, position, tile.lookahead))
        row = order.rows[position]
        first = table.starts[row]
        step_on_row(dual, row, values + first, columns + first, table.starts[row + 1] - first)


cdef inline void dual_cd_typed(
    Dual* dual, const Tile* tile, Order order, const real* values
) noexcept nogil:
    if dual.table.long_indices:
        dual_cd_rows(dual, tile, order, values, <const long long*>dual.table.columns)
    else:
        dual_cd_rows(dual, tile, order, values, <const int*>dual.table.columns)


cdef class DualState:
    """Each row's dual variable, and the parameters that they make, which start as `intercept`.

    A free intercept asks for weighted slopes that sum to 0, and is their Lagrange multiplier.
    """

    cdef readonly object points  # a row for each of X's: slope, offset, score and give
    cdef readonly object norms
    cdef Dual dual
    cdef Rows rows
    cdef double[::1] sums, gains
    cdef Py_ssize_t n, d

    def __cinit__(
        self, Rows rows not None, LossFunction loss not None, double intercept, *, double l2,
        double l1, double weight, bint fit_intercept, Py_ssize_t threads,
    ):
        self.n = rows.table.n
        self.d = rows.table.d
        require(rows.table.sparse and rows.table.y != NULL, "need sparse rows with targets")
        require(self.n > 0 and loss.loss.kind != SOFTMAX, "need rows and a separable loss")
        self.rows = rows
        self.sums = numpy.zeros(self.d + 1)
        self.sums[self.d] = intercept
        self.gains = numpy.zeros(self.n)
        self.points = numpy.zeros((self.n, sizeof(DualPoint) // sizeof(double)))
        self.points[:, 2] = intercept
        self.norms = row_norms(rows, numpy.append(numpy.ones(self.d), 0.0), None, threads)
        cdef double[:, ::1] points = self.points
        cdef double[::1] norms = self.norms
        cdef double scale = 1 / (l2 * weight)
        cdef double typical = numpy.median(self.norms) or self.norms.mean()
        self.dual.table = &rows.table
        self.dual.loss = loss.loss
        self.dual.sums = &self.sums[0]
        self.dual.points = <DualPoint*>&points[0, 0]
        self.dual.gains = &self.gains[0]
        self.dual.norms = &norms[0]
        self.dual.threshold = l1 / l2
        self.dual.reference = intercept
        self.dual.scale = scale
        self.dual.intercept_scale = INTERCEPT_SHARE * fit_intercept * scale * typical

    def parameters(self):
        theta = numpy.empty((1, self.d + 1))
        cdef double* out = flat(theta, -1).values
        cdef Py_ssize_t j
        for j in range(self.d):
            out[j] = soft_threshold(self.sums[j], self.dual.threshold)
        out[self.d] = self.sums[self.d]
        return theta

    def metric(self):
        """How far each parameter moves for a unit of weighted slope in a row with a 1 there."""
        return numpy.append(numpy.full(self.d, self.dual.scale), self.dual.intercept_scale)

    def visit(self, const Py_ssize_t[::1] rows not None):
        """Step on these rows in order."""
        cdef Tile tile  # only for prefetching
        cdef Arena arena = Arena()
        cdef const Table* table = &self.rows.table
        cdef Order order = checked_order(table, rows)
        prepare_tile(&tile, arena, table, 1, 1, False)
        tile.fetch = fetch_for(table, order)
        with nogil:
            if table.is_float32:
                dual_cd_typed(&self.dual, &tile, order, <const float*>table.values)
            else:
                dual_cd_typed(&self.dual, &tile, order, <const double*>table.values)

    def gainers(self, const Py_ssize_t[::1] rows not None, bint only_notable):
        """Those of the rows that gained at their last visit."""
        cdef Order order = checked_order(&self.rows.table, rows)
        cdef Py_ssize_t i
        cdef Py_ssize_t count = 0
        cdef double least = 0
        result = numpy.empty(order.count, numpy.intp)
        cdef Py_ssize_t[::1] kept = result
        for i in range(order.count if only_notable else 0):
            least += NOTABLE_GAIN * self.gains[rows[i]] / order.count
        for i in range(order.count):
            kept[count] = rows[i]
            count += self.gains[rows[i]] > least
        return result[:count]

    def step_on_block(
        self, const Py_ssize_t[::1] rows not None, const double[:, ::1] products not None,
        double[::1] scores not None,
    ):
        """Newton's method on rows of weight above 0. Returns the changes in their weighted slopes,
        for `add`. `products` are theirs with each other in the metric. It overwrites their scores.
        """
        cdef Py_ssize_t a
        cdef Py_ssize_t m = checked_order(&self.rows.table, rows).count
        require(products.shape[0] == products.shape[1] == scores.shape[0] == m > 0, "wrong shape")
        cdef Arena arena = Arena()
        cdef DualRow* members = <DualRow*>arena.take(m * sizeof(DualRow))
        cdef DualBlock block
        block.size = m
        block.rows = members
        block.products = &products[0, 0]
        block.scores = &scores[0]
        block.points = <DualPoint*>arena.take(m * sizeof(DualPoint))
        for a in range(m):
            members[a] = dual_row(&self.dual, rows[a])
            block.points[a] = self.dual.points[rows[a]]
        ascend_block(&block, arena)
        result = numpy.empty((m, 1))
        cdef double* changes = flat(result, m).values
        for a in range(m):
            changes[a] = block.points[a].slope - self.dual.points[rows[a]].slope
            changes[a] *= members[a].weight
            self.dual.points[rows[a]] = block.points[a]
        return result

    def add(self, sums):
        """Follow a change in the weighted slopes, given the rows (x, 1) summed with it."""
        cdef Flat change = flat(sums, self.d + 1)
        add_scaled(&self.sums[0], -self.dual.scale, change.values, self.d)
        self.sums[self.d] -= self.dual.intercept_scale * change.values[self.d]
        self.dual.imbalance += change.values[self.d]

    def update_multiplier(self):
        """Move the intercept against what the weighted slopes sum to."""
        self.sums[self.d] -= self.dual.intercept_scale * self.dual.imbalance

    def estimate(self, theta):
        """Of the minimum times the total weight, given `parameters()`. It takes no pass."""
        cdef double* w = flat(theta, self.d + 1).values
        cdef double linear = self.dual.imbalance * (w[self.d] - self.dual.reference)
        cdef Py_ssize_t i
        for i in range(self.n):
            linear += weight_of(self.dual.table, i) * self.dual.points[i].offset
        return linear - 0.5 * dot(w, w, self.d) / self.dual.scale
