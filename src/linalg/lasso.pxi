# Proximal Newton's subproblem: the minimum of a quadratic model plus an L1 penalty.
#
# Coordinate descent brings coefficients in and out. Newton steps on those that are in take care
# of the correlations that would slow it down.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, model/l1, linalg/cholesky.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt

cdef enum:
    MOST_ROUNDS = 100  # a safeguard: the rounds end once the zeros are optimal
    SWEEPS = 10  # of coordinate descent in a round, at most
    COEFFICIENTS_PER_SWEEP = 10  # one more sweep for so many, as Newton steps grow dearer
    STABLE_SWEEPS = 3  # without a change of sign, after which a Newton step does better

# The rest allow for rounding. The twin of a column in use sits on its L1 threshold: a gradient
# must pass that by the first margin to let it in, and by the wider one to ask for another round.
cdef double ENTRY_MARGIN = 1e-10
cdef double OPTIMALITY_MARGIN = 1e-9
cdef double CENTRING_ERROR = 1e-14  # of a curvature: centring cancels digits, and must not leave 0
cdef double TWIN_RIDGE = 1e-13  # on the unit diagonal: twin columns would leave the matrix singular
cdef double FIRST_RIDGE = 1e-15  # tried for a factorisation: a few units in the last place
cdef double RIDGE_GROWTH = 100  # after each failure, so that there are few of them

# Fractions of a Newton step that are tried in turn. The longer, the more coefficients it zeroes.
cdef double[3] TRIAL_LENGTHS = [1.0, 0.25, 0.05]

cdef struct Lasso:
    # Scaled so that the matrix has a unit diagonal. `gradient` is the quadratic's own, at x.
    Py_ssize_t size
    double* matrix
    double* l1
    double* x
    double* gradient
    # Scratch for the Newton steps, each with an entry for every coefficient in use.
    Py_ssize_t* support
    double* factor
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


cdef void factor_support(Lasso* lasso, Py_ssize_t count) noexcept nogil:
    """With the least ridge that lets the factorisation through."""
    cdef Py_ssize_t a, b
    cdef const double* row
    cdef double ridge = FIRST_RIDGE
    while True:
        for a in range(count):
            row = lasso.matrix + lasso.support[a] * lasso.size
            for b in range(a + 1):
                lasso.factor[a * count + b] = row[lasso.support[b]]
            lasso.factor[a * count + a] *= 1 + ridge
        if cholesky(lasso.factor, count) or ridge >= 1:
            return
        ridge *= RIDGE_GROWTH


cdef inline double zero_crossing(const Lasso* lasso, Py_ssize_t a) noexcept nogil:
    """The fraction of the Newton step at which a penalised coefficient crosses zero, if it does."""
    cdef Py_ssize_t j = lasso.support[a]
    cdef bint crosses = (lasso.x[j] + lasso.step[a]) * lasso.x[j] < 0 and lasso.l1[j] > 0
    return -lasso.x[j] / lasso.step[a] if crosses else INFINITY


cdef void clip_step(Lasso* lasso, Py_ssize_t count, double length) noexcept nogil:
    """That fraction of the Newton step, with each coefficient stopped at zero."""
    cdef Py_ssize_t a
    for a in range(count):
        if zero_crossing(lasso, a) <= length:
            lasso.clipped[a] = -lasso.x[lasso.support[a]]
        else:
            lasso.clipped[a] = length * lasso.step[a]


cdef double change_in_cost(const Lasso* lasso, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef const double* row
    cdef double curved
    cdef double change = 0
    for a in range(count):
        row = lasso.matrix + lasso.support[a] * lasso.size
        curved = 0.5 * row[lasso.support[a]] * lasso.clipped[a]
        for b in range(a):
            curved += row[lasso.support[b]] * lasso.clipped[b]
        change += lasso.clipped[a] * (lasso.support_gradient[a] + curved)
    return change


cdef bint newton_step(Lasso* lasso) noexcept nogil:
    """False if it stopped short, having set at least one coefficient to zero."""
    cdef Py_ssize_t a, j
    cdef Py_ssize_t count = 0
    for j in range(lasso.size):
        if lasso.x[j] != 0 or lasso.l1[j] == 0:
            lasso.support[count] = j
            lasso.support_gradient[count] = lasso.gradient[j] + lasso.l1[j] * sign_of(lasso.x[j])
            lasso.step[count] = -lasso.support_gradient[count]
            count += 1
    factor_support(lasso, count)
    cholesky_solve(lasso.factor, count, lasso.step)

    cdef double first_crossing = INFINITY
    for a in range(count):
        first_crossing = min(first_crossing, zero_crossing(lasso, a))
    # Zero as many as still lowers the cost; going only to the first crossing always does.
    for a in range(3):
        if TRIAL_LENGTHS[a] > first_crossing:
            clip_step(lasso, count, TRIAL_LENGTHS[a])
            if change_in_cost(lasso, count) < 0:
                break
    else:
        clip_step(lasso, count, min(first_crossing, 1.0))
    for a in range(count):
        j = lasso.support[a]
        lasso.x[j] += lasso.clipped[a]
        add_scaled(lasso.gradient, lasso.clipped[a], lasso.matrix + j * lasso.size, lasso.size)
    return first_crossing == INFINITY


cdef bint zeros_are_optimal(const Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(lasso.size):
        if lasso.x[j] == 0 and fabs(lasso.gradient[j]) > lasso.l1[j] * (1 + OPTIMALITY_MARGIN):
            return False
    return True


cdef int solve_lasso(Lasso* lasso, Arena arena) except -1:
    cdef bint is_whole_step
    lasso.support = <Py_ssize_t*>arena.take(lasso.size * sizeof(Py_ssize_t))
    lasso.factor = arena.doubles(lasso.size * lasso.size)
    lasso.support_gradient = arena.doubles(lasso.size)
    lasso.step = arena.doubles(lasso.size)
    lasso.clipped = arena.doubles(lasso.size)
    for _ in range(MOST_ROUNDS):
        with nogil:
            coordinate_descent(lasso)
        is_whole_step = False
        while not is_whole_step:
            PyErr_CheckSignals()
            with nogil:
                is_whole_step = newton_step(lasso)
        if zeros_are_optimal(lasso):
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
