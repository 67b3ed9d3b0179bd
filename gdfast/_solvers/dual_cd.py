"""Dual coordinate descent, for hinge and quantile with L2 on sparse rows.

Smoothing a kink takes many Gram matrices, or without them thousands of passes.
"""

import math
from collections.abc import Generator

import numpy as np

from gdfast._core import dot, kernels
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
INTERCEPT_SHARE = 0.01  # of a row's squared length: more would tie all the rows together


def pays(problem: Problem, columns: ColumnStatistics, has_matrix: bool) -> bool:
    penalty = problem.penalty
    is_possible = penalty.is_smooth and penalty.is_strongly_convex and not problem.loss.is_smooth
    if not (is_possible and problem.source.work.has_cheap_row_steps):
        return False
    # The epochs needed grow with how far one row can move its own score.
    stiffness = float(columns.square[:-1].sum()) / (penalty.l2 * problem.source.n)
    return not has_matrix or (problem.d > NARROW and stiffness < STIFFEST)


class Dual:
    """Each row's dual variable, which is its loss's derivative, and the parameters that they make.

    A free intercept asks for weighted duals that sum to 0, and is their Lagrange multiplier.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.block = block = problem.source.whole()
        self.rng = np.random.default_rng(0)
        self.kinks = problem.loss.best_scores(block.response.y[:, 0].astype(float))
        self.theta = problem.constant_model()
        self.duals = np.zeros(block.n)
        self.norms = block.row_norms(np.append(np.ones(problem.d), 0.0), None)
        # How far the coefficients, and the intercept, move for a unit of weighted dual.
        self.gain = 1 / (problem.penalty.l2 * problem.source.targets.weight)
        share = INTERCEPT_SHARE * problem.fit_intercept
        self.intercept_gain = share * self.gain * float(self.norms.mean())

    def ascend(self) -> None:
        """Visit every row, then again and again those that moved, for as much work once more."""
        rows = np.arange(self.block.n)
        visits_left = 2 * self.block.n
        for _ in range(MOST_SWEEPS):
            visits_left -= len(rows)
            orders = row_orders(len(rows), ROWS_PER_CALL, self.rng)
            rows = np.concatenate([self._visit(rows[order]) for order in orders])
            self.theta[0, -1] -= self.intercept_gain * self._weighted().sum()
            if visits_left <= 0 or not len(rows):
                return

    def _visit(self, rows: Array) -> Array:
        moved = kernels.ascend(
            self.block.rows,
            self.problem.row_loss.kernel(),
            rows,
            self.theta[0],
            self.duals,
            self.norms,
            self.gain,
            self.intercept_gain,
        )
        return rows[:moved]

    def _weighted(self) -> Array:
        weights = self.block.response.weights
        return self.duals if weights is None else self.duals * weights

    def _value(self, weighted: Array, theta: Array) -> float:
        linear = dot(weighted, self.theta[0, -1] - self.kinks) / self.problem.source.targets.weight
        return linear - self.problem.penalty.value(theta)

    def estimate(self) -> float:
        """Of the minimum. Takes no pass."""
        return self._value(self._weighted(), self.theta)

    def bound(self) -> float:
        """The minimum is at least this: the dual's value, with the heavier side scaled down."""
        weighted = self._weighted()
        up = weighted[weighted > 0].sum()
        down = -weighted[weighted < 0].sum()
        if self.problem.fit_intercept and up != down:
            is_heavier = (weighted > 0) == (up > down)
            weighted = weighted * np.where(is_heavier, min(up, down) / max(up, down), 1)
        return self._value(weighted, self.block.rmatvec(self.gain * weighted[:, None]))


def descend(
    problem: Problem, theta: Array, convergence: Convergence
) -> Generator[Epoch, None, tuple[Array, Termination | None]]:
    """Returns the best parameters, with a termination if they have converged."""
    dual = Dual(problem)
    value = problem.value(theta)
    last_gap = math.inf
    waited = 0
    while waited < PATIENCE:
        dual.ascend()
        if (found := problem.value(dual.theta)) < value:
            theta = dual.theta.copy()
            value = found
        allowed = convergence.allowed(value, 0.0)
        gap = max(value - dual.estimate(), allowed)
        if gap <= allowed and (termination := convergence.judge(value - dual.bound(), value, 0.0)):
            return theta, termination
        waited += 1
        if gap < last_gap / 2:
            last_gap = gap
            waited = 0
        yield Epoch(theta, value, details=Details(gap, events=("dual sweep",)))
    return theta, None
