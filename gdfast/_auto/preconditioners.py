"""Three estimates of the curvature: a matrix from a sample, its wide twin, and its diagonal."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from gdfast._auto.columns import Columns
from gdfast._auto.factor import Factor, Rows, factorise
from gdfast._auto.lasso import minimise_model
from gdfast._core import kernels
from gdfast._cost import Cost
from gdfast._data.block import Block, LossCode
from gdfast._types import Array

TINY = 1e-30  # of the typical curvature: keeps a flat direction from dividing by zero


class Preconditioner(ABC):
    level: float  # the rows' mean curvature

    @abstractmethod
    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """The inverse curvature times the gradient, within the `free` parameters."""


class Full(Preconditioner):
    """A (d + 1) x (d + 1) matrix for all outputs, or one for each column of `curvatures`."""

    def __init__(
        self, cost: Cost, columns: Columns, block: Block, curvatures: Array | None, careful: bool
    ) -> None:
        self.cost, self.columns, self.block, self.careful = cost, columns, block, careful
        self.weights = [block.weights] if curvatures is None else list(curvatures.T.copy())
        self.matrices = [block.gram(weights) for weights in self.weights]
        self.level = 0.0
        for matrix in self.matrices:
            matrix /= cost.source.targets.weight
            matrix.ravel()[: -1 : cost.d + 2] += cost.ridge
            self.level += float(matrix[-1, -1]) / len(self.matrices)
        self.factors: dict[int, tuple[bytes, Factor]] = {}

    def factor(self, output: int, free: Array) -> Factor:
        key, factor = self.factors.get(output, (b"", None))
        if factor is None or key != free.tobytes():
            which = output % len(self.matrices)
            matrix = self.matrices[which]
            matrix = matrix if free.all() else matrix[np.ix_(free, free)]
            factor = factorise(matrix, partial(self._rows, which, free), self.careful)
            self.factors[output] = free.tobytes(), factor
        return factor

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        shared = free is None and len(self.matrices) == 1
        if shared and self.columns.all_free:
            return self.factor(0, self.columns.free).solve(gradient)
        solved = np.zeros(gradient.shape)
        for output in range(1 if shared else len(gradient)):
            mask = self.columns.free if free is None else free[output]
            outputs = slice(None) if shared else slice(output, output + 1)
            if mask.any():
                solved[outputs, mask] = self.factor(output, mask).solve(gradient[outputs, mask])
        return solved

    def nullity(self) -> int:
        return self.factor(0, self.columns.free).nullity

    def probes(self, count: int, seed: int) -> Array:
        free, probes = self.columns.free, np.zeros((count, self.cost.d + 1))
        noise = np.random.default_rng(seed).standard_normal((count, int(free.sum())))
        for i in range(count):
            probes[i, free] = self.factor(i % len(self.matrices), free).probes(noise[i : i + 1])[0]
        return probes

    def l1_minimum(self, theta: Array, gradient: Array) -> Array:
        """Where the quadratic model at theta, plus the L1 penalty, is lowest."""
        target, free = theta.copy(), np.flatnonzero(self.columns.free[:-1])
        l1 = np.full(len(free), self.cost.l1)
        for output, (x, slope) in enumerate(zip(theta, gradient, strict=True)):
            whole = self.matrices[output % len(self.matrices)]
            # The intercept follows the coefficients, which is to centre the columns.
            level = whole[-1, -1] + TINY * self.level if self.cost.fit_intercept else np.inf
            mean = whole[-1, free] / level
            matrix = whole[np.ix_(free, free)] - np.outer(mean, whole[-1, free])
            least = 1e-14 * whole.diagonal()[free] + TINY * self.level * self.columns.square[free]
            matrix.flat[:: len(free) + 1] = np.maximum(matrix.diagonal(), 0.0) + least
            target[output, free] = minimise_model(matrix, slope[free] - mean * slope[-1], x[free], l1)
            target[output, -1] -= slope[-1] / level + mean @ (target[output, free] - x[free])
        return target

    def _rows(self, which: int, free: Array) -> Rows:
        block, weights, weight = self.block, self.weights[which], self.cost.source.targets.weight
        root = np.sqrt((np.ones(block.n) if weights is None else weights) / weight)[:, None]
        ridge = np.append(self.cost.ridge, 0.0)[free]
        penalty = np.sqrt(ridge)[:, None]

        def times(vectors: Array) -> Array:
            theta = np.zeros((vectors.shape[1], block.d + 1))
            theta[:, free] = vectors.T
            return np.vstack([root * block.scores(theta), penalty * vectors])

        def back(values: Array) -> Array:
            sums: Array = block.combine(root * values[: block.n])[:, free].T
            return sums + penalty * values[block.n :]

        level = self.matrices[which][-1, -1] or 1.0
        scale = np.sqrt(level * self.columns.square[free] + ridge)
        return Rows(times, back, scale, np.sqrt(level * self.columns.raw_square[free] + ridge))


class Centred(Preconditioner):
    """Solves for centred columns, on which the intercept is nearly independent of the rest."""

    mean: Array  # (d,) or (k, d); zero without an intercept

    @abstractmethod
    def solve_centred(self, gradient: Array) -> Array:
        """May overwrite its argument."""

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        centred = gradient.copy()
        centred[:, :-1] -= self.mean * gradient[:, -1:]
        if free is not None:
            centred *= free
        solved = self.solve_centred(centred)
        solved[:, -1] -= np.einsum("...j,...j->...", solved[:, :-1], self.mean)
        return solved


class Wide(Centred):
    """For fewer rows than columns: the same matrix, inverted through the rows (Woodbury)."""

    def __init__(self, cost: Cost, columns: Columns, block: Block, curvatures: Array | None) -> None:
        if curvatures is None:
            curvatures = (np.ones(block.n) if block.weights is None else block.weights)[:, None]
        self.roots = np.sqrt(curvatures.T / cost.source.targets.weight)
        self.level = float((self.roots**2).sum()) / len(self.roots) or TINY
        self.mean = columns.mean[:-1] * cost.fit_intercept
        # The least ridge that keeps the subtraction in Woodbury's formula accurate.
        least = 1e-11 * cost.d * self.level * columns.variance
        self.scale = columns.free / np.sqrt(np.append(cost.ridge, 0.0) + least + ~columns.free)
        self.rows = np.ones((block.n, cost.d + 1))
        np.subtract(block.take(np.arange(block.n)).X, self.mean, out=self.rows[:, :-1])
        self.rows *= self.scale
        products = self.rows @ self.rows.T
        self.lower = [
            np.linalg.cholesky(products * root * root[:, None] + np.eye(block.n))
            for root in self.roots
        ]

    def solve_centred(self, gradient: Array) -> Array:
        gradient *= self.scale
        scores = self.roots * (gradient @ self.rows.T)
        for output in range(len(scores)):
            kernels.solve_factored(self.lower[output % len(self.lower)], scores[output, None])
        gradient -= (self.roots * scores) @ self.rows
        gradient *= self.scale
        return gradient


def _column_curvatures(code: LossCode, theta: Array, block: Block) -> tuple[Array, Array]:
    curvatures = block.curvatures(code, theta)
    return block.combine(curvatures), block.combine(curvatures, squared=True)


class Diagonal(Centred):
    """Feature scaling, weighted by each row's curvature. Takes any number of columns."""

    def __init__(self, cost: Cost, columns: Columns, code: LossCode | None, theta: Array) -> None:
        """`code` is None where the curvature is 1 for every row."""
        self.level, self.mean, diagonal = 1.0, columns.mean[:-1], columns.variance.copy()
        if code is not None:
            first, diagonal = cost.source.total(partial(_column_curvatures, code, theta))
            self.mean = first[:, :-1] / (first[:, -1:] + 1e-300)
            if cost.fit_intercept:
                diagonal[:, :-1] -= self.mean * first[:, :-1]
            diagonal /= cost.source.targets.weight
            self.level = float(diagonal[:, -1].mean()) or TINY
            np.maximum(diagonal, 1e-6 * self.level * columns.variance, out=diagonal)
        self.mean = self.mean * cost.fit_intercept
        diagonal[..., :-1] += cost.ridge
        self.inverse = columns.free / (diagonal + ~columns.free)

    def solve_centred(self, gradient: Array) -> Array:
        gradient *= self.inverse
        return gradient
