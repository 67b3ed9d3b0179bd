"""Dual coordinate descent, for hinge and quantile with L2 on sparse rows.

Smoothing a kink takes many Gram matrices, or without them thousands of passes.
"""

import math
from collections.abc import Generator

import numpy as np

from gdfast._core import kernels
from gdfast._data.shuffle import row_orders
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.trace import Details, Epoch
from gdfast._types import Array

NARROW = 100  # columns; on fewer, and
STIFFEST = 30  # on stiffer problems, smoothing with a matrix is quicker
PATIENCE = 40  # epochs in which the gap must halve: columns in very different units stall it
MOST_SWEEPS = 20  # in an epoch
ROWS_PER_CALL = 2**16  # so that Ctrl-C is heard


def pays(problem: Problem, columns: ColumnStatistics, has_matrix: bool) -> bool:
    penalty = problem.penalty
    is_possible = penalty.is_smooth and penalty.is_strongly_convex and not problem.loss.is_smooth
    if not (is_possible and problem.source.work.has_cheap_row_steps):
        return False
    # The epochs needed grow with how far one row can move its own score.
    stiffness = float(columns.square[:-1].sum()) / (penalty.l2 * problem.source.n)
    return not has_matrix or (problem.d > NARROW and stiffness < STIFFEST)


def _ascend(dual: kernels.DualState, n: int, rng: "np.random.Generator") -> None:
    """Visit every row, then again and again those that moved, for as much work once more."""
    rows = np.arange(n)
    visits_left = 2 * n
    for _ in range(MOST_SWEEPS):
        visits_left -= len(rows)
        orders = row_orders(len(rows), ROWS_PER_CALL, rng)
        rows = np.concatenate([dual.visit(rows[order]) for order in orders])
        dual.update_multiplier()
        if visits_left <= 0 or not len(rows):
            return


def descend(
    problem: Problem, theta: Array, convergence: Convergence
) -> Generator[Epoch, None, tuple[Array, Termination | None]]:
    """Returns the best parameters, with a termination if they have converged."""
    block = problem.source.whole()
    dual = kernels.DualState(
        block.rows,
        problem.row_loss.kernel(),
        problem.constant_model(),
        problem.loss.best_scores(block.response.y[:, 0].astype(float)),
        l2=problem.penalty.l2,
        weight=problem.source.targets.weight,
        fit_intercept=problem.fit_intercept,
        threads=block.threads,
    )
    rng = np.random.default_rng(0)
    value = problem.value(theta)
    last_gap = math.inf
    waited = 0
    while waited < PATIENCE:
        _ascend(dual, block.n, rng)
        if (found := problem.value(dual.theta)) < value:
            theta = dual.theta.copy()
            value = found
        allowed = convergence.allowed(scale := problem.scale(theta, value), 0.0)
        gap = max(value - dual.estimate(), allowed)
        if gap <= allowed and (termination := convergence.judge(value - dual.bound(), scale, 0.0)):
            return theta, termination
        waited += 1
        if gap < last_gap / 2:
            last_gap = gap
            waited = 0
        yield Epoch(theta, value, details=Details(gap, events=("dual sweep",)))
    return theta, None
