"""For large tables whose columns are correlated with their neighbours, as in spectra and lags."""

import numpy as np

from gdfast._core import kernels
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.drawn import DrawnPreconditioner
from gdfast._types import Array

ROWS = 1500  # whose noise costs about a tenth more passes
ROWS_AT_ONCE = 16
LEAST_RIDGE = 1e-12


class Banded(DrawnPreconditioner):
    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        is_suited = cls.is_needed(costs) and costs.correlation == "neighbours"
        return Offer(update_passes=4, due=0) if is_suited else None

    def build(self, theta: Array) -> None:
        self.measure(theta)
        ridge = self.problem.penalty.hessian
        self.scale = self.inverse_root(self.column_curvatures + ridge)
        rows, scales, _ = self.draw(ROWS)
        self.inverse = kernels.BandedInverse(self.problem.d)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            part = np.empty((len(rows[some]), self.problem.d))
            self.block.copy_standardised(
                rows[some], scales[some], slice(None), self.centre, self.scale, part
            )
            self.inverse.add(part)
        # A column that the drawn rows miss has its own curvature all the same.
        missed = np.maximum(0.5 * self.column_curvatures * self.scale**2 - self.inverse.squares, 0)
        self.inverse.factorise(ridge * self.scale**2 + missed + LEAST_RIDGE)

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = self.inverse.solve(self.centring.gradient(gradient, self.scale))
        return self.centring.step(solved, self.scale, gradient)
