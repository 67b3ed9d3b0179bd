"""For fewer rows than columns: the Hessian, inverted through the rows by Woodbury's formula."""

import numpy as np

from gdfast._core import dot, kernels
from gdfast._solvers.precondition.base import TINY
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.sampled import SampledPreconditioner
from gdfast._types import Array

MOST_OVERWEIGHT = 5e3  # a looser bound is of no use


class Woodbury(SampledPreconditioner):
    has_true_scale = True
    least_ridge = 3e-14  # of a row's curvature: with less, the subtraction loses every digit

    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        return costs.matrix_offer(costs.work.n, costs.work.outer_gram()) if costs.is_wide else None

    def assemble(self, theta: Array) -> None:
        problem = self.problem
        free = self.columns.free
        block = self.sample.block
        weights = [self._row_weights(c) for c in range(self.descent.costs.blocks)]
        self.roots = np.sqrt(np.array(weights) / problem.source.targets.weight)
        self.mean_curvature = float((self.roots**2).sum()) / len(self.roots) or TINY
        row_weights = np.ascontiguousarray(self.roots.T**2)
        self.first_moments = block.rmatvec(row_weights).mean(axis=0)
        self.second_moments = block.rmatvec(row_weights, squared=True)
        least = self.least_ridge * problem.d * self._column_curvatures().mean(axis=0)
        ridge = np.append(problem.penalty.hessian, 0.0)
        self.inverse = free / (np.maximum(ridge, least) + ~free)
        excess = float(np.fmax(least[:-1] / ridge[:-1], 1.0).max())
        self.is_accurate = excess == 1
        is_bounded = excess < MOST_OVERWEIGHT and not problem.loss.couples_outputs
        self.overweight = 2 * excess if is_bounded else np.inf
        self.factorise()

    def factorise(self) -> None:
        block = self.sample.block
        products = block.outer_gram(self.inverse)
        self.factors = [
            kernels.Cholesky(products * root * root[:, None] + np.eye(block.n), ridge=1e-16)
            for root in self.roots
        ]
        if self.problem.fit_intercept and self.overweight < np.inf:
            # The intercept was lent a ridge. Only this share of its curvature is its own.
            root = self.roots[:1]
            share = self.inverse[-1] * dot(root, self.factors[0].solve(root))
            is_bounded = share * MOST_OVERWEIGHT > self.overweight
            self.overweight = self.overweight / min(share, 1.0) if is_bounded else np.inf
            self.is_accurate &= is_bounded

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        block = self.sample.block
        scores = self.roots * block.matvec(gradient * self.inverse).T
        for output, row in enumerate(scores):
            row[:] = self.factors[output % len(self.factors)].solve(np.array([row]))
        explained = block.rmatvec(np.ascontiguousarray((self.roots * scores).T))
        solved: Array = (gradient - explained) * self.inverse
        return solved
