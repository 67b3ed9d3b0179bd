"""Losses with linear parts: descend on ever narrower Moreau envelopes of them.

Once the same rows stay in the bend, the minimum moves in a straight line as the width shrinks.
Extrapolating that line starts each descent, and at a width of 0 gives the exact vertex.
"""

import math
from collections.abc import Generator
from functools import partial

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._problem.transform import uncentred
from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.quasi_newton.linear import stalled
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import EPSILON, Array
from gdfast.losses import Loss

NONSMOOTH_TOL = 1e-5  # the default for hinge and quantile, whose every digit costs many passes
INNER_TOL = 0.01  # of the outer one: the dual bound holds at the envelope's minimum
SEPARATED_TOL = 1e-15  # the square of what extrapolated margins need, for the default tolerance
VERTEX = Convergence(1e-11)  # for small linear programmes: only the exact vertex comes this near
MOST_VERTEX_ROUNDS = 6  # beyond the tolerance; more would take the width down to rounding
NARROWING = (0.1, 0.5)  # the range of each width over the last: Newton's method copes with these
PERFECT = 4  # times the estimate of rounding: a cost that is all rounding
MOST_WIDENINGS = 4  # each corrects the estimate of the last
DEEP = 0.3  # into a margin of 1: how far the rows of separable classes should reach at first
SHALLOW = 1e-3  # less makes an envelope as hard as the kink itself


def _least_margin(loss: Loss, theta: Array, block: Block) -> list[float]:
    margins = block.matvec(theta) * loss.flat_sides(block.response.y, len(theta))
    return [float(margins[block.response.weights_or_ones() > 0].min(initial=math.inf))]


class Smoothing:
    def __init__(self, newton: NewtonSolver, theta: Array) -> None:
        self.newton = newton
        self.problem = problem = newton.problem
        self.final_width = problem.row_loss.width
        self.theta = theta  # of the latest descent
        self.best = Epoch(theta, problem.value(theta))
        if not math.isfinite(self.best.loss):
            newton.raw_problem.refuse_non_finite()
        self.value = self.best.loss
        self.lower = problem.reduction.least_value  # a bound on the minimum
        self.floor = 0.0  # the gap that rounding leaves
        self.width = 1 / problem.loss.curvature(problem.source.targets, self.scale())
        self.last: tuple[float, Array] | None = None  # a wider envelope's width and minimum
        self.is_straight = False  # extrapolating from `last` has lowered the cost
        self.widenings = 0
        self.ladder = newton.ladder
        self.force = 1.0  # the size of the dual variables, where classes prove separable

    def scale(self) -> float:
        return self.problem.scale(self.best.params, self.best.loss)

    def judge(self, convergence: Convergence) -> Termination | None:
        return convergence.judge(self.best.loss - self.lower, self.scale(), self.floor)

    def _price(self, theta: Array) -> float:
        value = self.problem.value(theta)
        if value <= self.best.loss:
            self.best = Epoch(theta, value)
        return value

    def descend(self, convergence: Convergence) -> Generator[Epoch, None, Epoch]:
        """On the envelope of the present width. Returns its last epoch, which it does not yield."""
        problem = self.problem
        envelope = problem.smoothed(self.width) if self.width > self.final_width else problem
        self.method = self.newton.method(envelope, self.force, self.ladder)
        for epoch in self.newton.solve(self.method, self.theta, convergence, self.last is None):
            if epoch.params is not self.theta:
                self.theta = epoch.params
                self.value = epoch.loss if envelope is problem else self._price(self.theta)
            if epoch.termination is not None:
                break
            if envelope is not problem:
                details = epoch.details._replace(gap=self.best.loss - self.lower)
                yield self.best._replace(details=details)
            else:
                yield epoch
            if self.last is None and self.widenings < MOST_WIDENINGS and self._widen(epoch.loss):
                return (yield from self.descend(convergence))
        self.ladder = self.method.policy.remaining()  # a narrower envelope is no easier
        return epoch

    def _widen(self, value: float) -> bool:
        """Separable classes under a weak penalty need an envelope far wider than the margin."""
        problem = self.problem
        if not problem.loss.classifies or problem.penalty.is_zero:
            return False
        # The cost tells how hard the rows that hold the margin push on it.
        rows_per_support = problem.source.n / min(problem.source.n, problem.d + 1) / problem.k
        if not self.width * value * rows_per_support < SHALLOW:
            return False
        if not (penalty := problem.penalty.value(self.theta)):
            return False
        self.width = DEEP / (rows_per_support * penalty)
        self.widenings += 1
        self.force = DEEP / self.width
        return True

    def bound(self, smoothed: Epoch) -> float:
        """Raise the lower bound, and return the gap between the envelope and the loss."""
        problem = self.problem
        inner = smoothed.termination
        assert inner is not None
        # The envelope's derivatives are a dual point. It is feasible only at the exact minimum,
        # and the distance from there costs at most what is taken off below.
        dual = problem.smoothed(self.width, self.final_width).value(self.theta)
        self._try_better_points()
        gap = max(self.best.loss - dual, 0.0)
        shape = problem.row_loss
        # Two bounds on the mean of the squared residuals in the bend, times their curvature.
        reach = self.width * max(-shape.low, shape.high)
        in_bend = self.method.policy.current.mean_curvature * reach * reach
        squares = min(4 * abs(dual - smoothed.loss), in_bend)
        if inner.converged:
            self.lower = max(self.lower, dual - inner.gap - math.sqrt(inner.gap * squares))
        self.floor = self._rounding()
        if self.lower > self.best.loss + self.floor + VERTEX.tol * abs(self.best.loss):
            self.lower = problem.reduction.least_value  # rounding has misled the bound
        return gap

    def _rounding(self) -> float:
        """The gap that rounding leaves at a kink."""
        problem = self.problem
        if problem.loss.is_smooth:
            return 0.0
        model = self.method.model
        n = problem.source.n
        slope = problem.loss.derivative_size(problem.source.targets, self.best.loss)
        floor = 8 * EPSILON * abs(self.best.loss) + model.score_error * model.needed_share() * slope
        # Errors average out over the rows, but not over those that rest on the kink.
        floor *= min(n**-0.5 + problem.d / n, 1.0) / 2
        if problem.loss.classifies:  # a row can be scaled off a margin, at a cost in proportion
            floor *= min(self.best.loss, 1.0)
        is_perfect = self.best.loss - problem.reduction.least_value <= PERFECT * floor
        return float(PERFECT * floor if is_perfect else floor)

    def _try_better_points(self) -> None:
        """The envelope's minimum is not the best guess at the loss's own."""
        problem = self.problem
        targets = problem.source.targets
        wrong_row = targets.lightest / targets.weight  # costs at least this
        loss = self.value - problem.penalty.value(self.theta)
        is_separated = problem.loss.classifies and loss < wrong_row
        price = self._price_clear_of_margin if is_separated else self._price
        value = price(self.theta) if is_separated else self.value
        if self.last is not None:
            self.is_straight = price(self._extrapolated(self.final_width)) < value

    def _price_clear_of_margin(self, theta: Array) -> float:
        """Scaling takes separated rows to where they cost nothing."""
        problem = self.problem
        margin = min(problem.source.total(partial(_least_margin, problem.loss, theta)))
        if not margin > 0:
            return math.inf
        return self._price(theta * ((1 + self._margin_error(theta)) / margin))

    def _margin_error(self, theta: Array) -> float:
        """Rounding in the caller's units, where the intercept also makes up for the origin."""
        if self.problem.penalty.is_zero:
            return 1.0  # since any more is free
        intercept = abs(uncentred(theta, self.newton.data.origin)[:, -1]).max()
        return float(self.method.model.score_error + 16 * EPSILON * intercept)

    def result(self) -> Epoch:
        """The best point. Separated rows are moved off their margin by more than rounding."""
        theta = self.best.params
        if self.force < 1:
            theta = theta * (1 + self._margin_error(theta))
            return Epoch(theta, self.problem.value(theta))
        return self.best

    def _extrapolated(self, width: float) -> Array:
        assert self.last is not None
        last_width, last_theta = self.last
        fraction = (width - self.width) / (last_width - self.width)
        return kernels.interpolate(self.theta, last_theta, fraction)

    def retreat(self) -> None:
        """Rounding has stalled this envelope: go back halfway to the last one."""
        assert self.last is not None
        width = math.sqrt(self.width * self.last[0])
        self.theta = self._extrapolated(width)
        self.value = self._price(self.theta)
        self.width = width

    def narrow(self, allowed: float) -> None:
        """The gap falls about as the square of the width."""
        factor = 0.7 * math.sqrt(allowed / max(self.best.loss - self.lower, 1e-300))
        width = self.width * min(max(factor, NARROWING[0]), NARROWING[1])
        width = width if width > 2 * self.final_width else self.final_width
        start = self.theta
        if self.is_straight:
            start = self._extrapolated(width)
            self.value = self._price(start)
        self.last = self.width, self.theta
        self.theta = start
        self.width = width


def goal_for(newton: NewtonSolver, convergence: Convergence) -> Convergence:
    problem = newton.problem
    is_linear = not (problem.loss.is_smooth or problem.penalty.is_strongly_convex)
    seeks_vertex = is_linear and newton.costs.is_small and convergence.tol <= NONSMOOTH_TOL
    return VERTEX if seeks_vertex else convergence


def solve(newton: NewtonSolver, theta: Array, convergence: Convergence) -> Solver:
    problem = newton.problem
    relaxed = convergence.relaxed()
    smoothing = Smoothing(newton, theta)
    goal = goal_for(newton, relaxed)
    inner_tol = INNER_TOL * goal.tol
    rounds_left = MOST_VERTEX_ROUNDS
    if smoothing.width <= 2 * smoothing.final_width:
        smoothing.width = smoothing.final_width
    while True:
        is_final = smoothing.width == smoothing.final_width
        epoch = yield from smoothing.descend(convergence if is_final else Convergence(inner_tol))
        inner = epoch.termination
        assert inner is not None
        if smoothing.width == smoothing.final_width:
            yield epoch
            return
        gap = smoothing.bound(epoch)
        termination = smoothing.judge(relaxed)
        allowed = goal.allowed(smoothing.scale(), smoothing.floor)
        is_spent = gap <= allowed + smoothing.method.model.noise
        # Newton's method on the loss itself adds the other digits.
        if problem.loss.is_smooth and (smoothing.force == 1 if termination else is_spent):
            smoothing.theta = smoothing.best.params
            smoothing.width = smoothing.final_width
            continue
        if termination and inner.converged and (rounds_left := rounds_left - 1) > 0:
            termination = smoothing.judge(goal) and termination
        if termination is None and is_spent:
            inner_tol *= (
                INNER_TOL if inner.converged else 1
            )  # the envelope is narrow enough, but its minimum is not sure
            rounds_left -= 1
            if rounds_left <= 0 or (not inner.converged and smoothing.last is None):
                termination = smoothing.judge(relaxed) or stalled(problem)
        details = Details(
            smoothing.best.loss - smoothing.lower,
            smoothing.width,
            epoch.details.preconditioner,
            ("narrow",),
        )
        best = smoothing.result() if termination else smoothing.best
        yield best._replace(termination=termination, details=details)
        if termination:
            return
        if problem.loss.is_smooth and smoothing.force < 1:
            inner_tol = min(inner_tol, SEPARATED_TOL)
        if is_spent and not inner.converged:
            smoothing.retreat()
        else:
            smoothing.narrow(allowed)
