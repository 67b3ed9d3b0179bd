# Steps over rows in a given order, at given rates, touching every parameter at each step.

cdef struct Epoch:
    Table table
    Order order
    Layout layout
    Loss loss
    Descent descent
    Tile tile
    Py_ssize_t tile_rows
    Py_ssize_t start, batch_size, steps
    const double* rates
    Py_ssize_t rate_step  # 0 for one rate throughout
    double weight_scale  # one over the mean weight
    const double* centre  # subtracted from every row, laid out like the parameters, or NULL
    double* gradient
    double* record  # the parameters after each step, or NULL


cdef inline Py_ssize_t next_batch(Epoch* epoch) noexcept nogil:
    """The size of the batch at epoch.start. The order starts again when it runs out."""
    if epoch.start == epoch.order.count:
        epoch.start = 0
    return min(epoch.batch_size, epoch.order.count - epoch.start)


cdef inline double centre_score(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef const double* weights = epoch.descent.weights + c * layout.output_step
    cdef double total = 0
    cdef Py_ssize_t j
    if layout.column_step == 1:
        return dot(centre, weights, padded(layout.d))
    for j in range(layout.d):
        total += centre[j * layout.column_step] * weights[j * layout.column_step]
    return total


cdef inline void centre_gradient(const Epoch* epoch, Py_ssize_t c) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef const double* centre = epoch.centre + c * layout.output_step
    cdef double* gradient = epoch.gradient + c * layout.output_step
    cdef double slope = epoch.gradient[intercept_at(layout, c)]
    cdef Py_ssize_t j, step = layout.column_step
    for j in range(padded(layout.d) if step == 1 else layout.d):
        gradient[j * step] -= slope * centre[j * step]


cdef inline void sum_batch(Epoch* epoch, Py_ssize_t size, double* intercepts) noexcept nogil:
    cdef const Layout* layout = &epoch.layout
    cdef Tile* tile = &epoch.tile
    cdef double* weights = epoch.descent.weights
    cdef Py_ssize_t c, count, stop = epoch.start + size
    memset(epoch.gradient, 0, layout.size * sizeof(double))
    if epoch.centre != NULL:
        for c in range(layout.k):
            intercepts[c] = weights[intercept_at(layout, c)]
            weights[intercept_at(layout, c)] -= centre_score(epoch, c)
    while epoch.start < stop:
        count = min(epoch.tile_rows, stop - epoch.start)
        load_tile(tile, epoch.order, epoch.start, count)
        score_tile(tile, layout, weights, tile.z)
        apply_loss(epoch.loss, tile, SLOPES)
        spread_tile(tile, layout, tile.z, epoch.gradient)
        epoch.start += count
    if epoch.centre != NULL:
        for c in range(layout.k):
            weights[intercept_at(layout, c)] = intercepts[c]
            centre_gradient(epoch, c)


cdef void batch_steps(Epoch* epoch, double* intercepts) noexcept nogil:
    cdef Py_ssize_t step, size, plain_size = epoch.layout.k * (epoch.layout.d + 1)
    for step in range(epoch.steps):
        size = next_batch(epoch)
        sum_batch(epoch, size, intercepts)
        take_step(
            &epoch.descent, epoch.gradient, epoch.weight_scale / size,
            epoch.rates[step * epoch.rate_step],
        )
        if epoch.record != NULL:
            convert(&epoch.layout, epoch.descent.weights, epoch.record + step * plain_size, False)


cdef struct RowStep:
    vec* weights
    vec* total
    const vec* metric
    const vec* centre
    vec decay, push
    vec score, overlap  # of the following row: with the decayed weights, and with this step


cdef inline void step_vector(
    RowStep* step, const real* row, const real* following, Py_ssize_t v, bint scaled, bint averaged
) noexcept nogil:
    cdef vec along = load(row + v * LANES), x = load(following + v * LANES), kept = splat(1)
    if scaled:
        along, x = step.metric[v] * (along - step.centre[v]), x - step.centre[v]
    kept -= step.decay * step.metric[v] if scaled else step.decay
    # With a metric, the order that shortens the wait for the weights; without, the fewest products.
    step.score += (x * kept) * step.weights[v] if scaled else x * (kept * step.weights[v])
    step.overlap += x * along
    kept = kept * step.weights[v] - step.push * along
    step.weights[v] = kept
    if averaged:
        step.total[v] += kept


cdef inline void step_through_tile(
    Epoch* epoch, const real** lines, const double* rates, int kind, bint scaled, bint averaged
) noexcept nogil:
    """Single dense rows and one output.

    Each step waits on the one before, so the loop that writes the weights also scores the next
    row, and does so from the old weights, correcting for the step afterwards. That halves the
    chain of dependent instructions.
    """
    cdef const Tile* tile = &epoch.tile
    cdef const Descent* descent = &epoch.descent
    cdef Loss loss = epoch.loss
    cdef Fetch how = tile.fetch
    cdef RowStep step
    step.weights, step.total = <vec*>descent.weights, <vec*>descent.total
    step.metric, step.centre = <const vec*>descent.metric, <const vec*>epoch.centre
    cdef Py_ssize_t i, v, count = tile.count, last = padded(epoch.layout.d) // LANES - 1
    cdef Py_ssize_t place = epoch.layout.intercepts, rate_step = epoch.rate_step
    cdef double intercept = descent.weights[place], free = descent.metric[place], intercepts = 0
    cdef double l2 = descent.l2, weight_scale = epoch.weight_scale, rate, z, push
    cdef const real* row
    cdef const real* following
    cdef const real* ahead
    step.score = splat(0)
    for v in range(last + 1):
        step.score += (load(lines[0] + v * LANES) - step.centre[v]) * step.weights[v]
    z = total_of(step.score) + intercept
    for i in range(count):
        rate = rates[i * rate_step]
        push = weighted(
            rate * weight_scale * tile.weight[i], scalar_terms(kind, loss, z, tile.y[i]).slope
        )
        row, following, ahead = lines[i], lines[min(i + 1, count - 1)], <const real*>tile.ahead[i]
        step.decay, step.push = splat(rate * l2), splat(push)
        step.score = step.overlap = splat(-0.0)  # adding this is free, unlike adding 0
        if how == NO_FETCH:
            for v in range(last):
                step_vector(&step, row, following, v, scaled, averaged)
        else:
            for v in range(last):
                fetch(ahead + v * LANES, how)
                step_vector(&step, row, following, v, scaled, averaged)
            fetch(ahead + last * LANES, how)
            fetch(ahead + (last + 1) * LANES - 1, how)  # the read runs past the row's end
        step_vector(&step, row, following, last, True, averaged)  # the metric masks the padding
        z = (total_of(step.score) + intercept) - push * (total_of(step.overlap) + free)
        intercept -= push * free
        intercepts += intercept
    descent.weights[place] = intercept
    if averaged:
        descent.total[place] += intercepts


cdef inline void typed_row_steps(
    Epoch* epoch, const real** lines, const double* rates, bint scaled
) noexcept nogil:
    cdef bint averaged = epoch.descent.total != NULL
    if epoch.loss.kind != SQUARED:
        step_through_tile(epoch, lines, rates, epoch.loss.kind, True, averaged)
    elif averaged:
        step_through_tile(epoch, lines, rates, SQUARED, True, True)
    elif scaled:
        step_through_tile(epoch, lines, rates, SQUARED, True, False)
    else:
        step_through_tile(epoch, lines, rates, SQUARED, False, False)


cdef void row_steps(Epoch* epoch) noexcept nogil:
    cdef Py_ssize_t j, count, step = 0
    cdef const double* rates
    cdef bint scaled = False
    for j in range(epoch.layout.d):
        scaled |= epoch.descent.metric[j] != 1 or epoch.centre[j] != 0
    while step < epoch.steps:
        next_batch(epoch)
        count = min(epoch.tile_rows, epoch.steps - step, epoch.order.count - epoch.start)
        load_tile(&epoch.tile, epoch.order, epoch.start, count)
        rates = epoch.rates + step * epoch.rate_step
        if epoch.tile.single:
            typed_row_steps(epoch, <const float**>epoch.tile.lines, rates, scaled)
        else:
            typed_row_steps(epoch, <const double**>epoch.tile.lines, rates, scaled)
        epoch.start += count
        step += count
