"""The Cholesky factor of I + A A', for a matrix too large to hold whole in float64.

Only the lower triangle is kept, as panels of rows, which BLAS sums and factorises in place.
The kernels do the solving: BLAS's threads would go on spinning through every pass.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from gdfast._data.blocks import DenseBlock
from gdfast._types import Array

PANEL_ROWS = 256


class PanelCholesky:
    def __init__(self, side: int, slabs: Iterable[Array], dtype: type, threads: int) -> None:
        """`slabs` are A's columns, some at a time. Raises LinAlgError if rounding swamps the I."""
        self.bounds = list(pairwise([*range(0, side, PANEL_ROWS), side]))
        self.threads = threads
        panels = [np.zeros((stop - start, stop), dtype) for start, stop in self.bounds]
        product: Array = np.empty(PANEL_ROWS * side, dtype)
        for slab in slabs:
            for (start, stop), panel in zip(self.bounds, panels, strict=True):
                out = product[: panel.size].reshape(panel.shape)
                panel += np.matmul(slab[start:stop], slab[:stop].T, out=out)
        self.inverses: list[Array] = []  # of the factor's diagonal blocks, in float64
        self.pivots = np.concatenate([self._factorise(panels, i) for i in range(len(panels))])
        self.lefts = [DenseBlock(panel, threads=threads) for panel in panels]
        self.corners = [DenseBlock(inverse, threads=threads) for inverse in self.inverses]

    def _factorise(self, panels: list[Array], number: int) -> Array:
        """Turn a diagonal block and the blocks below it into the factor's. Returns the pivots."""
        start, stop = self.bounds[number]
        left = panels[number][:, :start]
        corner = panels[number][:, start:]
        lower = np.linalg.cholesky(np.eye(stop - start) + (corner - left @ left.T))
        self.inverses.append(inverse := np.tril(np.linalg.inv(lower)))
        corner[:] = 0  # so that a product with the whole panel is one with its left part
        for below in panels[number + 1 :]:
            below[:, start:stop] = (below[:, start:stop] - below[:, :start] @ left.T) @ inverse.T
        return np.asarray(lower.diagonal() ** 2)

    def solve(self, vectors: Array) -> Array:
        """The inverse times each row."""
        solved = np.array(vectors, order="C")
        steps = list(zip(self.bounds, self.lefts, self.corners, strict=True))
        for (start, stop), left, corner in steps:
            if start:
                solved[:, start:stop] -= left.scores(solved[:, :stop], 0.0).T
            solved[:, start:stop] = corner.scores(solved[:, start:stop], 0.0).T
        for (start, stop), left, corner in reversed(steps):
            solved[:, start:stop] = corner.rmatvec(solved[:, start:stop].T.copy())[:, :-1]
            if start:
                solved[:, :start] -= left.rmatvec(solved[:, start:stop].T.copy())[:, :start]
        return solved
