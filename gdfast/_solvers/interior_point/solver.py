"""Runs the iterates until their duality gap is within the tolerance. An epoch is one step."""

import math

import numpy as np

from gdfast._core import kernels
from gdfast._problem.transform import uncentred
from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.interior_point.columns import MOST_COLUMNS
from gdfast._solvers.interior_point.iterate import Iterate
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Attempted, Details, Epoch
from gdfast._types import EPSILON, Array

# It is quicker than smoothing up to so many rows for each column, within these bounds.
ROWS_PER_COLUMN = 300
FEW_ROWS = 10_000
MANY_ROWS = 100_000
MOST_STEPS = 100  # it seldom needs half as many
SHORT_STEP = 1e-3  # of Newton's: rounding has spoilt the equations
MOST_SHORT_STEPS = 5
# Of the allowed gap. Zeroing the faded coefficients can cost far more than the complementarity,
# but with so little of that left it is rounding that holds the gap up.
SPENT = 1e-9


def is_possible(newton: NewtonSolver) -> bool:
    problem = newton.problem
    work = problem.source.work
    is_piecewise = problem.loss.has_linear_parts or problem.loss.constant_hessian
    is_plain = is_piecewise and problem.k == 1 and not problem.reduction.constant
    fits = not problem.penalty.is_smooth or min(2 * work.n, work.d) <= MOST_COLUMNS
    return is_plain and fits and work.has_all_rows and not problem.penalty.is_zero


def pays(newton: NewtonSolver) -> bool:
    """Before smoothing has been tried, which on tall tables needs only a sample's matrix."""
    work = newton.problem.source.work
    is_short = work.n <= min(max(ROWS_PER_COLUMN * work.d, FEW_ROWS), MANY_ROWS)
    return is_short and not newton.problem.loss.is_smooth and is_possible(newton)


def may_rescue(newton: NewtonSolver) -> bool:
    """Its steps are dear, but their number does not depend on the kinks or on L1."""
    problem = newton.problem
    has_kinks = problem.loss.has_linear_parts or not problem.penalty.is_smooth
    return has_kinks and is_possible(newton) and not pays(newton)


def descend(
    newton: NewtonSolver, theta: Array, convergence: Convergence, goal: Convergence
) -> Attempted:
    """It aims for `goal`, and settles for `convergence`. Theta is only the point to beat."""
    problem = newton.problem
    value = problem.value(theta)
    if not 0 < value < math.inf:
        return Epoch(theta, value)
    iterate = Iterate(problem, newton.data.columns)
    lower = 0.0
    short_steps = 0
    for _ in range(MOST_STEPS if iterate.mu > 0 else 0):
        length = iterate.advance()
        short_steps += length < SHORT_STEP
        if not iterate.mu > 0 or short_steps > MOST_SHORT_STEPS:
            break
        latest = iterate.parameters()
        if (found := problem.value(latest)) < value:
            theta = latest
            value = found
        allowed = goal.allowed(problem.scale(theta, value), 0.0)
        if iterate.gap_estimate() < max(10 * allowed, convergence.tol * value):
            lower = max(lower, iterate.bound())
            if value - lower <= allowed or iterate.gap_estimate() < SPENT * allowed:
                break
        yield Epoch(theta, value, details=Details(value - lower, length, events=("interior",)))
    termination = _judge(newton, theta, value, lower, convergence)
    return Epoch(theta, value, termination, Details(value - lower, events=("interior",)))


def _judge(
    newton: NewtonSolver, theta: Array, value: float, lower: float, convergence: Convergence
) -> Termination | None:
    """Allows for the rounding of the scores, as the caller would work them out."""
    problem = newton.problem
    sizes = np.sqrt(newton.data.columns.raw_square)
    error = EPSILON * kernels.product_of_sizes(uncentred(theta, newton.data.origin), sizes)
    if problem.loss.classifies:  # rows that are clear of the margin lose nothing by it
        rounding = abs(problem.value(theta * (1 - error)) - value)
    else:
        share = min(problem.source.n**-0.5 + np.count_nonzero(theta) / problem.source.n, 1.0)
        rounding = error * share * problem.loss.derivative_size(problem.source.targets, value)
    return convergence.judge(abs(value - lower) + rounding, problem.scale(theta, value), 0.0)
