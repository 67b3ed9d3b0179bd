# One row's dual variable, which is a slope of its loss, and Newton's method on a block of them.
#
# The row's loss is at least offset + slope * (z - reference) at every score z. `reach` is how far
# a unit of slope moves the row's own score, so its best slope is that at the loss's proximal point.
#
# Needs: runtime/vector, runtime/arena, model/losses, model/tile_losses, linalg/cholesky.

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

cdef enum:
    MOST_PROXIMAL_STEPS = 60  # of Newton's method or bisection
    MOST_BLOCK_STEPS = 8  # each holds more rows at an end of their range
    MOST_BACKTRACKS = 25  # by a third each: a step along a flat direction is 1 / BLOCK_RIDGE long

cdef double PROXIMAL_TOL = 1e-3  # of a score, and of its error at the start
cdef double BLOCK_RIDGE = 1e-9  # of a row's reach: rows may be twins

cdef struct DualPoint:
    double slope, offset
    double score  # at which the line touches the loss
    double give  # the slope's derivative by the score that the other rows make

cdef struct DualRow:
    Loss loss
    double y, weight, reach, reference


cdef inline DualPoint proximal_point(const DualRow* row, double z, double score) noexcept nogil:
    """Solve score + reach * slope = z, starting at the given score."""
    cdef Loss envelope = row.loss
    cdef double reach = row.reach
    cdef double give, low, high, excess, enough
    cdef Terms terms, touched
    if row.loss.high > row.loss.low:  # piecewise
        envelope.width += reach
        terms = row_terms(envelope.kind, envelope, z, row.y)
        give = terms.curvature
        score = z - reach * terms.slope
        if terms.slope == 0 and give == 0:  # most rows, for a hinge loss
            return DualPoint(slope=0, offset=0, score=z, give=0)
        # Less what the score's rounding could add, which at a kink is of the first order.
        touched = row_terms(envelope.kind, row.loss, score, row.y)
        excess = 2 * DBL_EPSILON * (fabs(z - score) + fabs(score - row.reference))
        terms.value = touched.value - fabs(touched.slope - terms.slope) * excess
    else:
        terms = row_terms(row.loss.kind, row.loss, score, row.y)
        excess = score + reach * terms.slope - z
        low = min(score, score - excess)
        high = max(score, score - excess)
        enough = PROXIMAL_TOL * min(fabs(excess), 1.0) + 16 * DBL_EPSILON * fabs(z)
        for _ in range(MOST_PROXIMAL_STEPS):
            if fabs(excess) <= enough:
                break
            score -= excess / (1 + reach * terms.curvature)
            score = score if low <= score <= high else (low + high) / 2
            terms = row_terms(row.loss.kind, row.loss, score, row.y)
            excess = score + reach * terms.slope - z
            low = score if excess < 0 else low
            high = high if excess < 0 else score
        give = terms.curvature / (1 + reach * terms.curvature)
    return DualPoint(
        slope=terms.slope, offset=terms.value - terms.slope * (score - row.reference), score=score,
        give=give,
    )


cdef struct DualBlock:
    Py_ssize_t size
    const DualRow* rows
    const double* products  # how far each row's weighted slope moves each row's score
    double* scores
    DualPoint* points
    # Scratch.
    DualPoint* trial
    double* factor
    double* step
    double* change  # in the weighted slopes
    double* fall  # in the scores


cdef bint solve_block(DualBlock* block) noexcept nogil:
    """Newton's step in the weighted slopes. Rows at an end of their range are held."""
    cdef Py_ssize_t a, b
    cdef Py_ssize_t m = block.size
    cdef const DualRow* row
    cdef double give
    for a in range(m):
        row = block.rows + a
        give = block.points[a].give
        for b in range(a + 1):
            block.factor[a * m + b] = block.products[a * m + b]
        if give > 1e-100:
            block.factor[a * m + a] += (1 / give - (1 - BLOCK_RIDGE) * row.reach) / row.weight
            block.step[a] = block.scores[a] - block.points[a].score
        else:
            block.factor[a * m + a] = 1e100 * row.reach / row.weight
            block.step[a] = 0
    if not cholesky(block.factor, m, m):
        return False
    cholesky_solve(block.factor, m, m, block.step)
    return True


cdef double try_block_step(DualBlock* block, double length) noexcept nogil:
    """The dual's gain from that much of the step, bent to keep each slope within its range."""
    cdef Py_ssize_t a
    cdef Py_ssize_t m = block.size
    cdef const DualRow* row
    cdef DualPoint old
    cdef double z
    cdef double gain = 0
    for a in range(m):
        row = block.rows + a
        old = block.trial[a] = block.points[a]
        if old.give > 1e-100:
            z = old.score + row.reach * old.slope + length * block.step[a] / (row.weight * old.give)
            block.trial[a] = proximal_point(row, z, old.score)
        block.change[a] = row.weight * (block.trial[a].slope - old.slope)
        gain += row.weight * (block.trial[a].offset - old.offset)
    for a in range(m):
        block.fall[a] = dot(block.products + a * m, block.change, m)
        gain += block.change[a] * (block.scores[a] - block.rows[a].reference - block.fall[a] / 2)
    return gain


cdef int ascend_block(DualBlock* block, Arena arena) except -1:
    cdef Py_ssize_t a
    cdef Py_ssize_t m = block.size
    cdef double length = 0
    block.trial = <DualPoint*>arena.take(m * sizeof(DualPoint))
    block.factor = arena.doubles(m * m)
    block.step = arena.doubles(m)
    block.change = arena.doubles(m)
    block.fall = arena.doubles(m)
    with nogil:
        for _ in range(MOST_BLOCK_STEPS):
            if length == 1 or not solve_block(block):
                break
            length = 1
            for a in range(MOST_BACKTRACKS):
                if try_block_step(block, length) > 0:
                    break
                length /= 3
            else:
                break
            for a in range(m):
                block.points[a] = block.trial[a]
                block.scores[a] -= block.fall[a]
    return 0
