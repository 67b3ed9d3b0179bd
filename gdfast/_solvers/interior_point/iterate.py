"""Mehrotra's predictor-corrector steps. With L1, only the columns near their threshold take part.

Everything is scaled by the number of rows, so that a typical term has a weight of 1.
"""

import math

import numpy as np

from gdfast._core import kernels
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.duality import balancing, lower_bound
from gdfast._solvers.interior_point.newton_system import factorised
from gdfast._types import Array

TO_BOUNDARY = 0.99  # of the way that a step may go
MOST_COLUMNS = 6144  # 300 MB for each copy of the matrix
CHEAP_MATRIX = 4e9  # products
FEW_COLUMNS = 700  # whose matrix is too cheap for any to be left out
NEAR_END = 1e-2  # the gap over the penalty
FIRST_COLUMNS = 300  # and so many, or GROWTH of those in, may come in at each step
GROWTH = 0.3
GENTLE = 0.3  # of the first slopes, so that few columns are pulled in only to leave again
ENTER = 0.9  # of l1: the gradient at which a column comes in
LEAVE = 0.8
WAITING = 0.7  # the least share of the complementarity that is kept while columns are missing
FADING = 0.5  # a coefficient whose multipliers shrink below this share is taken for 0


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
        # Where a step over all the columns is cheap, they all start in.
        is_cheap = problem.d * min(n, problem.d) ** 2 < CHEAP_MATRIX or not self.l1
        state = self._row_terms(is_cheap)
        self.chosen = np.arange(problem.d if is_cheap else 0)
        self.has_left = np.zeros(problem.d, bool)
        self.is_missing_columns = False
        self.is_zero = np.zeros(0, bool)
        if not is_cheap:
            self.theta = self.theta[:, -1:]
        elif self.l1:
            state = np.hstack([state, self._column_terms(np.zeros(problem.d))])
        self.barrier = kernels.Barrier(state)

    def _row_terms(self, is_whole: bool) -> Array:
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
            slopes *= np.sqrt(balance) if is_whole else GENTLE * balance
        state = _terms(weights, width, slopes, low, high, self.mu)
        if not width:
            residuals = (self.reference - self.kinks) * (weights > 0)
            state[5:] += np.maximum([residuals, -residuals], 0.0)
        return state

    def _column_terms(self, gradient: Array) -> Array:
        limit = np.full(len(gradient), self.l1)
        slopes = np.clip(-gradient, -ENTER * limit, ENTER * limit)
        return _terms(np.ones(1), 0.0, slopes, -limit, limit, self.mu)

    def _may_shed_columns(self) -> bool:
        """To save time, or near the end to factorise by columns, which keeps more digits."""
        count = len(self.chosen)
        if count <= self.n:
            return count > FEW_COLUMNS
        penalty = self.problem.penalty.l1 * float(np.abs(self.theta[0, :-1]).sum())
        return count < self.problem.d or self.gap_estimate() < NEAR_END * penalty

    def _choose_columns(self) -> None:
        """Columns far within their threshold are 0 at the minimum, and would only cost time."""
        n = self.n
        state = self.barrier.state()
        gradient = self.whole.rmatvec((state[0, :n] * state[2, :n])[:, None])[0, :-1]
        pull = np.abs(gradient) * self.free[:-1] / self.l1
        stays = np.maximum(pull[self.chosen], np.abs(state[2, n:]) / self.l1) > LEAVE
        stays |= self.has_left[self.chosen] | (
            not self._may_shed_columns()
        )  # once, lest they cycle
        self.has_left[self.chosen[~stays]] = True
        pull[self.chosen] = 0.0
        count = int(stays.sum())
        room = max(FIRST_COLUMNS, int(GROWTH * count))
        if min(2 * n, count + room) > MOST_COLUMNS:
            room = MOST_COLUMNS - count
        wanted = np.flatnonzero(pull > ENTER) if count else np.arange(len(pull))
        new = wanted[np.argsort(-pull[wanted], kind="stable")[:room]]
        pull[new] = 0.0
        self.is_missing_columns = bool(pull.max() > 1)
        chosen = np.append(self.chosen[stays], new)
        order = np.argsort(chosen)
        terms = np.hstack([state[:, n:][:, stays], self._column_terms(gradient[new])])
        coef = np.append(self.theta[0, :-1][stays], np.zeros(len(new)))
        self.chosen = chosen[order]
        self.theta = np.append(coef[order], self.theta[0, -1])[None]
        self.barrier = kernels.Barrier(
            np.hstack([state[:, :n], terms[:, order]], dtype=float).copy()
        )
        self.block = self.whole.take_columns(self.chosen)

    def _arguments(self, theta: Array) -> Array:
        scores = self.block.matvec(theta)[:, 0]
        return np.append(scores, theta[0, :-1]) if self.l1 else scores

    def advance(self) -> float:
        """Returns the length of the step."""
        if self.l1 and (len(self.chosen) < self.problem.d or self._may_shed_columns()):
            self._choose_columns()
        n = self.n
        barrier = self.barrier
        arguments = self._arguments(self.theta)
        arguments[:n] -= self.kinks
        curvatures = barrier.linearise(arguments)
        ridge = self.l2 + (curvatures[n:] if self.l1 else np.zeros(self.block.d))
        free = self.free[np.append(self.chosen, -1)] if self.l1 else self.free
        self.system = factorised(self.block, curvatures[:n], ridge, free)
        _, primal, dual = self._newton_step(1.0)
        if self.l1:
            self.is_zero = barrier.shrinkage()[n:] < FADING
        mu = barrier.complementarity(0.0, 0.0)
        centring = (barrier.complementarity(primal, dual) / mu) ** 3
        barrier.correct(mu * max(centring, WAITING * self.is_missing_columns))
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
        primal, dual = (
            min(share * most, 1.0) for most in self.barrier.follow(self._arguments(step))
        )
        if self.l2 or self.problem.loss.is_smooth:  # a quadratic term ties the two together
            primal = dual = min(primal, dual)
        return step, primal, dual

    def gap_estimate(self) -> float:
        return 2 * self.mu * (1 + bool(self.l1) * len(self.chosen) / self.n)

    def parameters(self) -> Array:
        """Of all the columns, with exact zeros."""
        if not self.l1:
            return self.theta
        theta = self.problem.zeros()
        theta[0, self.chosen] = self.theta[0, :-1] * ~self.is_zero
        theta[0, -1] = self.theta[0, -1]
        return theta

    def bound(self) -> float:
        weights, width, slopes = self.barrier.state()[:3, : self.n]
        low, high, _ = self.problem.loss.slope_range(self.whole.response.y[:, 0])
        slopes = np.clip(slopes, low, high)
        weighted = self.row_weight * weights * slopes
        offsets = weighted * (self.reference - self.kinks - width * slopes / 2)
        return lower_bound(self.problem, weighted, offsets)
