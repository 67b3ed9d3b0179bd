"""Softmax with many classes: one covariance of the columns serves them all.

A class's curvature lies in the rows near its boundaries. Those have a mean of their own, but much
the same spread. So each class gets its own centre and level, and classes of like levels a factor.
"""

from operator import methodcaller

import numpy as np

from gdfast._core import kernels
from gdfast._solvers.precondition.base import TINY, Preconditioner
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.gram import RARE
from gdfast._solvers.precondition.spectral import WEAK
from gdfast._types import Array

LEVEL_RATIO = 3.0  # between the classes that share a factor
MOST_FACTORS = 6
RIDGE = 1e-6  # of the diagonal: it keeps float32's rounding out of directions that are flat
LEAST_LEVEL = 1e-6  # of the mean over the classes
PATIENCE = 60  # passes
PASSES_TO_REWEIGH = 12  # after which the rows that still have curvature are few enough to differ


class Shared(Preconditioner):
    needs_sample = True
    is_accurate = True  # until the descent proves slow: the matrices that follow are far dearer
    gram: Array | None = None

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        return Offer(update_passes=1, due=0) if costs.shares_factor else None

    def build(self, theta: Array) -> None:
        problem = self.problem
        sums = self._curvature_sums(theta)
        self.first_moments = sums.mean(axis=0)
        self.mean_curvature = float(self.first_moments[-1]) or TINY
        sums += LEAST_LEVEL * self.mean_curvature * self.columns.mean
        self.centring = kernels.Centring(sums, problem.fit_intercept)
        if self.gram is None or self.descent.passes >= PASSES_TO_REWEIGH:
            self._measure_columns(theta)
        assert self.gram is not None
        self.second_moments = self.mean_curvature * self.squares[None]
        levels = sums[:, -1]
        ranks = np.minimum(np.log(levels.max() / levels) // np.log(LEVEL_RATIO), MOST_FACTORS - 1)
        self.groups = []
        for rank in np.unique(ranks):
            classes = np.flatnonzero(ranks == rank)
            level = float(np.exp(np.log(levels[classes]).mean()))
            matrix = level * self.gram
            matrix.ravel()[: -1 : problem.d + 2] += problem.penalty.hessian
            factor = kernels.Cholesky(matrix, np.append(self.columns.free[:-1], False), RIDGE)
            # The part of the diagonal that grows with a class's own level.
            share = float(np.mean(level * self.gram.diagonal() / (matrix.diagonal() + 1e-300)))
            self.groups.append((classes, factor, (level / levels[classes, None]) ** share))

    def _curvature_sums(self, theta: Array) -> Array:
        source = self.problem.source
        if theta[:, :-1].any():
            sums = source.total(methodcaller("curvature_sums", self.descent.row_loss(), theta))
            return np.asarray(sums / source.targets.weight)
        chances = np.exp(theta[:, -1:] - theta[:, -1].max())
        chances /= chances.sum()
        return np.asarray(chances * (1 - chances) * self.columns.mean)

    def _measure_columns(self, theta: Array) -> None:
        """Their covariance in the sample, with the rows weighted by curvature after a while."""
        sample = self.descent.data.sampled(self.descent.costs.sample_size)
        gram = sample.gram()
        if self.gram is not None:
            weights = sample.block.curvatures(self.descent.row_loss(), theta).sum(axis=1)
            gram = sample.block.gram(weights) if weights.any() else gram
        gram = gram / (gram[-1, -1] or 1.0)
        self.squares = gram.diagonal().copy()
        if self.problem.fit_intercept:
            gram -= np.outer(gram[-1], gram[-1])
        moments = self.columns.moments
        is_rare = np.append(moments.nonzero * sample.block.n < RARE * moments.rows, False)
        least = np.where(is_rare, 1.0, RIDGE) * np.fmin(self.columns.variance, self.squares)
        least[~(least > 0)] = self.columns.variance[~(least > 0)]
        np.fill_diagonal(gram, np.maximum(gram.diagonal(), least))
        self.gram = gram

    def has_twin_columns(self) -> bool:
        """Or columns that are exactly collinear, which it cannot tell from twins."""
        gram = self.descent.data.sampled(self.descent.costs.sample_size).gram()
        return not kernels.Cholesky(gram, self.columns.free).condition() < 1 / WEAK

    def refresh(self, theta: Array) -> bool:
        self.is_accurate &= self.descent.passes < PATIENCE
        if self.descent.passes < 2 * self.updated_at + 1:
            return False
        self.update(theta)
        return True

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        unscaled = self.columns.free[:-1].astype(float)
        solved = self.centring.gradient(gradient, unscaled)
        for classes, factor, scales in self.groups:
            solved[classes] = factor.solve(solved[classes], self.problem.source.threads) * scales
        return self.centring.step(solved, unscaled, gradient)
