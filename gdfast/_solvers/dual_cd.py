"""Hinge and quantile with L2 on sparse rows, by coordinate ascent on the dual.

Smoothing a kink takes many curvature matrices, or without them thousands of passes.
"""

import math
from collections.abc import Generator

import numpy as np

from gdfast._core import dot, kernels
from gdfast._data.shuffle import row_orders
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.driver import Epoch
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._types import Array

NARROW, STIFFEST = 100, 30  # beyond these, smoothing with a matrix is quicker
PATIENCE = 40  # epochs in which the gap must halve: columns in very different units stall it
MOST_SWEEPS = 20  # in an epoch
ROWS_PER_CALL = 2**16
INTERCEPT_SHARE = 0.01  # of a row's squared length: more would tie all the rows together


def pays(problem: Problem, cost_model: CostModel, columns: ColumnStatistics) -> bool:
    source = problem.source
    if (
        not source.work.storage.skips_zeros
        or not source.in_memory
        or problem.penalty.l1
        or not problem.penalty.l2
    ):
        return False
    # The epochs needed grow with how far one row can move its own score.
    stiffness = float(columns.square[:-1].sum()) / (problem.penalty.l2 * source.n)
    return not cost_model.starts_with_matrix or (problem.d > NARROW and stiffness < STIFFEST)


class Dual:
    """Each row's slope, and the parameters that they make.

    A free intercept asks for weighted slopes that sum to 0, and is their Lagrange multiplier.
    """

    def __init__(self, problem: Problem) -> None:
        block = problem.source.whole()
        assert block is not None and block.response.y is not None
        self.problem, self.block, self.rng = problem, block, np.random.default_rng(0)
        y = block.response.y[:, 0].astype(float)
        self.kinks = np.where(y > 0, 1.0, -1.0) if problem.loss.classifies else y
        self.theta, self.slopes = problem.constant_model(), np.zeros(block.n)
        self.norms = block.matvec(np.append(np.ones(problem.d), 0.0)[None], squared=True)[:, 0]
        self.reach = 1 / (problem.penalty.l2 * problem.source.targets.weight)
        share = INTERCEPT_SHARE * problem.fit_intercept
        self.intercept_reach = share * self.reach * float(self.norms.mean())

    def ascend(self) -> None:
        """Visit every row, then again and again those that moved, for as much work once more."""
        rows, left = np.arange(self.block.n), 2 * self.block.n
        for _ in range(MOST_SWEEPS):
            orders = row_orders(len(rows), ROWS_PER_CALL, self.rng)
            left, rows = left - len(rows), np.concatenate([self._visit(rows[o]) for o in orders])
            self.theta[0, -1] -= self.intercept_reach * self._pulls().sum()
            if left <= 0 or not len(rows):
                return

    def _visit(self, rows: Array) -> Array:
        state = self.theta[0], self.slopes, self.norms, self.reach, self.intercept_reach
        return rows[: kernels.ascend(self.block.rows, self.problem.row_loss.kernel(), rows, *state)]

    def _pulls(self) -> Array:
        return (
            self.slopes
            if self.block.response.weights is None
            else self.slopes * self.block.response.weights
        )

    def _value(self, pulls: Array, coef: Array) -> float:
        linear = dot(pulls, self.theta[0, -1] - self.kinks) / self.problem.source.targets.weight
        return linear - 0.5 * self.problem.penalty.l2 * dot(coef, coef)

    def estimate(self) -> float:
        """Of the minimum. Takes no pass."""
        return self._value(self._pulls(), self.theta[0, :-1])

    def bound(self) -> float:
        """The minimum is at least this: the dual's value, with the heavier side scaled down."""
        pulls = self._pulls()
        up, down = pulls[pulls > 0].sum(), -pulls[pulls < 0].sum()
        if self.problem.fit_intercept and up != down:
            pulls = pulls * np.where((pulls > 0) == (up > down), min(up, down) / max(up, down), 1)
        return self._value(pulls, self.reach * self.block.rmatvec(pulls[:, None])[0, :-1])


def descend(
    problem: Problem, theta: Array, tol: float
) -> Generator[Epoch, None, tuple[Array, bool]]:
    """Returns the best parameters, and whether they are within `tol` of the minimum."""
    dual, value, last_gap, waited = Dual(problem), problem.value(theta), math.inf, 0
    while waited < PATIENCE:
        dual.ascend()
        if (found := problem.value(dual.theta)) < value:
            theta, value = dual.theta.copy(), found
        gap = max(value - dual.estimate(), tol * value)
        if gap <= tol * value and value - dual.bound() <= tol * value:
            return theta, True
        last_gap, waited = (gap, 0) if gap < last_gap / 2 else (last_gap, waited + 1)
        yield Epoch(theta, value)
    return theta, False
