"""Softmax's Hessian with the terms between classes, which `Gram` leaves out."""

from itertools import combinations

import numpy as np

from gdfast._core import kernels
from gdfast._solvers.precondition.base import TINY
from gdfast._solvers.precondition.cost_model import WIDEST_MATRIX, CostModel, Offer
from gdfast._solvers.precondition.gram import Gram
from gdfast._solvers.precondition.whitened import Whitened, best_common_shift
from gdfast._types import Array

RIDGE = 1e-12  # adding the same to every class changes nothing, so the matrix is singular
CHEAP_PASSES = 10  # fewer than it saves on any problem
UPDATES = 3  # that it needs to reach the minimum


class JointGram(Gram):
    @classmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        side = costs.blocks * (costs.problem.d + 1)
        is_coupled = costs.problem.loss.couples_outputs
        if not is_coupled or side > WIDEST_MATRIX or (gram := Gram.offer(costs)) is None:
            return None
        passes = (
            costs.blocks * gram.update_passes / 2
            + side**3 * kernels.WORK_OF_CHOLESKY / costs.iteration
        )
        return gram._replace(due=max(UPDATES * passes if passes > CHEAP_PASSES else 0, gram.due))

    def assemble(self, theta: Array) -> None:
        super().assemble(theta)
        self.factored: tuple[bytes, kernels.Cholesky] | None = None
        block = self.sample.block
        k, width = theta.shape
        scores = block.matvec(theta).T
        probabilities = np.exp(scores - scores.max(axis=0), order="C")
        probabilities /= probabilities.sum(axis=0)
        weights = block.response.weights_or_ones() / self.problem.source.targets.weight
        self.shares = np.sqrt(weights) * probabilities
        self.whitened: tuple[bytes, Whitened] | None = None
        least = TINY * self._column_curvatures()
        joint = np.empty((k, width, k, width))
        for a, matrix in enumerate(self.matrices):
            joint[a, :, a] = matrix + np.diag(least[a])
        for a, b in combinations(range(k), 2):
            joint[a, :, b] = -block.gram(self.shares[a] * self.shares[b])
            joint[b, :, a] = joint[a, :, b]
        self.joint = joint.reshape(k * width, k * width)

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        mask = np.tile(self.columns.free, len(gradient)) if free is None else free.ravel()
        if self.is_careful:
            return self._whitened(mask.reshape(gradient.shape)).solve(gradient)
        if self.factored is None or self.factored[0] != mask.tobytes():
            self.factored = mask.tobytes(), kernels.Cholesky(self.joint, mask, RIDGE)
        return self.factored[1].solve(gradient.reshape(1, -1)).reshape(gradient.shape)

    def _whitened(self, free: Array) -> Whitened:
        if self.whitened is None or self.whitened[0] != free.tobytes():
            curvatures = self._column_curvatures()
            whitened = Whitened(self.sample.block, self.shares, curvatures, free, self._basis)
            self.whitened = free.tobytes(), whitened
        return self.whitened[1]

    def _basis(self, output: int, free: Array) -> Array:
        return self._factor(output, free).probes(np.eye(int(free.sum())))

    def recentred(self, theta: Array) -> Array:
        return best_common_shift(theta, self.problem.penalty) if self.is_careful else theta

    def proximal_point(self, theta: Array, gradient: Array) -> Array | None:
        if self.is_careful:
            return None
        target = theta.copy()
        free = np.tile(self.columns.free, len(theta))
        least = np.zeros(theta.size)
        self.problem.penalty.proximal_newton(target, gradient, self.joint, free, least)
        self.centre_outputs(target)
        return target
