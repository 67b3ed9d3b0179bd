"""For one-hot rows with one large factor, whose levels never share a row.

Their block of the Hessian is diagonal. Eliminating it leaves a small matrix over the other
columns, its Schur complement, so the inverse is exact.
"""

from functools import partial
from operator import methodcaller
from typing import Self, cast

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block, CsrBlock, DenseBlock, RowLoss
from gdfast._solvers.precondition.base import Descent
from gdfast._solvers.precondition.bordered import MOST_BORDER_ENTRIES
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.diagonal import Diagonal
from gdfast._solvers.precondition.sampled import NO_CURVATURE
from gdfast._types import Array

BORDER_SIZES = (128, 256, 512, 1024)  # after each round of the search
LONGEST_ROW = 64  # longer ones make the border dear, and are seldom one-hot
PATIENCE = 20  # passes, in which the diagonal converges where the factors are well linked
RIDGE = 1e-10  # of the diagonal: each factor's columns add up to the intercept's


def _border(loss: RowLoss | None, theta: Array, output: int, columns: Array, block: Block) -> Array:
    weights = block.response.weights_or_ones()
    if loss is not None:
        weights = block.curvatures(loss, theta)[:, output].copy()
    return cast(CsrBlock, block).border(weights, columns)


def _levels(descent: Descent) -> Array | None:
    """A mask of columns that never share a row, and leaves out few. Those that overlap most go."""
    problem = descent.problem
    is_level = descent.data.columns.free[:-1].copy()
    taken = 0
    for size in (*BORDER_SIZES, None):
        overlaps = problem.source.total(methodcaller("overlaps", is_level))
        if not overlaps.any():
            return is_level
        if size is None or size * problem.d * descent.costs.blocks > MOST_BORDER_ENTRIES:
            break
        worst = np.argsort(-overlaps, kind="stable")[: size - taken]
        is_level[worst[overlaps[worst] > 0]] = False
        taken = size
    return None


class Arrowhead(Diagonal):
    is_accurate = True  # until a stall: twin columns may need the digits that `Bordered` keeps
    is_exact = True
    is_level: Array

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        work = costs.work
        is_suited = work.skips_zeros and work.row_length <= LONGEST_ROW and work.n > work.d
        if not is_suited or costs.fits_matrix or not costs.problem.penalty.is_smooth:
            return None
        return Offer(update_passes=4, due=PATIENCE)

    @classmethod
    def for_descent(cls, descent: Descent, offer: Offer) -> Self | None:
        if (is_level := _levels(descent)) is None:
            return None
        arrowhead = cls(descent, offer)
        arrowhead.is_level = is_level
        return arrowhead

    def build(self, theta: Array) -> None:
        super().build(theta)
        is_level = np.append(self.is_level, False)
        self.others = np.append(
            np.flatnonzero(self.columns.free[:-1] & ~self.is_level), self.problem.d
        )
        self.parts = [self._eliminate(theta, c, is_level) for c in range(len(self.second_moments))]

    def _eliminate(
        self, theta: Array, output: int, is_level: Array
    ) -> tuple[Array, DenseBlock, kernels.Cholesky]:
        """The levels' inverse, the other columns of the Hessian, and their Schur complement."""
        source = self.problem.source
        diagonal = self.second_moments[output]
        added = RIDGE * np.where(diagonal > NO_CURVATURE, diagonal, self.columns.square)
        added[:-1] += self.problem.penalty.hessian
        inverse = is_level / (diagonal + added + ~is_level)
        sums = partial(_border, self.descent.damped_loss(), theta, output, self.others)
        border = DenseBlock(source.total(sums) / source.targets.weight, threads=source.threads)
        schur = border.X[self.others] - border.gram(inverse)[:-1, :-1] + np.diag(added[self.others])
        return inverse, border, kernels.Cholesky(schur, self.columns.free[self.others], 1e-15)

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = np.empty(gradient.shape)
        for output, row in enumerate(gradient):
            inverse, border, factor = self.parts[output % len(self.parts)]
            explained = border.rmatvec((inverse * row)[:, None])[:, :-1]
            step = factor.solve(row[self.others] - explained)
            solved[output] = inverse * (row - border.scores(step, 0.0)[:, 0])
            solved[output, self.others] = step[0]
        return solved

    def refresh(self, theta: Array) -> bool:
        return self.refresh_when_paid(theta)
