"""Three estimates of the curvature: a matrix from a sample, its wide twin, and its diagonal."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import by_slabs
from gdfast._problem.prepared import ColumnStatistics
from gdfast._problem.problem import Problem
from gdfast._solvers.precondition.factor import Cholesky, Factor, Rows, factorise
from gdfast._types import Array

TINY = 1e-30  # of the typical curvature: keeps a flat direction from dividing by zero


def within(matrix: Array, places: Array) -> Array:
    return matrix.take(places, 0).take(places, 1)  # a third of the time of np.ix_


class Preconditioner(ABC):
    level: float  # the rows' mean curvature

    @abstractmethod
    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """The inverse curvature times the gradient, within the `free` parameters."""


class Gram(Preconditioner):
    """A (d + 1) x (d + 1) matrix for all outputs, or one for each column of `curvatures`."""

    def __init__(
        self,
        problem: Problem,
        columns: ColumnStatistics,
        block: Block,
        curvatures: Array | None,
        careful: bool,
    ) -> None:
        self.problem, self.columns, self.block, self.careful = problem, columns, block, careful
        self.weights = [block.response.weights] if curvatures is None else list(curvatures.T.copy())
        self.matrices = [block.gram(weights) for weights in self.weights]
        self.level, self.squares = 0.0, np.zeros(problem.d + 1)
        for matrix in self.matrices:
            matrix /= problem.source.targets.weight
            self.squares += matrix.diagonal()
            matrix.ravel()[: -1 : problem.d + 2] += problem.penalty.hessian
            self.level += float(matrix[-1, -1]) / len(self.matrices)
        self.factors: dict[int, tuple[bytes, Factor]] = {}

    def factor(self, output: int, free: Array) -> Factor:
        key, factor = self.factors.get(output, (b"", None))
        if factor is None or key != free.tobytes():
            which = output % len(self.matrices)
            matrix = self.matrices[which]
            matrix = matrix if free.all() else within(matrix, free.nonzero()[0])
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

    def column_sizes(self) -> Array:
        """Root mean squares that leave out flat rows, in which rounding does no harm."""
        sizes: Array = np.sqrt(self.squares / (self.squares[-1] or 1.0))
        return sizes

    def null_probe(self, seed: int) -> tuple[int, Array]:
        """The number of directions that the rows do not span, and a random mix of them.

        With L1 they do no harm, since a step along one ends at a zero.
        """
        free, probe = self.columns.free, np.zeros((1, self.problem.d + 1))
        if self.problem.penalty.l1 or not (null := self.factor(0, free).null).size:
            return 0, probe
        mix = np.random.default_rng(seed).standard_normal(null.shape[1])
        probe[0, free] = null @ mix / np.sqrt(len(mix))
        return len(mix), probe

    def _ridged(self, which: int, free: Array) -> Factor:
        least = 1e-9 * (self.level or 1.0) * self.columns.square[free]
        return Cholesky(within(self.matrices[which], free.nonzero()[0]) + np.diag(least), 1e-12)

    def probes(self, count: int, seed: int) -> Array:
        free, probes = self.columns.free, np.zeros((count, self.problem.d + 1))
        noise = np.random.default_rng(seed).standard_normal((count, int(free.sum())))
        for i in range(min(count, shares := len(self.matrices))):
            factor = self._ridged(i, free) if self.problem.penalty.l1 else self.factor(i, free)
            probes[i::shares, free] = factor.probes(noise[i::shares])
        return probes

    def l1_minimum(self, theta: Array, gradient: Array) -> Array:
        """Where the quadratic model at theta, plus the L1 penalty, is lowest."""
        target, free = theta.copy(), np.flatnonzero(self.columns.free)
        l1 = np.append(np.full(self.problem.d, self.problem.penalty.l1), 0.0)
        least = TINY * self.level * self.columns.square
        for output in range(len(theta)):
            matrix = self.matrices[output % len(self.matrices)]
            kernels.minimise_l1_model(
                matrix, gradient[output], target[output], l1=l1, free=free, least_curvature=least
            )
        return target

    def _rows(self, which: int, free: Array) -> Rows:
        block, weights, weight = self.block, self.weights[which], self.problem.source.targets.weight
        root = np.sqrt((np.ones(block.n) if weights is None else weights) / weight)[:, None]
        ridge = np.append(self.problem.penalty.hessian, 0.0)[free]
        penalty = np.sqrt(ridge)[:, None]

        def times(vectors: Array) -> Array:
            theta = np.zeros((vectors.shape[1], block.d + 1))
            theta[:, free] = vectors.T
            return np.vstack([root * block.matvec(theta), penalty * vectors])

        def back(values: Array) -> Array:
            sums: Array = block.rmatvec(root * values[: block.n])[:, free].T
            sums += penalty * values[block.n :]
            return sums

        level = self.matrices[which][-1, -1] or 1.0
        scale = np.sqrt(level * self.columns.square[free] + ridge)
        return Rows(times, back, scale, np.sqrt(level * self.columns.raw_square[free] + ridge))


class Woodbury(Preconditioner):
    """For fewer rows than columns: the same matrix, inverted through the rows (Woodbury)."""

    def __init__(
        self, problem: Problem, columns: ColumnStatistics, block: Block, curvatures: Array | None
    ) -> None:
        if curvatures is None:
            curvatures = (
                np.ones(block.n) if block.response.weights is None else block.response.weights
            )[:, None]
        self.block, self.roots = block, np.sqrt(curvatures.T / problem.source.targets.weight)
        self.level = float((self.roots**2).sum()) / len(self.roots) or TINY
        # The least ridge that keeps the subtraction in Woodbury's formula accurate.
        least, ridge = (
            3e-14 * problem.d * self.level * columns.square,
            np.append(problem.penalty.hessian, 0.0),
        )
        self.inverse = columns.free / (np.maximum(ridge, least) + ~columns.free)
        self.overweight = (
            2 * max(float(least[:-1].max()) / problem.penalty.l2, 1.0)
            if problem.penalty.l2
            else np.inf
        )
        products = block.outer_gram(self.inverse)
        self.factors = [
            Cholesky(products * root * root[:, None] + np.eye(block.n), 1e-16)
            for root in self.roots
        ]

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        scores = self.roots * self.block.matvec(gradient * self.inverse).T
        for output, row in enumerate(scores):
            row[:] = self.factors[output % len(self.factors)].solve(row[None])
        explained = self.block.rmatvec(np.ascontiguousarray((self.roots * scores).T))
        solved: Array = (gradient - explained) * self.inverse
        return solved


def _column_curvatures(code: RowLoss, theta: Array, block: Block) -> tuple[Array, Array]:
    curvatures = block.curvatures(code, theta)
    return block.rmatvec(curvatures), block.rmatvec(curvatures, squared=True)


class Diagonal(Preconditioner):
    """Feature scaling, weighted by each row's curvature. Takes any number of columns."""

    def __init__(
        self, problem: Problem, columns: ColumnStatistics, code: RowLoss | None, theta: Array
    ) -> None:
        """`code` is None where the curvature is 1 for every row."""
        self.level, self.mean, diagonal = 1.0, columns.mean[:-1], columns.variance.copy()
        if code is not None:
            first, diagonal = problem.source.total(
                partial(by_slabs, partial(_column_curvatures, code, theta), problem.k)
            )
            self.mean = first[:, :-1] / (first[:, -1:] + 1e-300)
            if problem.fit_intercept:
                diagonal[:, :-1] -= self.mean * first[:, :-1]
            diagonal /= problem.source.targets.weight
            self.level = float(diagonal[:, -1].mean()) or TINY
            np.maximum(diagonal, 1e-6 * self.level * columns.variance, out=diagonal)
        self.mean = self.mean * problem.fit_intercept
        diagonal[..., :-1] += problem.penalty.hessian
        self.inverse = columns.free / (diagonal + ~columns.free)

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """On centred columns, where the intercept is nearly independent of the rest."""
        solved = np.empty(gradient.shape)
        inverse = self.inverse if free is None else self.inverse * free
        kernels.solve_centred(np.atleast_2d(inverse), np.atleast_2d(self.mean), gradient, solved)
        return solved
