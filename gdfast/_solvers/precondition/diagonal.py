"""Jacobi preconditioning on centred columns: feature scaling, weighted by each row's curvature."""

from functools import partial

from gdfast._core import kernels
from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import by_slabs
from gdfast._solvers.precondition.base import TINY, Preconditioner
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._types import Array


def _column_curvatures(loss: RowLoss, theta: Array, block: Block) -> tuple[Array, Array]:
    curvatures = block.curvatures(loss, theta)
    return block.rmatvec(curvatures), block.rmatvec(curvatures, squared=True)


class Diagonal(Preconditioner):
    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        return Offer(update_passes=2, due=0)

    def build(self, theta: Array) -> None:
        source = self.problem.source
        first = self.columns.mean[None]
        second = self.columns.square[None]
        if (loss := self.descent.damped_loss()) is not None:
            sums = partial(by_slabs, partial(_column_curvatures, loss, theta), len(theta))
            first, second = (total / source.targets.weight for total in source.total(sums))
        self.mean_curvature = float(second[:, -1].mean()) or TINY
        self.first_moments = first.mean(axis=0)
        self.second_moments = second
        self.diagonal = kernels.CentredDiagonal(
            first,
            second,
            variance=self.columns.variance,
            ridge=self.problem.penalty.hessian,
            free=self.columns.free,
            mean_curvature=self.mean_curvature,
        )

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        return self.diagonal.solve(gradient, free)
