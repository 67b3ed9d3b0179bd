# Dual coordinate descent for any loss with L2, over sparse rows.
#
# Each row's dual variable is its slope. The coefficients are minus the sum of
# slope * weight * scale * row, soft-thresholded for L1, where scale is 1 / (l2 * total weight).
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/rows, matrix/prefetch,
#     matrix/tiles, matrix/layout, matrix/products, model/losses, model/tile_losses, model/l1,
#     passes/sums, passes/dual_point, passes/dual_softmax.

import numpy

# Of a row's squared length: more would tie all the rows together.
cdef double INTERCEPT_SHARE = 0.01
cdef double NOTABLE_GAIN = 0.3  # of the mean gain in a sweep

cdef struct Dual:
    const Table* table
    Loss loss
    Layout layout
    double* sums  # the coefficients before their threshold, and the intercepts
    DualPoint* points  # for each row and output
    double* gains  # at each row's last visit
    const double* norms
    double threshold, reference
    double* imbalance  # the sum of each output's weighted slopes
    Classes classes  # scratch, for softmax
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
        dual.imbalance[0] -= fall
        dual.sums[dual.table.d] += dual.intercept_scale * fall
        fall *= dual.scale
        sparse_row_product(values, columns, length, dual.sums, &fall, True, False)


cdef inline void step_on_classes(
    Dual* dual, Py_ssize_t number, const real* values, const index* columns, Py_ssize_t length
) noexcept nogil:
    cdef DualRow row = dual_row(dual, number)
    cdef Classes* classes = &dual.classes
    cdef DualPoint* points = dual.points + number * classes.k
    cdef double* intercepts = dual.sums + dual.layout.intercepts
    cdef Py_ssize_t c
    cdef Py_ssize_t step = dual.layout.column_step
    cdef double fall
    classes.label = clamp(<Py_ssize_t>row.y, 0, classes.k - 1)
    classes.reach = row.reach
    for c in range(classes.k):
        classes.z[c] = intercepts[c] + row.reach * points[c].slope
        classes.logs[c] = points[c].score
    sparse_row_products(values, columns, length, dual.sums, step, classes.z, False, False)
    proximal_classes(classes)
    dual.gains[number] = 0
    for c in range(classes.k):
        fall = points[c].slope
        points[c] = class_point(classes, c)
        fall -= points[c].slope
        dual.gains[number] += row.weight * fall * fall * row.reach
        dual.imbalance[c] -= row.weight * fall
        intercepts[c] += dual.intercept_scale * row.weight * fall
        classes.step[c] = dual.scale * row.weight * fall
    sparse_row_products(values, columns, length, dual.sums, step, classes.step, True, False)


cdef inline void dual_cd_rows(
    Dual* dual, const Tile* tile, Order order, const real* values, const index* columns
) noexcept nogil:
    cdef const Table* table = dual.table
    cdef Py_ssize_t position, row, first, length
    for position in range(order.count):
        prefetch_span(tile, entries_ahead(table, order, position, tile.lookahead))
        row = order.rows[position]
        first = table.starts[row]
        length = table.starts[row + 1] - first
        if dual.layout.k == 1:
            step_on_row(dual, row, values + first, columns + first, length)
        else:
            step_on_classes(dual, row, values + first, columns + first, length)


cdef inline void dual_cd_typed(
    Dual* dual, const Tile* tile, Order order, const real* values
) noexcept nogil:
    if dual.table.long_indices:
        dual_cd_rows(dual, tile, order, values, <const long long*>dual.table.columns)
    else:
        dual_cd_rows(dual, tile, order, values, <const int*>dual.table.columns)


cdef class DualState:
    """Each row's dual variables, and the parameters that they make, which start as the
    intercepts of `theta`.

    A free intercept asks for weighted slopes that sum to 0, and is their Lagrange multiplier.
    """

    cdef readonly object points  # for each row and output: slope, offset, score and give
    cdef readonly object norms
    cdef Dual dual
    cdef Rows rows
    cdef Arena arena
    cdef Py_ssize_t n, d, k

    def __cinit__(
        self, Rows rows not None, LossFunction loss not None, theta not None, *, double l2,
        double l1, double weight, bint fit_intercept, Py_ssize_t threads,
    ):
        cdef Py_ssize_t c
        self.n = rows.table.n
        self.d = rows.table.d
        self.k = len(theta)
        require(rows.table.sparse and rows.table.y != NULL, "need sparse rows with targets")
        require(self.n > 0 and self.k > 0, "need a row and an output")
        require(self.k == 1 or l1 == 0, "L1 needs one output")
        require((self.k > 1) == (loss.loss.kind == SOFTMAX), "only softmax has several outputs")
        self.rows = rows
        self.arena = Arena()
        self.points = numpy.zeros((self.n, self.k, sizeof(DualPoint) // sizeof(double)))
        self.points[:, :, 2] = theta[:, self.d]
        self.norms = row_norms(rows, numpy.append(numpy.ones(self.d), 0.0), None, threads)
        cdef double[:, :, ::1] points = self.points
        cdef double[::1] norms = self.norms
        cdef double typical = numpy.median(self.norms) or self.norms.mean()
        cdef Dual* dual = &self.dual
        dual.table = &rows.table
        dual.loss = loss.loss
        dual.layout = layout_for(dual.table, self.k)
        dual.sums = self.arena.zeros(dual.layout.size)
        for c in range(self.k):
            dual.sums[intercept_at(&dual.layout, c)] = theta[c, self.d]
        dual.points = <DualPoint*>&points[0, 0, 0]
        dual.gains = self.arena.zeros(self.n)
        dual.norms = &norms[0]
        dual.imbalance = self.arena.zeros(self.k)
        dual.threshold = l1 / l2
        dual.reference = theta[0, self.d] if self.k == 1 else 0.0
        dual.scale = 1 / (l2 * weight)
        dual.intercept_scale = INTERCEPT_SHARE * fit_intercept * dual.scale * typical
        dual.classes.k = self.k
        dual.classes.z = self.arena.zeros(padded(self.k))
        dual.classes.logs = self.arena.zeros(padded(self.k))
        dual.classes.chances = self.arena.zeros(padded(self.k))
        dual.classes.step = self.arena.zeros(padded(self.k))

    def parameters(self):
        theta = numpy.empty((self.k, self.d + 1))
        from_layout(&self.dual.layout, self.dual.sums, theta)
        cdef double* out = flat(theta, -1).values
        cdef Py_ssize_t j
        for j in range(self.d):
            out[j] = soft_threshold(out[j], self.dual.threshold)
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
            least += NOTABLE_GAIN * self.dual.gains[rows[i]] / order.count
        for i in range(order.count):
            kept[count] = rows[i]
            count += self.dual.gains[rows[i]] > least
        return result[:count]

    def step_on_block(
        self, const Py_ssize_t[::1] rows not None, const double[:, ::1] products not None,
        double[::1] scores not None, const Py_ssize_t[:, ::1] pairs=None,
    ):
        """Newton's method on rows of weight above 0. Returns the changes in their weighted slopes.

        `products` are theirs with each other in the metric. It overwrites their scores. Under
        softmax, each row moves probability to the first of a pair of classes from the second.
        """
        cdef Py_ssize_t a
        cdef Py_ssize_t m = checked_order(&self.rows.table, rows).count
        require(products.shape[0] == products.shape[1] == scores.shape[0] == m > 0, "wrong shape")
        require((pairs is None) == (self.k == 1), "softmax needs pairs")
        if pairs is not None:
            require(pairs.shape[0] == m and pairs.shape[1] == 2, "need a pair for each row")
            require(0 <= numpy.min(pairs) and numpy.max(pairs) < self.k, "no such class")
        cdef Arena arena = Arena()
        cdef DualRow* members = <DualRow*>arena.take(m * sizeof(DualRow))
        cdef DualPoint* point
        cdef DualBlock block
        cdef double mass
        block.size = m
        block.rows = members
        block.products = &products[0, 0]
        block.scores = &scores[0]
        block.points = <DualPoint*>arena.take(m * sizeof(DualPoint))
        result = numpy.empty((m, 1))
        cdef double* changes = flat(result, m).values
        for a in range(m):
            members[a] = dual_row(&self.dual, rows[a])
            point = self.dual.points + rows[a] * self.k
            block.points[a] = point[0]
            if pairs is not None:
                block.points[a] = pair_point(members + a, point[pairs[a, 0]], point[pairs[a, 1]])
            changes[a] = -block.points[a].slope
        ascend_block(&block, arena)
        for a in range(m):
            changes[a] = members[a].weight * (changes[a] + block.points[a].slope)
            point = self.dual.points + rows[a] * self.k
            if pairs is None:
                point[0] = block.points[a]
                continue
            mass = point[pairs[a, 0]].give + point[pairs[a, 1]].give
            move_class(point + pairs[a, 0], mass, block.points[a].score)
            move_class(point + pairs[a, 1], mass, -block.points[a].score)
        return result

    def add(self, const double[:, ::1] sums not None):
        """Follow a change in the weighted slopes, given the rows (x, 1) summed with it."""
        cdef Arena arena = Arena()
        cdef Dual* dual = &self.dual
        cdef const double* change = to_layout(arena, &dual.layout, sums)
        cdef Py_ssize_t last = dual.layout.intercepts
        add_scaled(dual.sums, -dual.scale, change, last)
        add_scaled(dual.sums + last, -dual.intercept_scale, change + last, self.k)
        add_scaled(dual.imbalance, 1, change + last, self.k)

    def update_multiplier(self):
        """Move each intercept against what its weighted slopes sum to."""
        cdef double* intercepts = self.dual.sums + self.dual.layout.intercepts
        add_scaled(intercepts, -self.dual.intercept_scale, self.dual.imbalance, self.k)

    def estimate(self, const double[:, ::1] theta not None):
        """Of the minimum times the total weight, given `parameters()`. It takes no pass."""
        cdef Dual* dual = &self.dual
        cdef Py_ssize_t i, c
        cdef double total = 0
        require(theta.shape[0] == self.k and theta.shape[1] == self.d + 1, "wrong shape")
        for c in range(self.k):
            total += dual.imbalance[c] * (theta[c, self.d] - dual.reference)
            total -= 0.5 * dot(&theta[c, 0], &theta[c, 0], self.d) / dual.scale
        for i in range(self.n):
            for c in range(self.k):
                total += weight_of(dual.table, i) * dual.points[i * self.k + c].offset
        return total
