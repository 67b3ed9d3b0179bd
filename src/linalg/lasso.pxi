# Proximal Newton's subproblem: the minimum of a quadratic model plus an L1 penalty.
#
# Newton steps on the coefficients in use take care of their correlations. Coordinate descent
# brings in many at once. Where the columns are much alike it brings in far too many, so they come
# in one at a time, as in the active set method of Osborne, Presnell and Turlach.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, model/l1, linalg/support.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt

cdef enum:
    ROUNDS_PER_COEFFICIENT = 50  # a safeguard: the rounds end once the zeros are optimal
    MOST_DESCENTS = 4  # rounds of coordinate descent
    FEWEST_FOR_DESCENT = 8  # zeros that want in
    MOST_REMOVALS = 16  # from the factor at once: more take longer than a new one
    SWEEPS = 10  # of coordinate descent in a round, at most
    COEFFICIENTS_PER_SWEEP = 10  # one more sweep for so many, as Newton steps grow dearer
    STABLE_SWEEPS = 3  # without a change of sign, after which a Newton step does better

# The rest allow for rounding. The twin of a column in use sits on its L1 threshold: a gradient
# must pass that by the first margin to let it in, and by the wider one to ask for another round.
cdef double ENTRY_MARGIN = 1e-10
cdef double OPTIMALITY_MARGIN = 1e-9
cdef double CENTRING_ERROR = 1e-14  # of a curvature: centring cancels digits, and must not leave 0
cdef double TWIN_RIDGE = 1e-13  # on the unit diagonal: twin columns would leave the matrix singular
cdef double ALIKE = 0.95  # a correlation

# Fractions of a Newton step that are tried in turn. The longer, the more coefficients it zeroes.
cdef double[3] TRIAL_LENGTHS = [1.0, 0.25, 0.05]

cdef struct Lasso:
    # Scaled so that the matrix has a unit diagonal. `gradient` is the quadratic's own, at x.
    Py_ssize_t size
    double* matrix
    double* l1
    double* x
    double* gradient
    Support support
    # Scratch for the Newton steps, each with an entry for every coefficient in use.
    double* signs
    double* support_gradient
    double* step
    double* clipped


cdef void coordinate_descent(Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t j
    cdef Py_ssize_t d = lasso.size
    cdef Py_ssize_t sweeps = SWEEPS + lasso.size // COEFFICIENTS_PER_SWEEP
    cdef double* x = lasso.x
    cdef double moved, curvature
    cdef int stable = 0
    while sweeps > 0 and stable < STABLE_SWEEPS:
        sweeps -= 1
        stable += 1
        for j in range(d):
            if x[j] == 0 and fabs(lasso.gradient[j]) <= lasso.l1[j] * (1 + ENTRY_MARGIN):
                continue
            curvature = lasso.matrix[j * d + j]
            moved = soft_threshold(x[j] - lasso.gradient[j] / curvature, lasso.l1[j] / curvature)
            if moved != x[j]:
                stable = stable if moved * x[j] > 0 else 0
                add_scaled(lasso.gradient, moved - x[j], lasso.matrix + j * d, d)
                x[j] = moved


cdef void factor_afresh(Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t j
    lasso.support.count = 0
    for j in range(lasso.size):
        if lasso.x[j] != 0 or lasso.l1[j] == 0:
            lasso.support.members[lasso.support.count] = j
            lasso.support.count += 1
    factor_support(&lasso.support)


cdef void remove_zeros(Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t a, j
    cdef Py_ssize_t removed = 0
    for a in range(lasso.support.count - 1, -1, -1):
        j = lasso.support.members[a]
        if lasso.x[j] == 0 and lasso.l1[j] > 0:
            removed += 1
            if removed > MOST_REMOVALS:
                factor_afresh(lasso)
                return
            remove_member(&lasso.support, a)


cdef inline double zero_crossing(const Lasso* lasso, Py_ssize_t a) noexcept nogil:
    """The fraction of the Newton step at which a penalised coefficient crosses zero, if it does."""
    cdef Py_ssize_t j = lasso.support.members[a]
    cdef bint crosses = (lasso.x[j] + lasso.step[a]) * lasso.signs[a] < 0 and lasso.l1[j] > 0
    return -lasso.x[j] / lasso.step[a] if crosses else INFINITY


cdef void clip_step(Lasso* lasso, Py_ssize_t count, double length) noexcept nogil:
    """That fraction of the Newton step, with each coefficient stopped at zero."""
    cdef Py_ssize_t a
    for a in range(count):
        if zero_crossing(lasso, a) <= length:
            lasso.clipped[a] = -lasso.x[lasso.support.members[a]]
        else:
            lasso.clipped[a] = length * lasso.step[a]


cdef double change_in_cost(const Lasso* lasso, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef const double* row
    cdef double curved
    cdef double change = 0
    for a in range(count):
        row = lasso.matrix + lasso.support.members[a] * lasso.size
        curved = 0.5 * row[lasso.support.members[a]] * lasso.clipped[a]
        for b in range(a):
            curved += row[lasso.support.members[b]] * lasso.clipped[b]
        change += lasso.clipped[a] * (lasso.support_gradient[a] + curved)
    return change


cdef double newton_step(Lasso* lasso, bint is_bold) noexcept nogil:
    """The fraction that it took. Under 1, it has set a coefficient to zero; `is_bold`, many."""
    cdef Py_ssize_t a, j
    cdef Py_ssize_t count = lasso.support.count
    for a in range(count):
        j = lasso.support.members[a]
        lasso.signs[a] = sign_of(lasso.x[j] if lasso.x[j] != 0 else -lasso.gradient[j])
        lasso.support_gradient[a] = lasso.gradient[j] + lasso.l1[j] * lasso.signs[a]
        lasso.step[a] = -lasso.support_gradient[a]
    solve_on_support(&lasso.support, lasso.step)

    cdef double length = 1
    for a in range(count):
        length = min(length, zero_crossing(lasso, a))
    # Zero as many as still lowers the cost; going only to the first crossing always does.
    for a in range(3 if is_bold else 0):
        if TRIAL_LENGTHS[a] > length:
            clip_step(lasso, count, TRIAL_LENGTHS[a])
            if change_in_cost(lasso, count) < 0:
                break
    else:
        clip_step(lasso, count, length)
    for a in range(count):
        j = lasso.support.members[a]
        lasso.x[j] += lasso.clipped[a]
        add_scaled(lasso.gradient, lasso.clipped[a], lasso.matrix + j * lasso.size, lasso.size)
    remove_zeros(lasso)
    return length


cdef inline double pull_on(const Lasso* lasso, Py_ssize_t j) noexcept nogil:
    """How far a zero's gradient is past its threshold, or else 0."""
    cdef double pull = fabs(lasso.gradient[j]) - lasso.l1[j] * (1 + OPTIMALITY_MARGIN)
    return pull if (lasso.x[j] == 0) & (lasso.l1[j] > 0) & (pull > 0) else 0.0


cdef Py_ssize_t most_pulled(const Lasso* lasso) noexcept nogil:
    """Or -1, if the zeros are optimal."""
    cdef Py_ssize_t j
    cdef Py_ssize_t best = -1
    cdef double most = 0
    for j in range(lasso.size):
        if pull_on(lasso, j) > most:
            most = pull_on(lasso, j)
            best = j
    return best


cdef bint suits_descent(const Lasso* lasso, Py_ssize_t first) noexcept nogil:
    """Many zeros want in, and none of them is much like the first."""
    cdef Py_ssize_t j
    cdef Py_ssize_t others = 0
    for j in range(lasso.size):
        if j != first and pull_on(lasso, j) > 0:
            if fabs(lasso.matrix[first * lasso.size + j]) > ALIKE:
                return False
            others += 1
    return others >= FEWEST_FOR_DESCENT


cdef int settle_support(Lasso* lasso, bint is_bold) except -1:
    """Newton steps, until one is whole."""
    cdef double length = 0
    while length < 1:
        PyErr_CheckSignals()
        with nogil:
            length = newton_step(lasso, is_bold)
    return 0


cdef int solve_lasso(Lasso* lasso, Arena arena) except -1:
    cdef Py_ssize_t entering
    cdef int descents = 0
    prepare_support(&lasso.support, arena, lasso.matrix, lasso.size)
    lasso.signs = arena.doubles(lasso.size)
    lasso.support_gradient = arena.doubles(lasso.size)
    lasso.step = arena.doubles(lasso.size)
    lasso.clipped = arena.doubles(lasso.size)
    with nogil:
        factor_afresh(lasso)
    settle_support(lasso, True)
    for _ in range(ROUNDS_PER_COEFFICIENT * lasso.size):
        entering = most_pulled(lasso)
        if entering < 0:
            break
        if descents < MOST_DESCENTS and suits_descent(lasso, entering):
            descents += 1
            with nogil:
                coordinate_descent(lasso)
                factor_afresh(lasso)
            settle_support(lasso, True)
            continue
        add_member(&lasso.support, entering)
        settle_support(lasso, False)
        if lasso.x[entering] == 0:  # only rounding turns it back
            break
    return 0


cdef minimise_l1_model(
    const double[:, ::1] hessian, const double[::1] gradient, double[::1] theta,
    const double[::1] l1, const Py_ssize_t[::1] free, const double[::1] least_curvature,
):
    """Add to theta the s that minimises gradient . s + s' hessian s / 2 + l1 . |theta + s|.

    Only the entries listed in `free` move. The last entry of theta is an intercept: if it is
    free it is eliminated first, which is to centre the columns.
    """
    cdef Py_ssize_t a, b, j
    cdef Py_ssize_t last = theta.shape[0] - 1
    cdef Py_ssize_t size = free.shape[0]
    require(hessian.shape[0] == hessian.shape[1] == gradient.shape[0] == last + 1, "wrong shape")
    require(l1.shape[0] == least_curvature.shape[0] == last + 1, "wrong shape")
    for a in range(size):
        require(0 <= free[a] <= last, "no such parameter")
    cdef double intercept_curvature = INFINITY
    if size and free[size - 1] == last:
        intercept_curvature = hessian[last, last] + least_curvature[last]
        size -= 1

    cdef Arena arena = Arena()
    cdef Lasso lasso
    cdef double* mean = arena.doubles(size)
    cdef double* scale = arena.doubles(size)
    cdef double variance
    lasso.size = size
    lasso.matrix = arena.doubles(size * size)
    lasso.l1 = arena.doubles(size)
    lasso.x = arena.doubles(size)
    lasso.gradient = arena.doubles(size)
    for a in range(size):
        j = free[a]
        mean[a] = hessian[last, j] / intercept_curvature
        variance = max(hessian[j, j] - mean[a] * hessian[last, j], 0.0)
        scale[a] = 1 / sqrt(variance + CENTRING_ERROR * hessian[j, j] + least_curvature[j])
        lasso.l1[a] = l1[j] * scale[a]
        lasso.x[a] = theta[j] / scale[a]
        lasso.gradient[a] = (gradient[j] - mean[a] * gradient[last]) * scale[a]
    for a in range(size):
        j = free[a]
        for b in range(size):
            variance = hessian[j, free[b]] - hessian[last, j] * mean[b]
            lasso.matrix[a * size + b] = variance * scale[a] * scale[b]
        lasso.matrix[a * size + a] = 1 + TWIN_RIDGE

    solve_lasso(&lasso, arena)
    theta[last] -= gradient[last] / intercept_curvature
    for a in range(size):
        theta[last] -= mean[a] * (lasso.x[a] * scale[a] - theta[free[a]])
        theta[free[a]] = lasso.x[a] * scale[a]
