"""L-BFGS on a cost of which nothing is known but values and gradients.

L-BFGS only ever asks for a closer look. The gap comes from curvature measured at the point itself.
"""

import math

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.function import VANISHED, Function, require_finite
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence, Termination
from gdfast._solvers.quasi_newton.bundle import bundle_gap
from gdfast._solvers.quasi_newton.curvature import Curvature, DiagonalCurvature, FullCurvature
from gdfast._solvers.quasi_newton.loop import DescentMethod, Proposal, Rounding, descend
from gdfast._solvers.quasi_newton.probing import WINDOW, Prober, Search, last_digits
from gdfast._solvers.trace import Solver
from gdfast._types import Array, Point

UNBOUNDED = Termination("no_minimum", "the cost falls without limit; add a penalty or a constraint")

SETTLED = 1e-7  # of the aim: at the default tol, a gain that the values can no longer show
FIRST_STEP = 1e-5  # of a parameter: about the cube root of rounding, as usual for differences
FEW_PARAMETERS = 100  # up to which a full Hessian costs no more than conjugate gradients
MOST_FULL_PARAMETERS = 1000  # at which its eigenvectors take a tenth of a second
LEAST_PRODUCTS = 100  # that conjugate gradients may take; or as many as the run has had evaluations
NEAR_KINK = 1e4  # times the aim: a larger gap is worth a step, even from doubtful curvature
CRAWL_START = 50  # evaluations without a look, beyond those for each parameter
CRAWL_PER_PARAMETER = 10  # so that the looks take a small share of a long run
CRAWL_MOST_PARAMETERS = 300  # that count, so that three looks fit in the default limit of epochs
# How far above the rounding of x each look at one place probes: well clear of it for a smooth
# cost, and then ever closer, since the gap across a kink is as wide as the probe.
CLEARANCES = (1e6, 1e3, 1.0, 1 / WINDOW)


class _ScaledLBFGS(DescentMethod):
    def __init__(self, function: Function, first: Point, convergence: Convergence) -> None:
        self.function = function
        self.convergence = convergence
        self.first_value = first.value
        self.history = kernels.LBFGSHistory(first.x.size, 1)
        self.least_tol = max(DEFAULT_TOL, function.epsilon)
        self.curvature: Curvature | None = None
        self.largest = np.abs(first.x)  # that each parameter has been seen to be
        self.n_steps = 0
        self.first_pass = function.n_passes
        self.looked_at = first.value
        self.repeats = -1  # of the look, without a real fall in between
        self.look_due = self._next_look()
        # What the last look found, which holds only at its own point.
        self.examined: Point | None = None
        self.found = Proposal(kernels.LineSearch(first.x, 0.0), math.inf)
        self.floor = 0.0
        self.is_cut_off = False  # by values that are not finite

    def evaluate(self, x: Array) -> Point:
        return self.function.whole(x)

    def rounding(self, point: Point) -> Rounding:
        epsilon = self.function.epsilon
        moved = epsilon * kernels.product_of_sizes(point.x, point.gradient)
        floor = moved + self.function.tiny
        if point is self.examined:
            floor += self.floor
        return Rounding(8 * epsilon * abs(point.value) + 16 * moved + floor, floor)

    def lacks_minimum(self, point: Point) -> Termination | None:
        return UNBOUNDED if point.value < -1e50 * (abs(self.first_value) + 1) else None

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        self.n_steps += 1
        if self.n_steps.bit_count() == 1:  # ever more rarely, to keep the steps cheap
            np.maximum(self.largest, np.abs(new.x), out=self.largest)
        if self.function.saw_nan and old.value - new.value > self.rounding(new)[0]:
            self.function.saw_nan = False

    def propose(self, point: Point, aim: float) -> Proposal:
        if point is self.examined:
            return self.found
        gradient = point.gradient
        solve = np.ndarray.copy if self.curvature is None else self.curvature.solve
        direction = self.history.direction(gradient, solve, True)
        if not self.history and self.curvature is None:
            direction *= max(np.abs(point.x).max(), 1.0) / np.abs(direction).max()
            if 0 < 2 * abs(point.value) < -dot(gradient, direction):
                direction *= max(2 * abs(point.value) / -dot(gradient, direction), 1e-6)
        slope = dot(gradient, direction)
        if (
            not SETTLED * aim < -slope < math.inf
            or self.function.n_passes >= self.look_due
            or abs(point.value) < self.function.epsilon**2 * abs(self.looked_at)
        ):
            slope = 0.0  # which calls for a look
        return Proposal(_line(direction, slope), math.inf)

    def stalled(self, point: Point) -> Termination:
        if self.function.saw_nan:
            raise ValueError("fun returned NaN, however short the step from the last good x")
        return Termination(
            "stalled",
            "no step along the gradient lowers the cost. Check that the gradient is that of the "
            "value, and that the cost is smooth",
        )

    def look_harder(self, point: Point, aim: float) -> Search[Proposal | None]:
        noise = self.rounding(point).noise
        has_fallen = self.looked_at - point.value > aim + noise
        self.repeats = 0 if has_fallen else self.repeats + 1
        self.looked_at = point.value
        saw_nan = self.function.saw_nan  # a probe may stray where the descent never would
        found = (yield from self._try_zeros(point)) or (yield from self._examine(point, aim, noise))
        self.function.saw_nan = saw_nan or (self.is_cut_off and self.function.saw_nan)
        self.look_due = self._next_look()
        return found

    def _next_look(self) -> int:
        """Bad units make L-BFGS crawl without ever coming to a halt."""
        size = min(self.largest.size, CRAWL_MOST_PARAMETERS)
        return self.function.n_passes + CRAWL_START + CRAWL_PER_PARAMETER * size

    def _try_zeros(self, point: Point) -> Search[Proposal | None]:
        """Floats get ever finer towards 0, so a minimum there is reached only by a jump."""
        step = np.where(np.abs(point.x) <= VANISHED * self.largest, -point.x, 0.0)
        if not (point.value > 0 and step.any()):
            return None
        yield
        value = self.evaluate(point.x + step).value
        if not 0 <= value < point.value / 2:
            return None
        return Proposal(_line(step, value - point.value), math.inf)

    def _examine(self, point: Point, aim: float, noise: float) -> Search[Proposal]:
        """Newton's step and gap from measured curvature, unless a probe has done better."""
        self.examined = point
        self.floor = yield from last_digits(self.function, point)
        aim += self.floor
        prober = Prober(self.function, point, self._target(point), aim + noise)
        self.curvature = self._choose_curvature(point.x.size)
        self.history = kernels.LBFGSHistory(point.x.size, 1)  # which frees its memory for the look
        length = FIRST_STEP
        if self.floor:
            length = self.function.epsilon * math.sqrt(point.x.size * prober.target / self.floor)
        step, gap, is_clear = yield from self.curvature.measure(prober, aim, min(length, 1.0))
        slope = dot(point.gradient, step)
        # A parabola has been seen only as far as the probes went.
        is_sure = is_clear and gap <= prober.target / WINDOW
        is_near = gap <= aim or (not is_clear and (self.repeats or gap <= NEAR_KINK * aim))
        if is_near and not is_sure:
            gap = yield from bundle_gap(prober, self.curvature.solve, aim)
        if self.repeats and gap > aim and prober.fall <= prober.margin and slope < 0:
            self.floor += yield from prober.noise(step)
        if prober.fall > max(prober.margin, -slope):
            step = prober.lowest.x - point.x
            slope = -prober.fall  # the mean, since a saddle has no slope at the point itself
        self.is_cut_off = prober.is_cut_off
        gap = math.inf if prober.is_cut_off or not gap >= 0 else max(gap, prober.fall - noise)
        # At first, take the step rather than settle for less than the caller's tol.
        test = self.convergence.relaxed(self.least_tol) if self.repeats else self.convergence
        if gap <= test.allowed(self.scale(point), self.rounding(point).floor):
            self.found = Proposal(_line(step, 0.0), gap)  # the loop judges it with the new floor
        else:
            self.found = Proposal(_line(step, slope), math.inf)
        return self.found

    def _target(self, point: Point) -> float:
        """A bend so small that the gaps across a kink in every parameter are within the aim."""
        clearance = CLEARANCES[min(self.repeats, len(CLEARANCES) - 1)]
        share = self.least_tol * self.scale(point) / (WINDOW * point.x.size)
        return max(share, clearance * self.rounding(point).floor)

    def _choose_curvature(self, size: int) -> Curvature:
        """A look may cost about as much as the run has so far."""
        passes = self.function.n_passes - self.first_pass
        if size <= min(max(FEW_PARAMETERS, passes // 2), MOST_FULL_PARAMETERS):
            return FullCurvature()
        return DiagonalCurvature(max(LEAST_PRODUCTS, passes))


def _line(direction: Array, slope: float) -> kernels.LineSearch:
    return kernels.LineSearch(direction, slope, backs_off_by_cubic=True)


def quasi_newton(function: Function, x: Array, convergence: Convergence) -> Solver:
    first = function.whole(x)
    require_finite(first.value, first.gradient, "at x0")
    return descend(_ScaledLBFGS(function, first, convergence), first, convergence)
