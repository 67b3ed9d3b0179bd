"""Newton's equations for the parameters, factorised by columns or by rows, whichever are fewer.

The matrix is (X, 1)' diag(curvatures) (X, 1) + diag(ridge, 0). The right side is the gradient
(X, 1)' factors + (pull, 0), and the answer is the step against it.
"""

import numpy as np

from gdfast._core import dot, kernels
from gdfast._data.blocks import Block
from gdfast._types import Array

RIDGE = 1e-15  # of the diagonal; more is added if the factorisation needs it


class ByColumns:
    def __init__(self, block: Block, curvatures: Array, ridge: Array, free: Array) -> None:
        self.block = block
        matrix = block.gram(curvatures)
        matrix.ravel()[: -1 : block.d + 2] += ridge
        self.factor = kernels.Cholesky(matrix, free, RIDGE)

    def step(self, factors: Array, pull: Array) -> Array:
        gradient = self.block.rmatvec(factors[:, None])
        gradient[0, :-1] += pull
        return -self.factor.solve(gradient)


class ByRows:
    """It solves for the rows' new factors, from which the step follows without cancellation."""

    def __init__(self, block: Block, curvatures: Array, ridge: Array, free: Array) -> None:
        self.block = block
        self.roots = np.sqrt(curvatures)
        self.inverse = np.append(free[:-1] / ridge, 0.0)
        matrix = block.outer_gram(self.inverse) * self.roots * self.roots[:, None]
        matrix.ravel()[:: block.n + 1] += 1
        self.factor = kernels.Cholesky(matrix, ridge=RIDGE)
        self.per_intercept = self.factor.solve(self.roots[None]) if free[-1] else None

    def step(self, factors: Array, pull: Array) -> Array:
        drift = self.inverse * np.append(pull, 0.0)[None]
        scaled = factors / (self.roots + 1e-300) - self.roots * self.block.matvec(drift).T
        solved = self.factor.solve(scaled)
        intercept = 0.0
        if self.per_intercept is not None:  # it makes the new factors sum to 0
            intercept = -dot(self.roots, solved) / (dot(self.roots, self.per_intercept) or np.inf)
            solved += intercept * self.per_intercept
        step: Array = -drift - self.inverse * self.block.rmatvec((self.roots * solved).T)
        step[0, -1] = intercept
        return step


def factorised(block: Block, curvatures: Array, ridge: Array, free: Array) -> ByColumns | ByRows:
    return (ByRows if 2 * block.n < block.d else ByColumns)(block, curvatures, ridge, free)
