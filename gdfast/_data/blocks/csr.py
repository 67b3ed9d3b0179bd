"""Rows in a checked, canonical CSR matrix."""

from typing import Any, Self

import numpy as np

from gdfast._core import kernels
from gdfast._data import scipy_sparse
from gdfast._data.blocks.base import NO_RESPONSE, Block
from gdfast._data.moments import Moments
from gdfast._data.validation import place, refuse_non_finite
from gdfast._types import Array

COLUMNS_PER_ENTRY = 8  # gathering a coefficient takes about as long as copying this many


class CsrBlock(Block):
    skips_zeros = True

    def _borrow(self) -> None:
        self.stored = len(self.X.data)
        self.rows = scipy_sparse.kernel_rows(self.X, self.response.y, self.response.weights)

    def _copy_rows(self, rows: Array) -> Any:
        return self.X[rows]

    def _column_moments(self, rows: int, weight: float, pivot_row: int) -> Moments:
        moments = Moments(rows, weight, self._moments_about(np.zeros(self.d), weight))
        if (distant := kernels.distant_columns(moments.columns, rows)) is not None:
            pivot = np.where(distant, self.X[[pivot_row]].toarray()[0], np.zeros(self.d))
            moments.columns[1:] = self.shifted(pivot)._moments_about(pivot, weight)[1:]
        return moments

    def _renumbered(self, columns: Array, d: int) -> Self:
        X = scipy_sparse.from_parts(self.X.data, columns, self.X.indptr, (self.n, d))
        return type(self)(X, self.response, self.threads)

    def shifted(self, origin: Array | None) -> Self:
        """The columns that move must have no zeros."""
        if origin is None:
            return self
        X = self.X
        moved = scipy_sparse.from_parts(X.data - origin[X.indices], X.indices, X.indptr, X.shape)
        return self._with(moved, self.response, None)

    def for_keeping(self) -> Self:
        # SciPy's eliminate_zeros moves the other entries in place.
        return self if self.X.data.all() else self._with(self.X.copy(), self.response, None)

    def take_columns(self, columns: Array) -> Self:
        return type(self)(self.X[:, columns], self.response, self.threads)

    def scaled_rows(self, factors: Array) -> Self:
        X = self.X
        data = X.data * np.repeat(factors, np.diff(X.indptr))
        scaled = scipy_sparse.from_parts(data, X.indices, X.indptr, X.shape)
        return self._with(scaled, self.response, None)

    def used_columns(self, also: Array) -> tuple[Array, Self]:
        also = also if len(also) else np.zeros(1, np.intp)  # a table needs a column
        used, ranks = kernels.renumber_columns(self.rows, also)
        return used, self._renumbered(ranks, len(used))

    def scores(self, coef: Array, intercept: Any) -> Array:
        if not 0 < COLUMNS_PER_ENTRY * self.stored < self.d:
            return super().scores(coef, intercept)
        # A column for each entry, which spares a copy of all the coefficients.
        narrow = self._renumbered(np.arange(self.stored), self.stored)
        return narrow.scores(coef.take(self.X.indices, -1), intercept)

    def overlaps(self, among: Array) -> Array:
        X = self.X
        ones = np.ones(self.stored, np.float32)
        pattern = self._with(
            scipy_sparse.from_parts(ones, X.indices, X.indptr, X.shape), NO_RESPONSE, None
        )
        others = pattern.scores(among[None], -1.0)
        return np.asarray(pattern.rmatvec(others)[0, :-1] * among)

    def border(self, weights: Array, columns: Array) -> Array:
        """Some columns of `gram`."""
        return kernels.sum_border(self.rows, weights, columns, self.threads)

    def outer_gram(self, weights: Array) -> Array:
        scaled = self.X.multiply(np.sqrt(weights[:-1])).tocsr()
        products: Array = (scaled @ scaled.T).toarray()
        products += weights[-1]
        return products

    def require_finite(self) -> None:
        if not (finite := np.isfinite(self.X.data)).all():
            entry = int(finite.argmin())
            position = scipy_sparse.row_of(self.X, entry), int(self.X.indices[entry])
            refuse_non_finite("X", self.X.data[entry], place(position, self.first_row, self.names))
