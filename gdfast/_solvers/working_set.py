"""L1 on many columns, by working sets: descend on those likely to be in use, then check the rest.

An epoch is one read of all the columns, and the descent on a copy of a few that follows it.
"""

import math
from itertools import islice

import numpy as np

from gdfast._problem.problem import Problem
from gdfast._problem.transform import ColumnSubset, centred, uncentred
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence
from gdfast._solvers.interior_point import solver as interior_point
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.precondition.cost_model import WIDEST_MATRIX
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array

FEWEST_COLUMNS = 256  # below this, a matrix over them all is quicker
FIRST_SIZE = 64  # a smaller set would be no quicker to solve
MOST_ROUNDS = 60  # the set can double in each
MOST_PASSES = 500  # in a round: one that needs more is no easier than the whole problem
ROUGH = Convergence(1e-4)  # while the columns are still changing
CROWDED = 0.6  # of the rows: with so many columns in use, each that comes in pushes others out
FAR = 3  # times l1: a gradient that far past it shows that many columns have yet to change
START = Convergence(1e-6)  # for the interior point method, whose support the rounds then mend


def pays(problem: Problem) -> bool:
    """At most as many columns as rows end up in use. Those may fit a matrix where all do not."""
    is_wide = problem.d >= max(FEWEST_COLUMNS, 2 * problem.source.n) or problem.d >= WIDEST_MATRIX
    return is_wide and not problem.penalty.is_smooth and problem.source.work.has_cheap_subsets


def solve(newton: NewtonSolver, theta: Array, convergence: Convergence) -> Solver:
    """Hands over to a descent on all the columns if too many are in use."""
    problem = newton.problem
    n = problem.source.n
    most_columns = min(problem.d / 2, 4 * problem.source.work.sample_entries / n)
    tight = Convergence(min(convergence.tol, DEFAULT_TOL))  # or too many columns stay in doubt
    chosen = np.zeros(problem.d, bool)
    termination = None  # of the last round, if it was a tight one
    last_used = -1
    may_jump = interior_point.is_possible(newton)
    for _ in range(MOST_ROUNDS):
        value, gradient = problem.value_and_gradient(theta)
        if not (math.isfinite(value) and math.isfinite(gradient.sum())):
            break
        slopes = newton.data.columns.centred_gradient(gradient)
        slack = _slack(newton, slopes)
        # What is left of the excess could still move a column's gradient by this much.
        curvature = problem.loss.curvature(problem.source.targets, value)
        wanted = (slack < 2 * math.sqrt(2 * DEFAULT_TOL * abs(value) * curvature)) & ~chosen
        missing = int(((slack < 0) & ~chosen).sum())
        if (
            termination
            and not missing
            and (not wanted.any() or _is_proved(problem, theta, value, slopes))
        ):
            yield Epoch(theta, value, termination, Details(termination.gap))
            return
        yield Epoch(theta, value, details=Details(events=("working set",)))
        in_use = np.asarray(theta[:, :-1].any(axis=0))
        used = int(in_use.sum())
        is_far = problem.penalty.slack(slopes).min() < -FAR * problem.penalty.l1
        if may_jump and used > CROWDED * n and is_far:
            may_jump = False
            theta = (yield from interior_point.descend(newton, theta, START, START)).params
            last_used = problem.d  # so that the next round is a tight one
            termination = None
            continue
        if termination and (not missing or np.count_nonzero(wanted) <= used):
            chosen |= wanted
        else:  # room for those that want in, and a fifth more, but at most double
            size = max(used + min(used, used // 5 + 2 * missing), FIRST_SIZE)
            chosen = _choose(in_use, slack, max(min(size, int(most_columns)), used + used // 8))
        if np.count_nonzero(chosen) > most_columns:
            break
        is_settling = 10 * missing <= used or used <= last_used
        last_used = used
        last = _minimum_within(newton, chosen.nonzero()[0], theta, tight if is_settling else ROUGH)
        if not (last.termination and last.termination.converged):
            break
        theta = last.params
        termination = last.termination if is_settling else None
    yield from newton.solve(newton.method(problem), theta, convergence, is_cold=False)


def _slack(newton: NewtonSolver, slopes: Array) -> Array:
    """How far each column is from coming into use, in units of its standard deviation."""
    columns = newton.data.columns
    slack = newton.problem.penalty.slack(slopes)
    return np.where(columns.free[:-1], slack / np.sqrt(columns.variance[:-1]), np.inf)


def _is_proved(problem: Problem, theta: Array, value: float, slopes: Array) -> bool:
    """By the duality gap over all the columns. The last round has settled the intercepts."""
    gap = problem.penalty.gap(theta, slopes, value - problem.reduction.least_value)
    return Convergence(DEFAULT_TOL).judge(gap, problem.scale(theta, value), 0.0) is not None


def _choose(in_use: Array, slack: Array, size: int) -> Array:
    """The columns with the least slack are often much alike, so half the room goes to others."""
    priority = np.where(in_use, -np.inf, slack)
    pulled = np.flatnonzero((slack < 0) & ~in_use)
    room = size - np.count_nonzero(in_use)
    if len(pulled) > room > 1:
        priority[pulled[:: 2 * len(pulled) // room + 1]] = np.finfo(float).min
    chosen = np.zeros(len(slack), bool)
    chosen[priority.argsort()[:size]] = True
    return chosen


def _minimum_within(
    newton: NewtonSolver, columns: Array, theta: Array, convergence: Convergence
) -> Epoch:
    whole = newton.raw_problem
    subset = ColumnSubset(whole, columns, whole.source.whole().take_columns(columns))
    inner = NewtonSolver(subset.problem)
    start = centred(subset.narrowed(uncentred(theta, newton.data.origin)), inner.data.origin)
    epochs = inner.solve(inner.method(inner.problem), start, convergence, is_cold=False)
    *_, last = islice(epochs, MOST_PASSES)
    found = subset.widened(uncentred(last.params, inner.data.origin))
    return last._replace(params=centred(found, newton.data.origin))
