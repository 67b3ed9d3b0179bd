"""Softmax's Hessian where the columns are almost collinear: each class's block is whitened first.

Adding the same to every class changes no loss. That direction is left out of the matrix, by
holding the first class still, and the penalty alone settles it.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._types import Array

LEAST_EIGENVALUE = 1e-13  # of the whitened matrix, whose diagonal is 1


class Whitened:
    def __init__(
        self,
        block: Block,
        shares: Array,
        curvatures: Array,
        free: Array,
        basis: Callable[[int, Array], Array],
    ) -> None:
        """`shares` holds each class's probabilities, times the roots of the rows' weights.

        `basis` gives rows in which a class's own block, within some columns, is the identity.
        """
        k, width = free.shape
        self.free = free
        # One class that is held at 0 does not restrict the differences between the classes.
        is_whole = free.sum(axis=0) >= k - 1
        # The gradient's sum over the classes is rounding, which must not land on a flat class.
        by_curvature = curvatures / (curvatures.sum(axis=0) + 1e-300)
        self.anchors = np.where(free.all(axis=0), by_curvature, ~free) * is_whole
        moving = free | is_whole
        moving[0] &= ~is_whole
        bases = [basis(c, mask) for c, mask in enumerate(moving)]
        ends = list(pairwise(accumulate(map(len, bases), initial=0)))
        scores = np.zeros((block.n, ends[-1][1]))
        embedded = np.zeros((ends[-1][1], k, width))
        for c, (start, stop) in enumerate(ends):
            if stop > start:
                scores[:, start:stop] = shares[c, :, None] * block.matvec(bases[c])
                embedded[start:stop, c] = bases[c]
        matrix = -scores.T @ scores
        for start, stop in ends:
            matrix[start:stop, start:stop] = np.eye(stop - start)
        values, vectors = np.linalg.eigh(matrix)
        self.basis = embedded.reshape(-1, k * width)
        self.root = vectors / np.sqrt(np.maximum(np.abs(values), LEAST_EIGENVALUE))

    def solve(self, gradient: Array) -> Array:
        gradient = gradient * self.free
        gradient -= self.anchors * gradient.sum(axis=0)
        whitened = (self.basis @ gradient.ravel()) @ self.root
        step = ((self.root @ whitened) @ self.basis).reshape(gradient.shape)
        return np.asarray(step - (self.anchors * step).sum(axis=0))


def best_common_shift(theta: Array, penalty: kernels.Penalty) -> Array:
    """Theta less, in each column, the number that leaves the least penalty."""
    k = len(theta)
    shift = theta.mean(axis=0)
    if not penalty.is_smooth:
        # Li and Osher's median formula: the minimum is a kink, or where one parabola is least.
        pull = penalty.l1 / (penalty.l2 or 1e-200) * np.linspace(-1, 1, k + 1)[:, None]
        shift[:-1] = np.median(np.vstack([theta, shift + pull]), axis=0)[:-1]
    return np.asarray(theta - shift)
