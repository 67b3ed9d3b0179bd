"""L-BFGS on a cost of which nothing is known but values and gradients."""

import math
from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.function import Function, require_finite
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence, Termination
from gdfast._solvers.quasi_newton.loop import DescentMethod, Proposal, Rounding, descend
from gdfast._solvers.trace import Solver
from gdfast._types import Array, Point

UNBOUNDED = Termination("no_minimum", "the cost falls without limit; add a penalty or a constraint")


class _ScaledLBFGS(DescentMethod):
    def __init__(self, function: Function, first: Point) -> None:
        self.function = function
        self.first = first
        self.history = kernels.LBFGSHistory(first.x.size, 1)
        self.least_tol = max(DEFAULT_TOL, function.epsilon)
        self.solve: Callable[[Array], Array] = np.ndarray.copy  # the preconditioner
        self.restarted_at = math.inf

    def evaluate(self, x: Array) -> Point:
        return self.function.whole(x)

    def rounding(self, point: Point) -> Rounding:
        epsilon, slope = self.function.epsilon, kernels.product_of_sizes(point.x, point.gradient)
        floor = 16 * epsilon * slope + epsilon**2 * abs(self.first.value)
        return Rounding(8 * epsilon * abs(point.value) + floor, floor)

    def lacks_minimum(self, point: Point) -> Termination | None:
        return UNBOUNDED if point.value < -1e50 * (abs(self.first.value) + 1) else None

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        if self.function.saw_nan and old.value - new.value > self.rounding(new)[0]:
            self.function.saw_nan = False

    def propose(self, point: Point, aim: float) -> Proposal:
        gradient = point.gradient
        if not (dot(gradient, gradient) or gradient.any()):
            return Proposal(kernels.LineSearch(gradient, 0.0), 0.0)
        direction = self.history.direction(gradient, self.solve, True)
        if not self.history:
            direction *= max(np.abs(point.x).max(), 1.0) / np.abs(direction).max()
            if 0 < 2 * abs(point.value) < -dot(gradient, direction):
                direction *= max(2 * abs(point.value) / -dot(gradient, direction), 1e-6)
        return Proposal(
            kernels.LineSearch(direction, dot(gradient, direction), backs_off_by_cubic=True),
            math.inf,
        )

    def stalled(self, point: Point) -> Termination:
        return Termination(
            "stalled",
            "no step along the gradient lowers the cost. Check that the gradient is that of the "
            "value, and that the cost is smooth",
        )

    def look_harder(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        """Start afresh, in the units of x, for as long as that brings a real gain."""
        if self.function.saw_nan:
            raise ValueError("fun returned NaN, however short the step from the last good x")
        noise = self.rounding(point)[0]
        yield from ()
        if self.restarted_at - point.value <= 1e-12 * abs(point.value) + noise:
            line = self.propose(point, aim).line
            gap = max(-line.slope / 2 - noise, 0.0)
            return Proposal(line, gap) if gap <= aim else None
        self.restarted_at = point.value
        scale = np.maximum(np.abs(point.x), 1e-8 * np.abs(point.x).max()) ** 2 + 1e-300
        self.solve = partial(np.multiply, scale)
        return Proposal(kernels.LineSearch(point.x, 0.0), math.inf)


def quasi_newton(function: Function, x: Array, convergence: Convergence) -> Solver:
    first = function.whole(x)
    require_finite(first.value, first.gradient, "at x0")
    return descend(_ScaledLBFGS(function, first), first, convergence)
