"""The inverse of a curvature matrix, however near to singular it is."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._types import EPSILON, Array

# Forming the matrix squares the condition number of the rows, so it says nothing reliable about
# directions weaker than this.
WEAK = 1e-10
ROUNDING = 32 * EPSILON  # of a score, relative to its terms: a smaller one may be 0
SIZE_FOR_LAPACK = 2200  # beyond the cache, its blocks and threads beat the kernel


class Factor(Protocol):
    null: Array  # columns v with x . v far below 1 for the rows behind the matrix, and only those

    def solve(self, vectors: Array) -> Array:
        """The pseudo-inverse times each row."""

    def probes(self, noise: Array) -> Array:
        """Vectors u with mean (x . u)^2 the leverage of x."""


class SquareRoot(NamedTuple):
    """The rows R behind a matrix R'R: a block's, weighted, and then one for each penalty."""

    block: Block
    free: Array  # the columns that the matrix covers
    row_roots: Array
    ridge_roots: Array
    scale: Array  # of each column of R, in the whole data
    magnitude: Array  # the same before any origin was subtracted

    def matvec(self, vectors: Array) -> Array:
        theta = np.zeros((vectors.shape[1], len(self.free)))
        theta[:, self.free] = vectors.T
        return np.vstack([self.row_roots * self.block.matvec(theta), self.ridge_roots * vectors])

    def rmatvec(self, values: Array) -> Array:
        sums = self.block.rmatvec(self.row_roots * values[: self.block.n])[:, self.free].T
        return np.asarray(sums + self.ridge_roots * values[self.block.n :])


def submatrix(matrix: Array, mask: Array) -> Array:
    if mask.all():
        return matrix
    places = mask.nonzero()[0]
    return matrix.take(places, 0).take(places, 1)  # a third of the time of np.ix_


@cache
def _irregular(size: int) -> Array:
    return np.cos(np.arange(1.0, size + 1) ** 2)[None]


def _factor_in_place(matrix: Array) -> bool:
    if len(matrix) < SIZE_FOR_LAPACK:
        return kernels.factor_in_place(matrix)
    try:
        matrix[:] = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


class Cholesky:
    def __init__(self, matrix: Array, ridge: float = 0.0) -> None:
        """`ridge` is a share of the diagonal to add: more is added if the matrix needs it."""
        self.scale = np.sqrt(matrix.diagonal())
        self.lower = matrix.copy()
        self.null = np.empty((len(matrix), 0))
        self.lower.ravel()[:: len(matrix) + 1] *= 1 + ridge
        self.is_positive = _factor_in_place(self.lower)
        if not self.is_positive and 0 < ridge < 1:
            self.lower = Cholesky(matrix, 100 * ridge).lower

    def is_reliable(self) -> bool:
        probe = self.scale * _irregular(len(self.scale))
        return self.is_positive and np.abs(self.solve(probe) * self.scale).max() < 1 / WEAK

    def solve(self, vectors: Array) -> Array:
        solved = vectors.copy()
        kernels.solve_factored(self.lower, solved)
        return solved

    def probes(self, noise: Array) -> Array:
        return self.solve(np.einsum("rj,ij->ri", noise, np.tril(self.lower), order="C"))


class Spectral:
    """Strong directions from the matrix, weak ones from the rows, and null ones left out."""

    def __init__(self, matrix: Array, rows: SquareRoot) -> None:
        scale = rows.scale[:, None]
        values, vectors = np.linalg.eigh(matrix / scale / scale.T)
        is_strong = values > 10 * WEAK * max(values[-1], 1e-200)
        self.basis = vectors[:, is_strong] / np.sqrt(values[is_strong]) / scale
        self.null = weak = vectors[:, ~is_strong] / scale
        if weak.size:
            weak = weak - self.basis @ (self.basis.T @ rows.rmatvec(rows.matvec(weak)))
            _, sizes, turn = np.linalg.svd(np.linalg.qr(rows.matvec(weak), mode="r"))
            weak = weak @ turn.T
            rounding = ROUNDING * np.linalg.norm(weak * rows.magnitude[:, None], axis=0)
            is_real = sizes > rounding
            self.basis = np.hstack([self.basis, weak[:, is_real] / sizes[is_real]])
            self.null = weak[:, ~is_real] / (30 * rounding[~is_real])

    def solve(self, vectors: Array) -> Array:
        solved: Array = (vectors @ self.basis) @ self.basis.T
        return solved

    def probes(self, noise: Array) -> Array:
        probes: Array = noise[:, : self.basis.shape[1]] @ self.basis.T
        return probes


def factorise(matrix: Array, rows: Callable[[], SquareRoot], careful: bool) -> Factor:
    if not careful and (factor := Cholesky(matrix)).is_reliable():
        return factor
    return Spectral(matrix, rows())
