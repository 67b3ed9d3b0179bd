"""Rows in a float32 or float64 array of any strides."""

from typing import Self

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks.base import Block
from gdfast._data.moments import Moments
from gdfast._data.validation import is_memory_mapped, require_finite
from gdfast._types import Array

WIDTH_FOR_BLAS = 1500  # from here on it makes a Gram matrix faster than the kernels


class DenseBlock(Block):
    skips_zeros = False

    def _borrow(self) -> None:
        self.stored = self.X.size
        self.rows = kernels.dense_rows(self.X, self.response.y, self.response.weights, self.origin)

    def _copy_rows(self, rows: Array) -> Array:
        return kernels.copy_rows(self.rows, rows, self.threads)

    def _column_moments(self, rows: int, weight: float, pivot_row: int) -> Moments:
        pivot = self.X[pivot_row].astype(np.float64)
        return Moments(rows, weight, self._moments_about(pivot, weight))

    def shifted(self, origin: Array | None) -> Self:
        if origin is None:
            return self
        total = origin if self.origin is None else self.origin + origin
        return self._with(self.X, self.response, total)

    def for_row_access(self) -> Self:
        if self.d == 1 or self.X.strides[1] == self.X.itemsize or is_memory_mapped(self.X):
            return self
        return self._with(np.ascontiguousarray(self.X), self.response, self.origin)

    def take_columns(self, columns: Array) -> Self:
        # `take` is the faster on C order, but would first copy all of any other X.
        X = self.X.take(columns, 1) if self.X.flags.c_contiguous else self.X[:, columns]
        origin = None if self.origin is None else self.origin[columns]
        return type(self)(X, self.response, self.threads, origin=origin)

    def scaled_rows(self, factors: Array) -> Self:
        X = self._copy_rows(np.arange(self.n))
        X *= factors[:, None]
        return self._with(X, self.response, None)

    def copy_standardised(
        self, rows: Array, row_scale: Array, columns: slice, centre: Array, scale: Array, out: Array
    ) -> None:
        """out = row_scale[:, None] * (X[rows] - centre) * scale, within some columns."""
        centre = centre[columns] if self.origin is None else (centre + self.origin)[columns]
        part = kernels.dense_rows(self.X[:, columns])
        kernels.copy_standardised(part, rows, row_scale, centre, scale[columns], out)

    def spread(self, weights: Array) -> tuple[Array, Array]:
        """Each column's weighted mean and variance."""
        pivot = self._copy_rows(np.array([weights.argmax()]))[0]
        columns = np.empty((3, self.d))
        rows = self.reweighted(weights).rows
        kernels.column_moments(rows, pivot, float(weights.sum()), columns, self.threads)
        return columns[1], columns[2]

    def gram(self, weights: Array | None = None) -> Array:
        if self.d < WIDTH_FOR_BLAS:
            return super().gram(weights)
        gram = np.zeros((self.d + 1, self.d + 1))
        weights = self.response.weights if weights is None else weights
        for rows in np.array_split(np.arange(self.n), self.n // self.d + 1):
            part = np.column_stack([self._copy_rows(rows), np.ones(len(rows))])
            if weights is not None:
                part *= np.sqrt(weights[rows, None])
            gram += part.T @ part
        return gram

    def outer_gram(self, weights: Array) -> Array:
        scaled = self._copy_rows(np.arange(self.n))
        scaled *= np.sqrt(weights[:-1])
        products: Array = scaled @ scaled.T
        products += weights[-1]
        return products

    def require_finite(self) -> None:
        for slab in self.slabs(self.d):
            require_finite("X", slab.X, slab.first_row, self.names)
