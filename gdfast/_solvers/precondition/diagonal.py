"""Jacobi preconditioning on centred columns: feature scaling, weighted by each row's curvature."""

from functools import partial

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import by_slabs
from gdfast._solvers.precondition.base import TINY, Preconditioner
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._types import Array

LEAST_CURVATURE = 1e-6  # of the mean, for a column whose rows are all flat just now


def _column_curvatures(loss: RowLoss, theta: Array, block: Block) -> tuple[Array, Array]:
    curvatures = block.curvatures(loss, theta)
    return block.rmatvec(curvatures), block.rmatvec(curvatures, squared=True)


class Diagonal(Preconditioner):
    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        return Offer(update_passes=2, due=0)

    def build(self, theta: Array) -> None:
        problem = self.problem
        columns = self.columns
        self.mean_curvature = 1.0
        mean = columns.mean[None, :-1]
        diagonal = columns.variance[None].copy()
        if (loss := self.descent.damped_loss()) is not None:
            sums = partial(_column_curvatures, loss, theta)
            first, diagonal = problem.source.total(partial(by_slabs, sums, problem.k))
            mean = first[:, :-1] / (first[:, -1:] + 1e-300)
            if problem.fit_intercept:
                diagonal[:, :-1] -= mean * first[:, :-1]
            diagonal /= problem.source.targets.weight
            self.mean_curvature = float(diagonal[:, -1].mean()) or TINY
            least = LEAST_CURVATURE * self.mean_curvature * columns.variance
            np.maximum(diagonal, least, out=diagonal)
        diagonal[:, :-1] += problem.penalty.hessian
        self.mean = mean * problem.fit_intercept
        self.inverse = columns.free / (diagonal + ~columns.free)

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = np.empty(gradient.shape)
        inverse = self.inverse if free is None else self.inverse * free
        kernels.solve_centred(inverse, self.mean, gradient, solved)
        return solved
