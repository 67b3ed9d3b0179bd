"""Newton's step from differences of gradients, in units that the cost itself sets."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gdfast._core import dot
from gdfast._solvers.quasi_newton.conjugate_gradients import ConjugateGradients
from gdfast._solvers.quasi_newton.probing import WINDOW, Prober, Search
from gdfast._types import Array

FARTHEST = 1e30  # times a parameter, or 1: a cost that is flat so far does not depend on it
MOST_BASES = 5  # each resolves about four more digits of the Hessian's condition
CLEAR = 4.0  # times a matrix's error: an eigenvalue above this is known
LEAST_CLEAR = 1e-4  # eigenvalue of a matrix with a unit diagonal, whatever its error seems to be
MOST_SCALINGS = 10  # each halves the exponent of the rows' spread
PRODUCTS_PER_SCALING = 3  # so that no row is likely to cancel in all of them
EVEN_ROWS = 100.0  # a spread of the rows' norms that conjugate gradients can live with
HIDDEN_CURVATURE = 1e-10  # of the diagonal: what the residual is assumed to lie along
SADDLE_STEPS = 20  # of Lanczos, which by then finds an eigenvalue of -1% of the largest
SOLVED = 1e-8  # of the first squared residual: the differences have no more digits


class Newton(NamedTuple):
    step: Array
    gap: float  # twice the model's fall, which covers any power of x and exp(-x)
    is_clear: bool  # the differences were those of one convex parabola


class Curvature(ABC):
    """What has been measured of the Hessian. It preconditions the steps that follow."""

    @abstractmethod
    def measure(self, prober: Prober, aim: float, length: float) -> Search[Newton]:
        """`length` is a guess at the steps, as a share of each parameter."""

    @abstractmethod
    def solve(self, gradient: Array) -> Array: ...


class FullCurvature(Curvature):
    """The whole matrix: along the axes, and then along its own eigenvectors until it is clear."""

    root: Array  # of the inverse: its rows are conjugate, with unit curvature

    def solve(self, gradient: Array) -> Array:
        solved: Array = self.root @ gradient @ self.root
        return solved

    def measure(self, prober: Prober, aim: float, length: float) -> Search[Newton]:
        x, _, gradient = prober.point
        epsilon = prober.function.epsilon
        sizes = _sizes(x)
        basis = np.diag(sizes)
        longest = FARTHEST * np.maximum(1 / sizes, 1)
        steps = np.empty(basis.shape)
        changes = np.empty(basis.shape)
        bends = np.empty(x.shape)
        for attempt in range(MOST_BASES):
            for i, direction in enumerate(basis):
                secant = yield from prober.secant(direction, length, longest[i])
                steps[i] = secant.step if secant.step.any() else secant.length * direction
                changes[i] = secant.change
                bends[i] = abs(secant.bend)
                if attempt == 0 and 0 < secant.bend < math.inf:
                    length = abs(secant.length) * math.sqrt(prober.target / secant.bend)
            # A direction that would not bend is given the least curvature that was looked for.
            units = 1 / np.sqrt(np.maximum(bends, prober.target / WINDOW))[:, None]
            matrix = (units * steps) @ (units * changes).T
            np.fill_diagonal(matrix, 1.0)
            error = np.abs(matrix - matrix.T).sum(axis=1).max() / 2
            values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
            # A tiny eigenvalue is believed only where another basis will put it to the test.
            least = epsilon if attempt < MOST_BASES - 1 else LEAST_CLEAR
            curvatures = np.maximum(np.abs(values), least)
            self.root = (vectors / np.sqrt(curvatures)).T @ (units * steps)
            is_clear = bool(values[0] > max(CLEAR * error, LEAST_CLEAR))
            if is_clear:
                break
            if values[0] < -CLEAR * error and prober.fall > prober.margin:
                break  # concave, with descent in hand: the curvature will soon be another
            if attempt == 0:
                # Any further along a flat valley, and the cost's rounding would pass for descent.
                # Newton's step goes beyond the probes by this factor, so it has to be counted.
                beyond = max(float(np.linalg.norm(steps @ gradient)) / prober.target, 1.0)
                farthest = np.abs(steps.diagonal()) * max(1 / math.sqrt(epsilon) / beyond, 1.0)
            basis = self.root * math.sqrt(prober.target)
            length = 1.0
            longest = 1 / np.abs(basis / farthest).max(axis=1)
        step = -self.solve(gradient)
        return Newton(step, -dot(gradient, step), is_clear)


class DiagonalCurvature(Curvature):
    """For many parameters: Ruiz's equilibration by random products, then conjugate gradients."""

    diagonal: Array

    def __init__(self, most_products: int) -> None:
        self.most_products = most_products
        self.rng = np.random.default_rng(0)

    def solve(self, gradient: Array) -> Array:
        solved: Array = gradient / self.diagonal
        return solved

    def measure(self, prober: Prober, aim: float, length: float) -> Search[Newton]:
        gradient = prober.point.gradient
        yield from self._equilibrate(prober, length)
        newton = ConjugateGradients(gradient, self.solve)
        first_size = newton.size
        enough = HIDDEN_CURVATURE * aim
        least = yield from self._iterate(prober, newton, enough, self.most_products)
        gap = 2 * newton.gain + newton.size / least
        if gap <= aim:
            # By symmetry, the gradient may have no part in the way down from a saddle.
            start = self._signs(gradient.size) * np.sqrt(self.diagonal)
            lanczos = ConjugateGradients(start, self.solve)
            yield from self._iterate(prober, lanczos, SOLVED * lanczos.size, SADDLE_STEPS)
        return Newton(newton.step, gap, newton.size <= max(enough, SOLVED * first_size))

    def _signs(self, size: int) -> Array:
        signs: Array = self.rng.integers(0, 2, size, np.int8) * 2.0 - 1
        return signs

    def _equilibrate(self, prober: Prober, length: float) -> Search[None]:
        x, _, gradient = prober.point
        units = _sizes(x)
        for _ in range(MOST_SCALINGS):
            norms = np.zeros(x.shape)
            longest = FARTHEST * max(np.abs(x).max(), 1.0) / units.max()
            for _ in range(PRODUCTS_PER_SCALING):
                direction = units * self._signs(x.size)
                secant = yield from prober.secant(direction, length, longest)
                length = abs(secant.length)
                np.maximum(norms, np.abs(secant.change) * units / length, out=norms)
            largest = norms.max() or prober.target / length / length
            norms[(norms == 0) & (gradient == 0)] = largest  # the cost ignores these
            np.maximum(norms, prober.function.epsilon * largest, out=norms)
            self.diagonal = norms / units / units
            if largest <= EVEN_ROWS * norms.min():
                break
            units *= np.sqrt(largest / norms)

    def _iterate(
        self, prober: Prober, solver: ConjugateGradients, enough: float, most_products: int
    ) -> Search[float]:
        """Returns the least curvature that it met, as a share of the diagonal's."""
        least = curvature = 1.0
        for _ in range(most_products):
            square = dot(solver.direction, self.diagonal * solver.direction)
            if not (solver.size > enough and square > 0):
                break
            unit = math.sqrt(prober.target) / math.sqrt(square)
            longest = unit * prober.function.epsilon**-0.5
            secant = yield from prober.secant(solver.direction, unit / curvature**0.5, longest)
            if not secant.bend > prober.target / WINDOW**2:
                break  # flat or concave, and the probe has looked for descent there
            curvature = secant.bend / prober.target * (unit / secant.length) ** 2
            least = min(least, curvature)
            solver.advance(secant.change / secant.length)
        return least


def _sizes(x: Array) -> Array:
    """A first guess at each parameter's unit."""
    return np.where(x == 0, 1.0, np.abs(x))
