"""Mehrotra's predictor-corrector steps. With L1, only the columns near their threshold take part.

Everything is scaled by the number of rows, so that a typical term has a weight of 1.
"""

import math

import numpy as np

from gdfast._core import kernels
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.duality import balancing, lower_bound
from gdfast._solvers.interior_point.columns import ENTER, ColumnChoice
from gdfast._solvers.interior_point.newton_system import factorised
from gdfast._types import Array

TO_BOUNDARY = 0.99  # of the way that a step may go
NEAR_END = 1e-2  # the gap over the penalty
GENTLE = 0.3  # of the first slopes, so that few columns are pulled in only to leave again
WAITING = 0.7  # the least share of the complementarity that is kept while columns are missing
FADING = 0.5  # a coefficient whose multipliers shrink below this share is taken for 0
WEIGHT, WIDTH, SLOPE, _, _, UPPER, LOWER = range(7)  # the rows of `kernels.Barrier`'s state


def _terms(weight: Array, width: float, slope: Array, low: Array, high: Array, mu: float) -> Array:
    """The state of `kernels.Barrier`, with each distance times its multiplier at mu."""
    distances = high - slope, slope - low
    parts = weight, width, slope, *distances, mu / distances[0], mu / distances[1]
    return np.array(np.broadcast_arrays(*parts))


class Iterate:
    def __init__(self, problem: Problem, columns: ColumnStatistics) -> None:
        self.problem = problem
        self.free = columns.free
        self.whole = self.block = problem.source.whole()
        self.n = n = self.whole.n
        self.l1 = n * problem.penalty.l1
        self.l2 = n * problem.penalty.l2
        self.row_weight = problem.source.targets.weight / n
        self.theta = problem.constant_model()  # of the chosen columns, and the intercept
        self.reference = float(self.theta[0, -1])
        self.kinks = problem.loss.best_scores(self.whole.response.y[:, 0].astype(np.float64))
        self.mu = problem.value(self.theta)  # the mean complementarity
        self.columns = ColumnChoice(n, problem.d, has_l1=self.l1 > 0)
        self.is_zero = np.zeros(0, bool)
        state = self._row_terms()
        if not self.columns.starts_whole:
            self.theta = self.theta[:, -1:]
        elif self.l1:
            state = np.hstack([state, self._column_terms(np.zeros(problem.d))])
        self.barrier = kernels.Barrier(state)

    def _row_terms(self) -> Array:
        problem = self.problem
        weights = self.whole.response.weights_or_ones() / self.row_weight
        low, high, width = problem.loss.slope_range(self.whole.response.y[:, 0])
        if width:  # no slope at the minimum is steeper, or its row alone would cost more
            steepest = 4 * math.sqrt(self.mu * self.n / width / weights[weights > 0].min())
            low = np.maximum(low, -steepest)
            high = np.minimum(high, steepest)
        usual = math.sqrt(self.mu / width) if width else math.inf
        slopes = (np.maximum(low, -usual) + np.minimum(high, usual)) / 2
        if problem.loss.classifies:
            # Balance speeds up separable classes, and slows down a strong penalty.
            balance = balancing(weights * slopes).clip(1e-3)
            slopes *= np.sqrt(balance) if self.columns.starts_whole else GENTLE * balance
        state = _terms(weights, width, slopes, low, high, self.mu)
        if not width:
            residuals = (self.reference - self.kinks) * (weights > 0)
            state[[UPPER, LOWER]] += np.maximum([residuals, -residuals], 0.0)
        return state

    def _column_terms(self, gradient: Array) -> Array:
        limit = np.full(len(gradient), self.l1)
        slopes = np.clip(-gradient, -ENTER * limit, ENTER * limit)
        return _terms(np.ones(1), 0.0, slopes, -limit, limit, self.mu)

    def _choose_columns(self) -> None:
        columns = self.columns
        penalty = self.problem.penalty.l1 * float(np.abs(self.theta[0, :-1]).sum())
        is_near_end = self.gap_estimate() < NEAR_END * penalty
        if len(columns.chosen) == self.problem.d and not columns.may_shed(is_near_end):
            return
        rows, terms = np.hsplit(self.barrier.state(), [self.n])
        gradient = self.whole.rmatvec((rows[WEIGHT] * rows[SLOPE])[:, None])[0, :-1]
        pull = np.abs(gradient) * self.free[:-1] / self.l1
        stays, new, order = columns.update(pull, terms[SLOPE] / self.l1, is_near_end)
        terms = np.hstack([terms[:, stays], self._column_terms(gradient[new])])
        self.barrier = kernels.Barrier(np.ascontiguousarray(np.hstack([rows, terms[:, order]])))
        coef = np.append(self.theta[0, :-1][stays], np.zeros(len(new)))
        self.theta = np.append(coef[order], self.theta[0, -1])[None]
        self.block = self.whole.take_columns(columns.chosen)

    def _arguments(self, theta: Array) -> Array:
        scores = self.block.matvec(theta)[:, 0]
        return np.append(scores, theta[0, :-1]) if self.l1 else scores

    def advance(self) -> float:
        """Returns the length of the step."""
        if self.l1:
            self._choose_columns()
        n = self.n
        barrier = self.barrier
        arguments = self._arguments(self.theta)
        arguments[:n] -= self.kinks
        curvatures = barrier.linearise(arguments)
        ridge = self.l2 + (curvatures[n:] if self.l1 else np.zeros(self.block.d))
        free = self.free[np.append(self.columns.chosen, -1)] if self.l1 else self.free
        self.system = factorised(self.block, curvatures[:n], ridge, free)
        _, primal, dual = self._newton_step(1.0)
        if self.l1:
            self.is_zero = barrier.shrinkage()[n:] < FADING
        mu = barrier.complementarity(0.0, 0.0)
        centring = min(barrier.complementarity(primal, dual) / mu, 1.0) ** 3
        barrier.correct(mu * max(centring, WAITING * self.columns.is_incomplete))
        step, primal, dual = self._newton_step(TO_BOUNDARY)
        self.mu = barrier.complementarity(primal, dual)
        barrier.advance(primal, dual)
        self.theta = kernels.add_multiple(self.theta, primal, step)
        return min(primal, dual)

    def _newton_step(self, share: float) -> tuple[Array, float, float]:
        """With its primal and dual lengths, which go that share of the way to the boundary."""
        factors = self.barrier.factors()
        pull = self.l2 * self.theta[0, :-1]
        if self.l1:
            pull += factors[self.n :]
        step = self.system.step(factors[: self.n], pull)
        most_primal, most_dual = self.barrier.follow(self._arguments(step))
        primal = min(share * most_primal, 1.0)
        dual = min(share * most_dual, 1.0)
        if self.l2 or self.problem.loss.is_smooth:  # a quadratic term ties the two together
            primal = dual = min(primal, dual)
        return step, primal, dual

    def gap_estimate(self) -> float:
        return 2 * self.mu * (1 + bool(self.l1) * len(self.columns.chosen) / self.n)

    def parameters(self) -> Array:
        """Of all the columns, with exact zeros."""
        if not self.l1:
            return self.theta
        theta = self.problem.zeros()
        theta[0, self.columns.chosen] = self.theta[0, :-1] * ~self.is_zero
        theta[0, -1] = self.theta[0, -1]
        return theta

    def bound(self) -> float:
        weights, width, slopes = self.barrier.state()[[WEIGHT, WIDTH, SLOPE], : self.n]
        low, high, _ = self.problem.loss.slope_range(self.whole.response.y[:, 0])
        slopes = np.clip(slopes, low, high)
        weighted = self.row_weight * weights * slopes
        offsets = weighted * (self.reference - self.kinks - width * slopes / 2)
        return lower_bound(self.problem, weighted, offsets)
