"""What the preconditioners for large dense tables share: rows drawn by their curvature."""

from typing import NamedTuple, cast

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import DenseBlock
from gdfast._data.sampling import draw_by_weight
from gdfast._solvers.precondition.base import TINY, Preconditioner
from gdfast._solvers.precondition.cost_model import CostModel
from gdfast._solvers.precondition.sampled import NO_CURVATURE
from gdfast._types import Array

FLAT = 1e-6  # of its usual curvature, granted to a column whose rows are all flat


class Draw(NamedTuple):
    rows: Array
    scales: Array  # with which their Gram matrix estimates the Hessian
    least_chance: float


class DrawnPreconditioner(Preconditioner):
    """It draws from a pool, which is all the rows if they are in memory. One serves all outputs."""

    @staticmethod
    def is_needed(costs: CostModel) -> bool:
        is_possible = costs.problem.penalty.is_smooth and not costs.work.skips_zeros
        return is_possible and not (costs.shares_factor or costs.fits_matrix)

    def measure(self, theta: Array) -> None:
        """The rows' curvatures, and the columns' moments under them."""
        problem = self.problem
        self.pool = self.descent.data.sampled(self.descent.costs.pool_size)
        self.block = cast(DenseBlock, self.pool.block)
        self.weights = self.block.response.weights_or_ones() / problem.source.targets.weight
        mean = self.columns.mean[:-1]
        variance = self.columns.moments.variance
        if (loss := self.descent.damped_loss()) is not None:
            curvatures = self.block.curvatures(loss, theta).mean(axis=1)
            if curvatures.max() > NO_CURVATURE:
                self.weights = curvatures / problem.source.targets.weight
            else:
                self.weights = TINY * self.weights
            if theta[:, :-1].any():
                mean, variance = self.block.spread(self.weights)
        self.mean_curvature = level = float(self.weights.sum())
        self.first_moments = level * np.append(mean, 1.0)
        self.second_moments = level * np.append(variance + mean * mean, 1.0)[None]
        self.centring = kernels.Centring(self.first_moments[None], problem.fit_intercept)
        self.centre = mean * problem.fit_intercept
        spread = variance + (mean - self.centre) ** 2
        spread = np.where(spread > 0, spread, FLAT * self.columns.variance[:-1])
        self.column_curvatures = level * spread * self.columns.free[:-1]

    def draw(self, size: int) -> Draw:
        rows, chances = draw_by_weight(self.weights, size)
        return Draw(rows, np.sqrt(self.weights[rows] / chances), float(chances.min()))

    def inverse_root(self, diagonal: Array) -> Array:
        """0 for the columns that are held."""
        free = self.columns.free[:-1]
        return np.asarray(free / np.sqrt(diagonal + ~free))
