"""For fewer rows than columns and a weak ridge: the Hessian, inverted by an SVD of the rows.

Woodbury's formula squares their condition number, and raw units can leave it no digit.
"""

import numpy as np

from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.woodbury import Woodbury
from gdfast._types import Array

SVD_WORK = 1.5  # times rows^2 columns
MOST_ENTRIES = 2**24  # of the rows, made dense
PATIENCE = 15  # passes, in which Woodbury's formula converges where it is accurate


class RowSVD(Woodbury):
    least_ridge = 1e-26

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        entries = costs.blocks * costs.work.n * costs.work.d
        is_possible = costs.problem.penalty.is_strongly_convex and entries <= MOST_ENTRIES
        if not is_possible or (woodbury := Woodbury.offer(costs)) is None:
            return None
        passes = SVD_WORK * entries * costs.work.n / costs.iteration
        return Offer(passes, woodbury.due + max(passes / 8, PATIENCE))

    def factorise(self) -> None:
        self.root = np.sqrt(self.inverse[:-1])
        self.parts = []
        for roots in self.roots:
            rows = self.sample.block.rmatvec(np.diag(roots))
            # The intercept is eliminated, which is to centre the columns.
            level = (float(roots @ roots) or 1e-300) if self.problem.fit_intercept else np.inf
            mean = roots @ rows[:, :-1] / level
            whitened = (rows[:, :-1] - roots[:, None] * mean) * self.root
            _, sizes, basis = np.linalg.svd(whitened, full_matrices=False)
            self.parts.append((level, mean, basis, 1 / (1 + sizes * sizes)))

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = np.empty(gradient.shape)
        for output, row in enumerate(gradient):
            level, mean, basis, shrinkage = self.parts[output % len(self.parts)]
            rest = (row[:-1] - mean * row[-1]) * self.root
            inside = basis @ rest
            rest -= inside @ basis
            # A second projection, since what the first leaves is not shrunk.
            rest -= (basis @ rest) @ basis
            solved[output, :-1] = (rest + (shrinkage * inside) @ basis) * self.root
            solved[output, -1] = row[-1] / level - mean @ solved[output, :-1]
        return solved
