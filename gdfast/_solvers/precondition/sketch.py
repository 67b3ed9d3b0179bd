"""The inverse of I + S'S, where S holds some dense rows, centred, scaled and weighted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import DenseBlock
from gdfast._solvers.precondition.panel_cholesky import PanelCholesky
from gdfast._types import Array

SLAB_LENGTH = 1024  # of the side that is summed over: enough for BLAS to reach its speed
POWER_STEPS = 3


@dataclass(kw_only=True)
class Sketch:
    """It factorises S S' or S'S, whichever is smaller. Vectors end in an intercept of 0."""

    block: DenseBlock
    rows: Array
    row_scale: Array
    centre: Array
    scale: Array
    dtype: type
    may_copy: bool  # or else a solve reads the whole block twice

    def __post_init__(self) -> None:
        m = len(self.rows)
        d = self.block.d
        threads = self.block.threads
        self.is_by_rows = m < d
        self.copy = None
        slabs: Iterator[Array]
        if not self.is_by_rows:
            slabs = (slab.T for slab in self._row_slabs())
        elif self.may_copy:
            self.copy = DenseBlock(self._part(slice(None), slice(None)), threads=threads)
            slabs = iter([self.copy.X])
        else:
            slabs = self._column_slabs()
        self.factor = PanelCholesky(min(m, d), slabs, self.dtype, threads)

    def _part(self, rows: slice, columns: slice, buffer: Array | None = None) -> Array:
        shape = len(self.rows[rows]), len(self.scale[columns])
        buffer = np.empty(math.prod(shape), self.dtype) if buffer is None else buffer
        out = buffer[: math.prod(shape)].reshape(shape)
        self.block.copy_standardised(
            self.rows[rows], self.row_scale[rows], columns, self.centre, self.scale, out
        )
        return out

    def _row_slabs(self) -> Iterator[Array]:
        buffer: Array = np.empty(SLAB_LENGTH * self.block.d, self.dtype)
        for start in range(0, len(self.rows), SLAB_LENGTH):
            yield self._part(slice(start, start + SLAB_LENGTH), slice(None), buffer)

    def _column_slabs(self) -> Iterator[Array]:
        buffer: Array = np.empty(SLAB_LENGTH * len(self.rows), self.dtype)
        for start in range(0, self.block.d, SLAB_LENGTH):
            yield self._part(slice(None), slice(start, start + SLAB_LENGTH), buffer)

    def solve(self, vectors: Array) -> Array:
        if not self.is_by_rows:
            solved = np.zeros(vectors.shape)
            solved[:, :-1] = self.factor.solve(vectors[:, :-1])
            return solved
        # Woodbury's formula.
        explained = self._rmatvec(self.factor.solve(self._matvec(vectors).T).T)
        explained[:, -1] = 0
        return kernels.add_multiple(vectors, -1.0, explained)

    def _centring(self) -> kernels.Centring:
        return kernels.Centring(np.append(self.centre, 1.0)[None], True)

    def _matvec(self, vectors: Array) -> Array:
        if self.copy is not None:
            return self.copy.matvec(vectors)
        scores = self.block.matvec(self._centring().step(vectors, self.scale))
        return np.asarray(scores[self.rows] * self.row_scale[:, None])

    def _rmatvec(self, factors: Array) -> Array:
        if self.copy is not None:
            return self.copy.rmatvec(np.ascontiguousarray(factors))
        spread = np.zeros((self.block.n, factors.shape[1]))
        spread[self.rows] = factors * self.row_scale[:, None]
        return self._centring().gradient(self.block.rmatvec(spread), self.scale)

    def largest_share(self, part: Array) -> float:
        """The most that a diagonal `part` of the I makes up of the whole, in any direction.

        It is estimated from below, by the power method.
        """
        root = np.sqrt(np.append(part, 0.0))
        vector = np.random.default_rng(0).standard_normal((1, len(root)))
        for _ in range(POWER_STEPS):
            vector = root * self.solve(root * vector / (np.linalg.norm(vector) or 1.0))
        return float(np.linalg.norm(vector))
