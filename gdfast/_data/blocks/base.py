"""Rows in memory, and the kernels' sums over them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdfast._core import kernels
from gdfast._data import scipy_sparse as sparse
from gdfast._data.moments import Moments
from gdfast._data.targets import TargetKind, as_targets, as_weights
from gdfast._data.validation import (
    as_floats,
    column_names,
    place,
    refuse_non_finite,
    require_finite,
    require_table,
)
from gdfast._types import Array, Matrix

VALUES_PER_SLAB = 2**21
WIDTH_FOR_BLAS = 1500  # from here on it makes a Gram matrix faster than the kernels


class LossCode(NamedTuple):
    name: str
    low: float = 0.0
    high: float = 0.0
    width: float = 0.0
    damping: float = 0.0

    def kernel(self) -> kernels.LossFunction:
        return kernels.LossFunction(
            self.name, low=self.low, high=self.high, width=self.width, damping=self.damping
        )


class Block:
    """Checked X (dense or CSR), y of shape (n, outputs) and weights.

    Dense rows have `origin` subtracted as they are read.
    """

    def __init__(
        self,
        X: Matrix,
        y: Array | None = None,
        weights: Array | None = None,
        threads: int = 1,
        origin: Array | None = None,
        first_row: int = 0,
        names: tuple[str, ...] | None = None,
    ) -> None:
        self.X, self.y, self.weights, self.threads = X, y, weights, threads
        self.origin, self.first_row, self.names = origin, first_row, names
        self.n: int = X.shape[0]
        self.d: int = X.shape[1]
        self.sparse = not isinstance(X, np.ndarray)
        self.stored: int = len(X.data) if self.sparse else X.size
        if self.sparse:
            self.rows = kernels.csr_rows(*sparse.parts(X), y, weights)
        else:
            self.rows = kernels.dense_rows(X, y, weights, origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.y, self.weights, self.threads, self.origin)

    def _with(self, X: Matrix, weights: Array | None, origin: Array | None) -> "Block":
        return Block(X, self.y, weights, self.threads, origin, self.first_row, self.names)

    def reweighted(self, weights: Array | None) -> "Block":
        return self._with(self.X, weights, self.origin)

    def in_row_order(self) -> "Block":
        """A copy, if the entries of a row lie apart."""
        if self.sparse or self.d == 1 or self.X.strides[1] == self.X.itemsize:
            return self
        return self._with(np.ascontiguousarray(self.X), self.weights, self.origin)

    def shifted(self, origin: Array | None) -> "Block":
        """X - origin. If sparse, the columns that move must have no zeros."""
        if origin is None:
            return self
        if not self.sparse:
            total = origin if self.origin is None else self.origin + origin
            return self._with(self.X, self.weights, total)
        X = self.X
        moved = sparse.from_parts(X.data - origin[X.indices], X.indices, X.indptr, X.shape)
        return self._with(moved, self.weights, None)

    def slabs(self, width: int) -> Iterator["Block"]:
        """Parts so short that `width` values for each of their rows take little memory."""
        step = VALUES_PER_SLAB // width + 1
        if self.n <= step:
            yield self
            return
        for start in range(0, self.n, step):
            rows, first = slice(start, start + step), self.first_row + start
            y, weights = (
                None if array is None else array[rows] for array in (self.y, self.weights)
            )
            yield Block(self.X[rows], y, weights, self.threads, self.origin, first, self.names)

    def take(self, rows: Array, multiplier: Array | float | None = None) -> "Block":
        """A copy of some rows, with their weights multiplied."""
        if self.sparse:
            X = self.X[rows]
        else:
            X = np.empty((len(rows), self.d))
            kernels.copy_rows(self.rows, rows, X, self.threads)
        weights = None if self.weights is None else self.weights[rows]
        if multiplier is not None:
            weights = multiplier * (np.ones(len(rows)) if weights is None else weights)
        return Block(X, None if self.y is None else self.y[rows], weights, self.threads)

    def loss(self, code: LossCode, theta: Array) -> float:
        return kernels.sum_loss(self.rows, code.kernel(), theta, None, None, self.threads)[0]

    def loss_gradient(self, code: LossCode, theta: Array) -> tuple[float, Array]:
        gradient = np.empty(theta.shape)
        return kernels.sum_loss(self.rows, code.kernel(), theta, gradient, None, self.threads)[
            0
        ], gradient

    def hessp(self, code: LossCode, theta: Array, direction: Array) -> Array:
        product = np.empty(theta.shape)
        kernels.sum_hessian_product(
            self.rows, code.kernel(), theta, direction, product, self.threads
        )
        return product

    def matvec(self, theta: Array, squared: bool = False) -> Array:
        scores = np.empty((self.n, len(theta)))
        kernels.score_rows(self.rows, None, theta, scores, squared, self.threads)
        return scores

    def curvatures(self, code: LossCode, theta: Array) -> Array:
        """Each row's weighted second derivative, for each output."""
        curvatures = np.empty((self.n, len(theta)))
        kernels.score_rows(self.rows, code.kernel(), theta, curvatures, False, self.threads)
        return curvatures

    def rmatvec(self, factors: Array, squared: bool = False) -> Array:
        """factors' (X, 1), for factors of shape (n, k)."""
        sums = np.empty((factors.shape[1], self.d + 1))
        kernels.sum_rows(self.rows, factors, sums, squared, self.threads)
        return sums

    def gram(self, weights: Array | None = None) -> Array:
        """(X, 1)' diag(weights) (X, 1), by default with the rows' own weights."""
        gram = np.zeros((self.d + 1, self.d + 1))
        if self.sparse or self.d < WIDTH_FOR_BLAS:
            kernels.sum_gram(self.rows, weights, gram, self.threads)
            return gram
        weights = self.weights if weights is None else weights
        for rows in np.array_split(np.arange(self.n), self.n // self.d + 1):
            part = np.column_stack([self.take(rows).X, np.ones(len(rows))])
            if weights is not None:
                part *= np.sqrt(weights[rows, None])
            gram += part.T @ part
        return gram

    def row_products(self, weights: Array) -> Array:
        """(X, 1) diag(weights) (X, 1)'"""
        root = np.sqrt(weights[:-1])
        if self.sparse:
            scaled = self.X.multiply(root).tocsr()
            products: Array = (scaled @ scaled.T).toarray()
        else:
            scaled = self.take(np.arange(self.n)).X
            scaled *= root
            products = scaled @ scaled.T
        products += weights[-1]
        return products

    def moments(self) -> Moments:
        """Also checks that X is finite. For a block without an origin."""
        rows, weight, first = self.n, float(self.n), 0
        if self.weights is not None:
            rows, weight = int(np.count_nonzero(self.weights)), float(self.weights.sum())
            first = int(self.weights.argmax())
        # Sums about a value from the data lose no digits, and are exactly 0 for a constant.
        pivot = np.zeros(self.d) if self.sparse else self.X[first].astype(np.float64)
        moments = Moments(rows, weight, self._columns_about(pivot, weight))
        if self.sparse and (distant := moments.distant()).any():
            pivot = np.where(distant, self.X[[first]].toarray()[0], pivot)
            moments.columns[1:] = self.shifted(pivot)._columns_about(pivot, weight)[1:]
        return moments

    def _columns_about(self, pivot: Array, weight: float) -> Array:
        columns = np.empty((3, self.d))
        if (
            extreme := kernels.column_moments(self.rows, pivot, weight, columns, self.threads)
        ) >= 0:
            self.require_finite()
            raise ValueError(
                f"X has values too large or too small to square in column {extreme}; rescale it "
                "to between 1e-140 and 1e140"
            )
        return columns

    def require_finite(self) -> None:
        """Slow, so called only once a sum has come out non-finite, to say where."""
        if not self.sparse:
            for slab in self.slabs(self.d):
                require_finite("X", slab.X, slab.first_row, self.names)
        elif not (finite := np.isfinite(self.X.data)).all():
            entry = int(finite.argmin())
            position = sparse.row_of(self.X, entry), int(self.X.indices[entry])
            refuse_non_finite("X", self.X.data[entry], place(position, self.first_row))


def as_features(X: Matrix, threads: int, first_row: int = 0) -> Matrix:
    if type(X) is not np.ndarray and sparse.is_sparse(X):
        return sparse.as_csr(X, threads)
    array = as_floats("X", X, first_row)
    require_table(array.shape)
    return array


def as_block(
    X: Matrix, y: Any, sample_weight: Any, kind: TargetKind, threads: int, first_row: int = 0
) -> Block:
    """Checks forms and shapes. The values of X and y are checked by their first sums."""
    features = as_features(X, threads, first_row)
    n = features.shape[0]
    targets, weights = as_targets(y, n, kind, first_row), as_weights(sample_weight, n, first_row)
    return Block(features, targets, weights, threads, None, first_row, column_names(X))


def join(blocks: list[Block], threads: int) -> Block:
    """One block of all the rows, from blocks without an origin."""
    if len(blocks) == 1:
        return Block(blocks[0].X, blocks[0].y, blocks[0].weights, threads)
    matrices = [block.X for block in blocks]
    X = sparse.stack(matrices) if any(b.sparse for b in blocks) else np.concatenate(matrices)
    weights = None
    if any(block.weights is not None for block in blocks):
        weights = np.concatenate([np.ones(b.n) if b.weights is None else b.weights for b in blocks])
    return Block(X, np.concatenate([b.y for b in blocks if b.y is not None]), weights, threads)
