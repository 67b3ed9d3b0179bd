# Plain steps on single dense rows with one output.
#
# Each step waits on the one before, so the loop that writes the weights also scores the next row,
# and does so from the old weights, correcting for the step afterwards. That halves the chain of
# dependent instructions.
#
# Needs: runtime/vector, runtime/arena, matrix/prefetch, matrix/tiles, model/losses,
#     model/tile_losses, sgd/step, sgd/epoch.

cdef enum:
    MOST_HELD = 2  # vectors of weights that narrow rows keep in registers

cdef struct RowStep:
    vec* weights
    vec* total
    const vec* metric
    const vec* centre
    vec decay, scaled_slope
    # Of the following row: with the decayed weights, and with this step. One pair of sums would
    # make each vector of a wide row wait for the one before.
    vec score[2]
    vec overlap[2]


cdef inline void step_vector(
    RowStep* step, const real* row, const real* following, Py_ssize_t v, int pair, bint scaled,
    bint averaged
) noexcept nogil:
    cdef vec along = load(row + v * LANES)
    cdef vec x = load(following + v * LANES)
    cdef vec kept = splat(1)
    if scaled:
        along = step.metric[v] * (along - step.centre[v])
        x = x - step.centre[v]
    kept -= step.decay * step.metric[v] if scaled else step.decay
    # With a metric, the order that shortens the wait for the weights; without, the fewest products.
    step.score[pair] += (x * kept) * step.weights[v] if scaled else x * (kept * step.weights[v])
    step.overlap[pair] += x * along
    kept = kept * step.weights[v] - step.scaled_slope * along
    step.weights[v] = kept
    if averaged:
        step.total[v] += kept


cdef inline void step_row(
    RowStep* step, const real* row, const real* following, const real* ahead, Fetch how,
    Py_ssize_t last, bint scaled, bint averaged
) noexcept nogil:
    cdef Py_ssize_t v = 0
    step.score[0] = step.score[1] = splat(-0.0)  # adding this is free, unlike adding 0
    step.overlap[0] = step.overlap[1] = splat(-0.0)
    while v + 2 <= last:
        fetch(ahead + v * LANES, how)
        if LANES * sizeof(real) >= CACHE_LINE:
            fetch(ahead + (v + 1) * LANES, how)
        step_vector(step, row, following, v, 0, scaled, averaged)
        step_vector(step, row, following, v + 1, 1, scaled, averaged)
        v += 2
    if v < last:
        fetch(ahead + v * LANES, how)
        step_vector(step, row, following, v, 0, scaled, averaged)
    fetch(ahead + last * LANES, how)
    fetch(ahead + (last + 1) * LANES - 1, how)  # the read runs past the row's end
    step_vector(step, row, following, last, 1, True, averaged)  # the metric masks the padding


cdef inline void step_through_tile(
    Epoch* epoch, const real** lines, int kind, bint scaled, bint averaged, int held
) noexcept nogil:
    """`held` is the number of vectors in a row, or 0 where there are more than MOST_HELD."""
    cdef const Tile* tile = &epoch.tile
    cdef const SGDView* sgd = &epoch.sgd
    cdef Loss loss = epoch.loss
    cdef Fetch how = tile.fetch
    cdef RowStep step
    cdef vec weights[MOST_HELD]
    cdef Py_ssize_t i, v
    cdef Py_ssize_t count = tile.count
    cdef Py_ssize_t place = epoch.layout.intercepts
    cdef Py_ssize_t last = (held or place // LANES) - 1
    cdef Py_ssize_t rate_step = epoch.rate_step
    step.weights = &weights[0] if held else <vec*>sgd.weights
    step.total = <vec*>sgd.total
    step.metric = <const vec*>sgd.metric
    step.centre = <const vec*>epoch.centre
    cdef double intercept = sgd.weights[place]
    cdef double free = sgd.metric[place]
    cdef double intercepts = 0
    cdef double rate, z, slope, scaled_slope
    cdef double l2 = sgd.l2
    cdef double weight_scale = epoch.weight_scale
    cdef const double* rates = epoch.rates
    cdef const real* following
    cdef vec score = splat(0)
    for v in range(held):
        weights[v] = (<vec*>sgd.weights)[v]
    for v in range(last + 1):
        score += (load(lines[0] + v * LANES) - step.centre[v]) * step.weights[v]
    z = total_of(score) + intercept
    for i in range(count):
        rate = rates[i * rate_step]
        following = lines[min(i + 1, count - 1)]
        slope = row_terms(kind, loss, z, tile.y[i]).slope
        scaled_slope = weighted(rate * weight_scale * tile.weight[i], slope)
        if kind != SQUARED and epoch.reach != NULL:
            temper(epoch, epoch.start + i, tile.weight[i] * slope, &scaled_slope)
        step.decay = splat(rate * l2)
        step.scaled_slope = splat(scaled_slope)
        if how == NO_FETCH:
            step_row(&step, lines[i], following, following, NO_FETCH, last, scaled, averaged)
        else:
            step_row(
                &step, lines[i], following, <const real*>tile.ahead[i], how, last, scaled, averaged
            )
        z = (total_of(step.score[0] + step.score[1]) + intercept) - scaled_slope * (
            total_of(step.overlap[0] + step.overlap[1]) + free
        )
        intercept -= scaled_slope * free
        intercepts += intercept
    for v in range(held):
        (<vec*>sgd.weights)[v] = weights[v]
    sgd.weights[place] = intercept
    if averaged:
        sgd.total[place] += intercepts


cdef inline void steps_of_width(Epoch* epoch, const real** lines, int held) noexcept nogil:
    cdef bint averaged = epoch.sgd.total != NULL
    if epoch.loss.kind != SQUARED:
        step_through_tile(epoch, lines, epoch.loss.kind, True, averaged, held)
    elif averaged:
        step_through_tile(epoch, lines, SQUARED, True, True, held)
    else:
        step_through_tile(epoch, lines, SQUARED, True, False, held)


cdef void typed_row_steps(Epoch* epoch, const real** lines) noexcept nogil:
    if epoch.layout.d <= LANES:
        steps_of_width(epoch, lines, 1)
    elif epoch.layout.d <= MOST_HELD * LANES:
        steps_of_width(epoch, lines, MOST_HELD)
    elif epoch.scaled or epoch.loss.kind != SQUARED or epoch.sgd.total != NULL:
        steps_of_width(epoch, lines, 0)
    else:
        step_through_tile(epoch, lines, SQUARED, False, False, 0)


cdef int prepare_row_steps(Epoch* epoch, Arena arena) except -1:
    cdef Py_ssize_t j
    if epoch.centre == NULL:
        epoch.centre = arena.zeros(epoch.layout.size)
    for j in range(epoch.layout.d):
        epoch.scaled |= (epoch.sgd.metric[j] != 1) | (epoch.centre[j] != 0)
    return 0


cdef void row_steps(Epoch* epoch) noexcept nogil:
    cdef Py_ssize_t count
    cdef Py_ssize_t left = epoch.steps
    while left:
        next_batch(epoch)
        count = min(epoch.tile_rows, left, epoch.order.count - epoch.start)
        load_tile(&epoch.tile, epoch.order, epoch.start, count)
        if epoch.tile.is_float32:
            typed_row_steps(epoch, <const float**>epoch.tile.lines)
        else:
            typed_row_steps(epoch, <const double**>epoch.tile.lines)
        epoch.start += count
        epoch.rates += count * epoch.rate_step
        left -= count
