"""Dual coordinate descent, for sparse rows with L2.

It serves hinge and quantile, where smoothing takes many Gram matrices or thousands of passes. It
also serves smooth losses on few rows under a weak penalty, where any scaling of the columns would
step out of the rows' span. A few nearly dependent rows set its pace, and get Newton's method.
"""

import math
from itertools import count

import numpy as np

from gdfast._core import kernels
from gdfast._data.shuffle import row_orders
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.duality import lower_bound, softmax_bound
from gdfast._solvers.trace import Attempted, Details, Epoch
from gdfast._types import Array

NARROW = 100  # columns; on fewer, and
STIFF = 30  # on stiffer problems, a kink is quicker with a matrix; a smooth loss, on less stiff
LEAST_L2 = 0.01  # of l1: under a weaker one, few coefficients follow a row's step
LEAST_TOL = 1e-13  # a duality gap is the difference of two sums, and has their rounding
PATIENCE = 40  # epochs in which the gap must halve: columns in very different units stall it
MOST_SWEEPS = 20  # in an epoch
FEW_ROWS = 1 / 16  # of them all: so few are all revisited, however little they gained
ROWS_PER_CALL = 2**16  # so that Ctrl-C is heard
MOST_VARIABLES = 2**23  # under softmax: 270 MB
BLOCK_ROWS = 400
EPOCHS_PER_BLOCK = 4
FIRST_BLOCK = 8  # the epoch, by which the easy problems are done


def pays(problem: Problem, columns: ColumnStatistics, has_matrix: bool) -> bool:
    penalty = problem.penalty
    loss = problem.loss
    n = problem.source.n
    has_room = problem.k == 1 or (loss.couples_outputs and n * problem.k <= MOST_VARIABLES)
    is_possible = penalty.is_strongly_convex and has_room and not loss.is_exponential
    if not (is_possible and problem.source.work.has_cheap_row_steps):
        return False
    # The epochs needed grow with how far one row can move its own score.
    stiffness = float(columns.square[:-1].sum()) / (penalty.l2 * n)
    if loss.is_smooth:
        is_wide = 2 * int(columns.free.sum()) > n
        return penalty.is_smooth and is_wide and stiffness > STIFF and not has_matrix
    if not penalty.is_smooth:
        return not has_matrix and penalty.l2 > LEAST_L2 * penalty.l1
    return not has_matrix or (problem.d > NARROW and stiffness < STIFF)


class DualAscent:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.block = block = problem.source.whole()
        self.weights = block.response.weights_or_ones()[:, None]
        self.state = kernels.DualState(
            block.rows,
            problem.row_loss.kernel(),
            problem.constant_model(),
            l2=problem.penalty.l2,
            l1=problem.penalty.l1,
            weight=problem.source.targets.weight,
            fit_intercept=problem.fit_intercept,
            threads=block.threads,
        )
        self.slopes, self.offsets, _, self.gives = np.moveaxis(self.state.points, 2, 0)
        self.earlier_slopes = self.slopes.copy()
        self.rng = np.random.default_rng(0)

    def sweep(self) -> None:
        """Visit every row, then again and again those that gained, for as much work once more."""
        n = self.block.n
        rows = np.arange(n)
        visits_left = 2 * n
        for _ in range(MOST_SWEEPS):
            visits_left -= len(rows)
            for order in row_orders(len(rows), ROWS_PER_CALL, self.rng):
                self.state.visit(rows[order])
            self.state.update_multiplier()
            # Without linear parts to rest on, every row gains a little.
            is_picky = not self.problem.loss.has_linear_parts and len(rows) > FEW_ROWS * n
            rows = self.state.gainers(rows, only_notable=is_picky)
            if visits_left <= 0 or not len(rows):
                return

    def step_on_block(self, is_due: bool) -> None:
        """Newton's method on the rows that have moved most since the last call."""
        moves = (self.slopes - self.earlier_slopes) * self.weights * (self.gives > 0)
        self.earlier_slopes = self.slopes.copy()
        sizes = np.abs(moves).max(axis=1) * np.sqrt(self.state.norms + 1e-300)
        rows = np.argsort(sizes)[-BLOCK_ROWS:]
        if is_due and len(rows := rows[sizes[rows] > 0]):
            part = self.block.take_rows(rows)
            products = part.outer_gram(self.state.metric())
            scores = part.matvec(self.state.parameters())
            self.state.add(part.rmatvec(self._solve_block(rows, products, scores, moves[rows])))

    def _solve_block(self, rows: Array, products: Array, scores: Array, moves: Array) -> Array:
        return self.state.step_on_block(rows, products, scores[:, 0])

    def bound(self) -> float:
        slopes, offsets = (self.weights * part for part in (self.slopes, self.offsets))
        return lower_bound(self.problem, slopes[:, 0], offsets[:, 0])


class SoftmaxAscent(DualAscent):
    def _solve_block(self, rows: Array, products: Array, scores: Array, moves: Array) -> Array:
        """Each row trades between the two classes that have moved most, the rarer one first."""
        pairs = np.argsort(moves, axis=1)[:, [0, -1]]
        chances = np.take_along_axis(self.gives[rows], pairs, 1)
        pairs = np.ascontiguousarray(np.take_along_axis(pairs, chances.argsort(axis=1), 1))
        classes = np.arange(self.problem.k)
        signs = (pairs[:, :1] == classes).astype(float) - (pairs[:, 1:] == classes)
        products *= np.einsum("ac,bc->ab", signs, signs)
        odds = (signs * scores).sum(axis=1)
        return np.asarray(signs * self.state.step_on_block(rows, products, odds, pairs))

    def bound(self) -> float:
        return softmax_bound(self.problem, self.weights * self.slopes, self.weights * self.offsets)


def descend(
    problem: Problem, columns: ColumnStatistics, theta: Array, convergence: Convergence
) -> Attempted:
    ascent = (SoftmaxAscent if problem.loss.couples_outputs else DualAscent)(problem)
    value = problem.value(theta)
    last_gap = math.inf
    halved_at = 0
    termination = None
    for epoch in count(1):
        if epoch % EPOCHS_PER_BLOCK == 0:
            ascent.step_on_block(is_due=epoch >= FIRST_BLOCK)
        ascent.sweep()
        latest = ascent.state.parameters()
        if (found := problem.value(latest)) < value:
            theta = latest
            value = found
        allowed = convergence.allowed(scale := problem.scale(theta, value), 0.0)
        gap = value - ascent.state.estimate(latest) / problem.source.targets.weight
        if gap <= allowed:
            gap = value - ascent.bound()
            if termination := convergence.judge(gap, scale, 0.0):
                break
        if gap < last_gap / 2:
            last_gap = gap
            halved_at = epoch
        yield Epoch(theta, value, details=Details(gap, events=("dual sweep",)))
        if epoch - halved_at >= PATIENCE:
            break
    theta = columns.without_constants(theta)
    return Epoch(theta, problem.value(theta), termination, Details(gap, events=("dual sweep",)))
