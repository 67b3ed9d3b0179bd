"""L1 on many columns: descend on those likely to be in use, then check all the others.

An epoch is one read of all the columns, and the descent on a copy of a few that follows it.
"""

import math
from itertools import islice

import numpy as np

from gdfast._problem.problem import Problem
from gdfast._problem.transform import ColumnSubset, centred, uncentred
from gdfast._solvers.auto import AutoSolver
from gdfast._solvers.driver import CONVERGED, Epoch, Solver
from gdfast._solvers.precondition.cost_model import MOST_SAMPLE_ENTRIES
from gdfast._solvers.quasi_newton.loop import DEFAULT_TOL
from gdfast._types import Array

FEWEST_COLUMNS = 256
FIRST_CHOICE = 64
MOST_ROUNDS, MOST_PASSES = 30, 500
ROUGH_TOL = 1e-4  # while the columns are still changing


def pays(problem: Problem) -> bool:
    """At most as many columns as rows end up in use. Passes over sparse rows are cheap already."""
    source = problem.source
    return (
        problem.penalty.l1 > 0
        and problem.d >= max(FEWEST_COLUMNS, 2 * source.n)
        and source.in_memory
        and not (source.work.storage.skips_zeros or problem.loss.has_linear_parts)
    )


def solve(solver: AutoSolver, init: Array | None, tol: float) -> Solver:
    """As `solver.solve`, to which it hands over if too many columns are in use."""
    problem = solver.problem
    theta, is_fresh = solver.start(init)
    chosen, reached, last_used = np.zeros(problem.d, bool), math.inf, -1
    tight = min(tol, DEFAULT_TOL)  # any looser, and too many of the other columns stay in doubt
    for _ in range(MOST_ROUNDS):
        value, gradient = problem.value_and_gradient(theta)
        if not (math.isfinite(value) and math.isfinite(gradient.sum())):
            break
        room = _room(solver, gradient)
        # What is left of the excess could still move a column's gradient by this much.
        curvature = problem.loss.curvature(problem.source.targets, value)
        doubt = 2 * math.sqrt(2 * DEFAULT_TOL * abs(value) * curvature)
        wanted = (room < doubt) & ~chosen
        if reached <= tight and not wanted.any():
            yield Epoch(theta, value, CONVERGED)
            return
        yield Epoch(theta, value)
        in_use = theta[:, :-1].any(axis=0)
        used, missing = int(in_use.sum()), int(wanted.sum())
        if reached <= tight:
            chosen |= wanted
        else:
            size = max(used + min(used, used // 5 + 2 * missing), FIRST_CHOICE)
            chosen[:] = False
            chosen[np.where(in_use, -np.inf, room).argsort()[:size]] = True
        if np.count_nonzero(chosen) > min(
            problem.d / 2, 4 * MOST_SAMPLE_ENTRIES / problem.source.n
        ):
            break
        is_settling = 10 * missing <= used or used <= last_used
        reached, last_used = tight if is_settling else ROUGH_TOL, used
        better = _minimum_within(solver, chosen.nonzero()[0], theta, reached)
        if better is None:
            break
        theta, is_fresh = better, False
    yield from solver.solve(None if is_fresh else uncentred(theta, solver.origin), tol)


def _room(solver: AutoSolver, gradient: Array) -> Array:
    """How far each column is from coming into use, in units of its standard deviation."""
    problem, columns = solver.problem, solver.columns
    pull = gradient[:, :-1] - columns.mean[:-1] * gradient[:, -1:] * problem.fit_intercept
    room: Array = (problem.penalty.l1 - np.abs(pull).max(axis=0)) / np.sqrt(columns.variance[:-1])
    room[~columns.free[:-1]] = np.inf
    return room


def _minimum_within(solver: AutoSolver, columns: Array, theta: Array, tol: float) -> Array | None:
    subset = ColumnSubset(
        solver.raw_problem, columns, solver.raw_problem.source.whole().take_columns(columns)
    )
    inner, init = AutoSolver(subset.problem), subset.narrowed(uncentred(theta, solver.origin))
    *_, last = islice(inner.solve(init, tol), MOST_PASSES)
    if last.termination is not CONVERGED:
        return None
    return centred(subset.widened(uncentred(last.params, inner.origin)), solver.origin)
