# A row's dual variables under softmax, which are its class probabilities less its label.
#
# Each class has a DualPoint, whose score is the log of its probability, and whose offset is its
# part of the entropy. Within two classes, with the rest held, softmax is the logistic loss.
#
# Needs: runtime/vector, runtime/elementary, model/tile_losses, passes/dual_point.

from libc.math cimport INFINITY, fabs

cdef double SAFE_MOVE = 0.5  # in a score: Newton's method is sure to gain from a shorter step

cdef struct Classes:
    Py_ssize_t k, label
    double reach
    double* z  # the scores that the other rows make
    double* logs
    double* chances
    double* step


cdef inline void normalise(Classes* row) noexcept nogil:
    """Make `logs` the logs of `chances`, keeping the digits of one that is near 1."""
    cdef Py_ssize_t c
    cdef Py_ssize_t top = 0
    cdef double rest = 0
    for c in range(row.k):
        top = c if row.logs[c] > row.logs[top] else top
    cdef double highest = row.logs[top]
    for c in range(row.k):
        row.logs[c] -= highest
        row.chances[c] = exp_of(row.logs[c])
    for c in range(row.k):
        rest += row.chances[c] if c != top else 0.0
    cdef double level = log1p_of(rest)
    for c in range(row.k):
        row.logs[c] -= level
        row.chances[c] /= 1 + rest


cdef inline double class_slope(const Classes* row, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t other
    cdef double rest = 0
    if c != row.label:
        return row.chances[c]
    for other in range(row.k):
        rest += row.chances[other] if other != c else 0.0
    return -rest


cdef inline double proximal_cost(const Classes* row, double* shift) noexcept nogil:
    """|logs + shift - z|^2 / 2 + reach * loss, for the best shift."""
    cdef Py_ssize_t c
    cdef double squares = 0
    shift[0] = 0
    for c in range(row.k):
        shift[0] += (row.z[c] - row.logs[c]) / row.k
    for c in range(row.k):
        squares += (row.logs[c] + shift[0] - row.z[c]) * (row.logs[c] + shift[0] - row.z[c])
    return squares / 2 - row.reach * row.logs[row.label]


cdef inline double class_newton_step(Classes* row, double shift) noexcept nogil:
    """By Sherman and Morrison's formula. Returns the largest error in a score."""
    cdef Py_ssize_t c
    cdef double ease, excess
    cdef double largest = 0
    cdef double along = 0
    cdef double total = 0
    for c in range(row.k):
        excess = row.logs[c] + shift + row.reach * class_slope(row, c) - row.z[c]
        largest = max(largest, fabs(excess))
        row.step[c] = excess
        ease = row.chances[c] / (1 + row.reach * row.chances[c])
        along += ease * excess
        total += ease
    for c in range(row.k):
        ease = row.reach * row.chances[c]
        row.step[c] = (row.step[c] + ease * along / total) / (1 + ease)
    return largest


cdef void proximal_classes(Classes* row) noexcept nogil:
    """Solve scores + reach * slopes = z, starting at `logs`."""
    cdef Py_ssize_t c
    cdef double shift, before, length, longest, error
    cdef double enough = -1
    normalise(row)
    cdef double cost = proximal_cost(row, &shift)
    for _ in range(MOST_PROXIMAL_STEPS):
        error = class_newton_step(row, shift)
        if enough < 0:
            enough = PROXIMAL_TOL * min(error, 1.0) + 64 * DBL_EPSILON * (1 + row.reach)
        if not error > enough:
            return
        longest = 0
        for c in range(row.k):
            longest = max(longest, fabs(row.step[c]))
        before = cost
        length = 1
        add_scaled(row.logs, -1, row.step, row.k)
        while True:
            normalise(row)
            cost = proximal_cost(row, &shift)
            if cost < before or not SAFE_MOVE < length * longest < INFINITY:
                break
            length /= 2
            add_scaled(row.logs, length, row.step, row.k)


cdef inline DualPoint class_point(const Classes* row, Py_ssize_t c) noexcept nogil:
    return DualPoint(
        slope=class_slope(row, c), offset=-row.chances[c] * row.logs[c], score=row.logs[c],
        give=row.chances[c],
    )


cdef inline DualPoint pair_point(DualRow* row, DualPoint rarer, DualPoint other) noexcept nogil:
    """Turns the row into a logistic one, whose slope is the rarer class's share of the two."""
    cdef double mass = rarer.give + other.give + 1e-300
    cdef double score = rarer.score - other.score
    row.loss.kind = LOGISTIC
    row.y = 0
    row.weight *= mass
    row.reach *= 2 * mass
    return proximal_point(row, score + row.reach * rarer.give / mass, score)


cdef inline void move_class(DualPoint* point, double mass, double odds) noexcept nogil:
    """Give it its share of a pair's probability, for these log odds."""
    point.score = log_of(mass + 1e-300) - log1p_of(exp_of(-fabs(odds))) + min(odds, 0.0)
    cdef double chance = exp_of(point.score)
    point.slope += chance - point.give
    point.offset = -chance * point.score
    point.give = chance
