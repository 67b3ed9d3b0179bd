# Lazy updates: plain steps over sparse rows at the cost of their non-zeros.
#
# The iterates are those of dense rows; lazy_state.pxi says how they are stored. Only columns that
# are mostly non-zero are centred, so the centre is one more short sparse row.
#
# Needs: runtime/vector, matrix/rows, matrix/prefetch, matrix/tiles, matrix/layout, matrix/products,
#     model/tile_losses, model/l1, sgd/step, sgd/epoch, sgd/lazy_state.

from libc.string cimport memcpy

cdef enum:
    PIECE = 16  # entries prefetched at a time: asking for a whole long row would stall on memory
    ROWS_AHEAD = 2  # how early the parameters that a row touches are prefetched


cdef inline double lazy_term(
    const LazyState* lazy, double x, double v, Py_ssize_t group, int variant
) noexcept nogil:
    if variant & WITH_L1:
        v = soft_threshold(v, lazy.threshold[group])
    return x * lazy.factor[group] * v


cdef inline void score_outputs(
    const Epoch* epoch, const LazyState* lazy, const real* values, const index* columns,
    Py_ssize_t length, double* z, Py_ssize_t z_step, int variant
) noexcept nogil:
    """A column's outputs lie together, so they are summed a vector at a time."""
    cdef Py_ssize_t t, lane, group
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t step = epoch.layout.column_step
    cdef vec total, v
    while first < epoch.layout.k:
        total = splat(0)
        for t in range(length):
            group = lazy.group_of[columns[t]]
            v = load(epoch.sgd.position + columns[t] * step + first)
            if variant & WITH_L1:
                for lane in range(LANES):
                    (<double*>&v)[lane] = soft_threshold((<double*>&v)[lane], lazy.threshold[group])
            total += splat(values[t] * lazy.factor[group]) * v
        for lane in range(min(epoch.layout.k - first, LANES)):
            z[(first + lane) * z_step] += (<double*>&total)[lane]
        first += LANES


cdef inline void lazy_score(
    const Epoch* epoch, const LazyState* lazy, const real* values, const index* columns,
    Py_ssize_t length, double* z, Py_ssize_t z_step, int variant
) noexcept nogil:
    cdef const double* v = epoch.sgd.position
    cdef const int* group_of = lazy.group_of
    cdef double sums[GROUP]
    cdef double x
    cdef Py_ssize_t j
    cdef Py_ssize_t t = 0
    cdef int i
    if variant & MULTI_OUTPUT:
        score_outputs(epoch, lazy, values, columns, length, z, z_step, variant)
    elif variant & GROUPED:
        for i in range(GROUP):
            sums[i] = 0
        while t + GROUP <= length:
            for i in range(GROUP):
                j = columns[t + i]
                sums[i] += lazy_term(lazy, values[t + i], v[j], group_of[j], variant)
            t += GROUP
        while t < length:
            sums[0] += lazy_term(lazy, values[t], v[columns[t]], group_of[columns[t]], variant)
            t += 1
        z[0] += (sums[0] + sums[1]) + (sums[2] + sums[3])
    else:
        x = 0
        sparse_row_product(values, columns, length, <double*>v, &x, False, False)
        z[0] += lazy.factor[0] * x


cdef inline void update_outputs(
    const Epoch* epoch, const LazyState* lazy, const real* values, const index* columns,
    Py_ssize_t length, const double* slopes
) noexcept nogil:
    """A vector of outputs at a time. Under a hinge loss, most of them have no slope."""
    cdef Py_ssize_t i, t, at, group
    cdef Py_ssize_t step = epoch.layout.column_step
    cdef vec slope, gradient
    for i in range(step // LANES):
        slope = load(slopes + i * LANES)
        if total_of(keep_nonzero(slope, splat(1))) == 0:
            continue
        for t in range(length):
            at = columns[t] * step + i * LANES
            group = lazy.group_of[columns[t]]
            gradient = splat(values[t]) * slope
            (<vec*>(epoch.sgd.position + at))[0] -= splat(lazy.v_step[group]) * gradient
            if epoch.sgd.total != NULL:
                (<vec*>(epoch.sgd.total + at))[0] += splat(lazy.u_step[group]) * gradient


cdef inline void lazy_update(
    const Epoch* epoch, const LazyState* lazy, const real* values, const index* columns,
    Py_ssize_t length, const double* slopes, int variant
) noexcept nogil:
    """With several outputs, `slopes` is padded with zeros."""
    cdef double* v = epoch.sgd.position
    cdef double* u = epoch.sgd.total
    cdef const int* group_of = lazy.group_of
    cdef Py_ssize_t j, t
    cdef double x
    cdef double slope = slopes[0]
    cdef double v_step = lazy.v_step[0]
    cdef double u_step = lazy.u_step[0]
    if variant & MULTI_OUTPUT:
        update_outputs(epoch, lazy, values, columns, length, slopes)
        return
    for t in range(length):
        j = columns[t]
        if variant & GROUPED:
            v_step = lazy.v_step[group_of[j]]
            u_step = lazy.u_step[group_of[j]]
        x = values[t] * slope
        v[j] -= v_step * x
        if variant & AVERAGED and u != NULL:
            u[j] += u_step * x


cdef inline void score_row(
    Epoch* epoch, LazyState* lazy, const real* values, const index* columns, Py_ssize_t position,
    double* z, int variant
) noexcept nogil:
    cdef const long long* starts = epoch.table.starts
    cdef Py_ssize_t c, t, row, first
    cdef Py_ssize_t step = epoch.layout.column_step if variant & MULTI_OUTPUT else 1
    if lazy.is_large and position + ROWS_AHEAD < epoch.order.count:
        row = row_at(epoch.order, position + ROWS_AHEAD)
        for t in range(starts[row], starts[row + 1]):
            first = columns[t] * step
            prefetch_range(<char*>epoch.sgd.position, first, first + step, sizeof(double))
            # Under a hinge loss, few outputs will step.
            if variant & MULTI_OUTPUT and epoch.sgd.total != NULL and epoch.loss.kind != MARGIN:
                prefetch_range(<char*>epoch.sgd.total, first, first + step, sizeof(double))
    for c in range(epoch.layout.k if variant & MULTI_OUTPUT else 1):
        z[c * epoch.tile.capacity] = lazy.offsets[c]
    row = row_at(epoch.order, position)
    lazy_score(
        epoch, lazy, values + starts[row], columns + starts[row], starts[row + 1] - starts[row], z,
        epoch.tile.capacity, variant,
    )


cdef inline void lazy_slopes(
    Epoch* epoch, LazyState* lazy, const real* values, const index* columns, Py_ssize_t size,
    int variant
) noexcept nogil:
    cdef const Table* table = &epoch.table
    cdef Tile* tile = &epoch.tile
    cdef Py_ssize_t c, i, row
    cdef Py_ssize_t done = 0
    cdef Py_ssize_t k = epoch.layout.k if variant & MULTI_OUTPUT else 1
    cdef double y, z
    for c in range(k):
        lazy.offsets[c] = epoch.sgd.position[intercept_at(&epoch.layout, c)]
    if lazy.centred:
        lazy_score(
            epoch, lazy, lazy.centre_values, lazy.centre_columns, lazy.centred, lazy.offsets, 1,
            variant,
        )
    if size == 1 and k == 1:  # a tile would cost more than a short row does
        score_row(epoch, lazy, values, columns, epoch.start, &z, variant)
        row = row_at(epoch.order, epoch.start)
        y = target_of(table, row)
        lazy.slopes[0] = weighted(
            weight_of(table, row), row_terms(epoch.loss.kind, epoch.loss, z, y).slope
        )
        if epoch.reach != NULL:
            temper(epoch, epoch.start, lazy.slopes[0], lazy.slopes)
        return
    while done < size:
        tile.count = min(epoch.tile_rows, size - done)
        load_targets(tile, epoch.order, epoch.start + done)
        for i in range(tile.count):
            score_row(epoch, lazy, values, columns, epoch.start + done + i, tile.z + i, variant)
        apply_loss(epoch.loss, tile, SLOPES)
        temper_tile(epoch, epoch.start + done)
        copy_scores(tile, lazy.slopes + done * k, False)
        done += tile.count


cdef inline void lazy_loop(
    Epoch* epoch, LazyState* lazy, const real* values, const index* columns, int variant
) noexcept nogil:
    cdef const SGDView* sgd = &epoch.sgd
    cdef const long long* starts = epoch.table.starts
    cdef Py_ssize_t step, size, c, i, row
    cdef Py_ssize_t k = epoch.layout.k if variant & MULTI_OUTPUT else 1
    cdef Py_ssize_t first, last
    cdef Py_ssize_t lookahead = max(epoch.tile.lookahead, epoch.batch_size)
    cdef const double* slopes
    cdef Span ahead, piece
    cdef double rate, gradient_scale
    cdef double* sums = lazy.offsets
    for step in range(epoch.steps):
        size = next_batch(epoch)
        rate = epoch.rates[step * epoch.rate_step]
        gradient_scale = epoch.weight_scale / size
        lazy_slopes(epoch, lazy, values, columns, size, variant)
        decay_groups(epoch, lazy, rate, gradient_scale, variant)
        for c in range(k):
            sums[c] = 0
        for i in range(size):
            row = row_at(epoch.order, epoch.start + i)
            first = starts[row]
            last = starts[row + 1]
            slopes = lazy.slopes + i * k
            if variant & MULTI_OUTPUT:
                slopes = <double*>memcpy(lazy.padded_slopes, slopes, k * sizeof(double))
            ahead = entries_ahead(&epoch.table, epoch.order, epoch.start + i, lookahead)
            if not variant & MULTI_OUTPUT and slopes[0] == 0:  # most rows, for a hinge loss
                last = first
            while first + PIECE < last:
                piece = Span(ahead.first, min(ahead.first + PIECE, ahead.last))
                prefetch_span(&epoch.tile, piece)
                lazy_update(epoch, lazy, values + first, columns + first, PIECE, slopes, variant)
                first = first + PIECE
                ahead.first = piece.last
            prefetch_span(&epoch.tile, ahead)
            lazy_update(epoch, lazy, values + first, columns + first, last - first, slopes, variant)
            for c in range(k):
                sums[c] += slopes[c]
        if lazy.centred:
            lazy_update(
                epoch, lazy, lazy.centre_values, lazy.centre_columns, lazy.centred, sums, variant
            )
        for c in range(k):
            i = intercept_at(&epoch.layout, c)
            sgd.position[i] -= rate * gradient_scale * sgd.metric[epoch.layout.d] * sums[c]
            if sgd.total != NULL:
                sgd.total[i] += sgd.position[i]
        epoch.start += size


cdef void lazy_variant(
    Epoch* epoch, LazyState* lazy, const real* values, const index* columns
) noexcept nogil:
    if epoch.layout.k > 1 and epoch.sgd.l1 > 0:
        lazy_loop(epoch, lazy, values, columns, MULTI_OUTPUT | WITH_L1 | GROUPED | AVERAGED)
    elif epoch.layout.k > 1:
        lazy_loop(epoch, lazy, values, columns, MULTI_OUTPUT | GROUPED | AVERAGED)
    elif epoch.sgd.l1 > 0:
        lazy_loop(epoch, lazy, values, columns, WITH_L1 | GROUPED)
    elif lazy.groups > 1:
        lazy_loop(epoch, lazy, values, columns, GROUPED | AVERAGED)
    elif epoch.sgd.total != NULL:
        lazy_loop(epoch, lazy, values, columns, AVERAGED)
    else:
        lazy_loop(epoch, lazy, values, columns, 0)


cdef inline void lazy_typed(Epoch* epoch, LazyState* lazy, const real* values) noexcept nogil:
    if epoch.table.long_indices:
        lazy_variant(epoch, lazy, values, <const long long*>epoch.table.columns)
    else:
        lazy_variant(epoch, lazy, values, <const int*>epoch.table.columns)


cdef void lazy_steps(Epoch* epoch, LazyState* lazy) noexcept nogil:
    cdef const SGDView* sgd = &epoch.sgd
    cdef Py_ssize_t c, j, i
    epoch.tile.fetch = fetch_for(&epoch.table, epoch.order)
    if epoch.table.is_float32:
        lazy_typed(epoch, lazy, <const float*>epoch.table.values)
    else:
        lazy_typed(epoch, lazy, <const double*>epoch.table.values)
    flush_groups(epoch, lazy)
    if sgd.l1 > 0:
        for j in range(epoch.layout.d):
            for c in range(epoch.layout.k):
                i = j * epoch.layout.column_step + c
                sgd.threshold[i] = lazy.threshold[lazy.group_of[j]]
        for i in range(sgd.size):
            sgd.weights[i] = soft_threshold(sgd.position[i], sgd.threshold[i])
