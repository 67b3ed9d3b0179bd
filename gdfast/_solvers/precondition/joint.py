"""The curvature of softmax with the terms between classes, which `Full` leaves out."""

from itertools import combinations

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.precondition.factor import Cholesky
from gdfast._solvers.precondition.gram import TINY, Gram, within
from gdfast._types import Array

# Adding the same to every class changes nothing, so the matrix is singular without this.
RIDGE = 1e-12


class JointGram(Gram):
    def __init__(
        self,
        problem: Problem,
        columns: ColumnStatistics,
        block: Block,
        curvatures: Array | None,
        theta: Array,
    ) -> None:
        super().__init__(problem, columns, block, curvatures, careful=False)
        scores, (k, width) = block.matvec(theta).T, theta.shape
        chances = np.exp(scores - scores.max(axis=0), order="C")
        chances /= chances.sum(axis=0)
        weights = (
            1.0 if block.response.weights is None else block.response.weights
        ) / problem.source.targets.weight
        joint = np.empty((k, width, k, width))
        for a, matrix in enumerate(self.matrices):
            joint[a, :, a] = matrix + np.diag(TINY * (self.level or 1.0) * columns.square)
        for a, b in combinations(range(k), 2):
            joint[a, :, b] = joint[b, :, a] = -block.gram(weights * chances[a] * chances[b])
        self.joint = joint.reshape(k * width, k * width)
        self.free = np.tile(columns.free, k)
        self.factored: tuple[bytes, Cholesky] | None = None

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        mask, solved = self.free if free is None else free.ravel(), np.zeros(gradient.shape)
        if mask.any():
            if self.factored is None or self.factored[0] != mask.tobytes():
                self.factored = (
                    mask.tobytes(),
                    Cholesky(within(self.joint, mask.nonzero()[0]), RIDGE),
                )
            solved.ravel()[mask] = self.factored[1].solve(gradient.ravel()[None, mask])[0]
        return solved

    def l1_minimum(self, theta: Array, gradient: Array) -> Array:
        target, l1, free = theta.copy(), np.full(theta.shape, self.problem.penalty.l1), self.free
        l1[:, -1] = 0
        kernels.minimise_l1_model(
            self.joint,
            gradient.ravel(),
            target.ravel(),
            l1=l1.ravel(),
            free=free.nonzero()[0],
            least_curvature=np.zeros(len(free)),
        )
        kernels.centre_outputs(target, self.problem.d)
        return target
