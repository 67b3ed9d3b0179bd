"""The pseudo-inverse of a Gram matrix that is singular, or too near to it for Cholesky."""

from dataclasses import dataclass

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._types import EPSILON, Array

# Forming the matrix squares the condition number of the rows, so it says nothing reliable about
# directions weaker than this.
WEAK = 1e-10
ROUNDING = 32 * EPSILON  # of a score, relative to its terms: a smaller one may be 0


@dataclass(kw_only=True)
class Spectral:
    """Strong directions come from the matrix R'R, weak ones from R, and null ones are left out.

    R's rows are the block's, weighted, and then one for each column's ridge.
    """

    matrix: Array
    free: Array
    block: Block
    row_weights: Array
    ridge: Array
    scale: Array  # of each column of R, in the whole data
    magnitude: Array  # the same before any origin was subtracted

    def __post_init__(self) -> None:
        scale = self.scale[self.free]
        scaled = self.matrix[np.ix_(self.free, self.free)] / scale / scale[:, None]
        values, columns = np.linalg.eigh(scaled)
        vectors = np.zeros((len(values), len(self.free)))
        vectors[:, self.free] = columns.T / scale
        is_strong = values > 10 * WEAK * values.max(initial=1e-200)
        self.basis = vectors[is_strong] / np.sqrt(values[is_strong, None])
        # Rows v with x . v far below 1 for the rows behind the matrix, and only for those.
        self.null = weak = vectors[~is_strong]
        self.has_weak_directions = False
        if len(weak):
            scores = self.row_weights[:, None] * self.block.matvec(weak)
            weak = weak - self.solve(self.block.rmatvec(scores) + self.ridge * weak)
            scores = np.sqrt(self.row_weights[:, None]) * self.block.matvec(weak)
            rows = np.vstack([scores, (np.sqrt(self.ridge) * weak).T])
            _, sizes, turn = np.linalg.svd(np.linalg.qr(rows, mode="r"))
            weak = turn @ weak
            rounding = ROUNDING * np.linalg.norm(weak * self.magnitude, axis=1)
            is_real = sizes > rounding
            self.has_weak_directions = bool(is_real.any())
            self.basis = np.vstack([self.basis, weak[is_real] / sizes[is_real, None]])
            self.null = weak[~is_real] / (30 * rounding[~is_real, None])

    def solve(self, vectors: Array) -> Array:
        return np.asarray((vectors @ self.basis.T) @ self.basis)

    def probes(self, noise: Array) -> Array:
        return np.asarray(noise[:, : len(self.basis)] @ self.basis)


def lighter_along(null: Array, row: Array, penalty: kernels.Penalty) -> Array:
    """One output's parameters, moved down the penalty along `null`, as far as the first kink."""
    coef = row[:-1]
    slopes = penalty.l2 * coef + penalty.l1 * np.sign(coef)
    direction = -np.linalg.lstsq(null[:, :-1].T, slopes)[0] @ null
    length = 1 / penalty.l2 if penalty.l2 else np.inf
    if penalty.is_smooth:
        return np.asarray(row + length * direction)
    crossings = np.where(coef * direction[:-1] < 0, -coef / direction[:-1], np.inf)
    if (length := min(length, crossings.min())) == np.inf:
        return row
    moved: Array = row + length * direction
    moved[:-1][crossings == length] = 0.0
    return moved
