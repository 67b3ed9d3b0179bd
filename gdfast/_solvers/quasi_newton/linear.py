"""Preconditioned L-BFGS for a linear model. With L1: proximal Newton, or else OWL-QN."""

import math
from functools import partial

from gdfast._core import dot, kernels
from gdfast._solvers.convergence import DEFAULT_TOL, SEPARABLE, Termination
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.loop import DescentMethod, Proposal, Rounding
from gdfast._solvers.trace import Details
from gdfast._types import EPSILON, Array, Point

MOST_DRIFT = 2  # in a row's curvature, before the preconditioner is out of date


class SubsampledNewton(DescentMethod):
    least_tol = DEFAULT_TOL
    stalled = Termination(
        "stalled",
        "rounding errors stop the descent short of the minimum, because some columns are almost "
        "collinear. Drop or orthogonalise them, or set l2 above 0",
    )

    def __init__(self, policy: PreconditionerPolicy) -> None:
        self.policy = policy
        self.descent = policy.descent
        self.problem = problem = policy.descent.problem
        self.columns = policy.descent.data.columns
        self.history = kernels.LBFGSHistory(problem.k * (problem.d + 1), problem.source.threads)
        self.separation_level = problem.separation_level()
        self.target_size = problem.source.targets.size if problem.loss.scores_like_y else 1.0
        self.noise = 0.0

    def evaluate(self, x: Array) -> Point:
        self.descent.count_pass()
        return Point(x, *self.problem.value_and_gradient(x))

    def lacks_minimum(self, point: Point) -> Termination | None:
        return SEPARABLE if point.value < self.separation_level else None

    def has_tight_gap(self) -> bool:
        return self.policy.current.overweight < math.inf

    def details(self, gap: float, step: float) -> Details:
        return Details(gap, step, type(self.policy.current).__name__, self.descent.take_events())

    def rounding(self, point: Point) -> Rounding:
        problem = self.problem
        preconditioner = self.policy.current
        sizes = self.columns.size
        curvature = float(problem.loss.constant_hessian)
        if self.policy.is_built and not problem.loss.constant_hessian:
            sizes = preconditioner.column_sizes()
            curvature = preconditioner.mean_curvature
        score_error = 2 * EPSILON * (kernels.product_of_sizes(point.x, sizes) + self.target_size)
        floor = curvature * score_error * score_error
        derivative = problem.loss.derivative_size(problem.source.targets, point.value)
        self.noise = 8 * EPSILON * abs(point.value) + score_error * derivative + floor
        looseness = preconditioner.overweight if self.has_tight_gap() else 1.0
        return Rounding(self.noise, 4 * floor * looseness)

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        self.descent.record_step(step, old.value - new.value)

    def reconsider(self, point: Point) -> bool:
        if is_stronger := self.policy.strengthen(point.x):
            self.history.clear()
        return is_stronger

    def propose(self, point: Point, aim: float) -> Proposal:
        loss = self.problem.loss
        if loss.nonnegative and point.value <= aim:
            return Proposal(kernels.LineSearch(point.x, 0.0), point.value)
        if self.policy.refresh(point.x, aim) and self.has_tight_gap():
            self.history.clear()
        proposal = self._proposal(point, aim)
        if proposal.gap <= aim and self.has_tight_gap() and not loss.constant_hessian:
            proposal = self._confirmed(point, proposal, aim)
        return proposal

    def _confirmed(self, point: Point, proposal: Proposal, aim: float) -> Proposal:
        """Allow for curvature that has fallen since the last update, or is about to."""
        self.descent.undamp()
        drift = self.policy.current.drift(point.x)
        if drift > MOST_DRIFT and proposal.gap * drift > aim:
            self.policy.update(point.x)
            self.history.clear()
            proposal = self._proposal(point, aim)
            drift = 1.0
        line = proposal.line
        # A row can hide the slope behind a curvature that vanishes a step later: an outlier in
        # the tail of its loss, or one about to leave the bend of a piecewise loss.
        ahead = kernels.add_multiple(point.x, 1.0, line.direction)
        if -line.slope > self.noise and self.policy.current.drift(ahead) > MOST_DRIFT * drift:
            drift = math.inf
        return Proposal(line, proposal.gap * drift)

    def _proposal(self, point: Point, aim: float) -> Proposal:
        problem = self.problem
        gradient, orthant = problem.penalty.least_subgradient(point.x, point.gradient)
        free = None
        if orthant is not None:
            target = self.policy.current.proximal_point(point.x, point.gradient)
            if target is not None and (
                proposal := self._change_of_support(point, target, gradient)
            ):
                return proposal
            free = ((orthant if target is None else point.x) != 0) & self.columns.free
            free[:, -1] = problem.fit_intercept
        direction = self._direction(gradient, free)
        if orthant is not None:
            kernels.project_onto_orthant(direction, orthant, only_at_zeros_of=point.x)
        slope = dot(gradient, direction, problem.source.threads)
        if self.has_tight_gap():
            decrement = dot(gradient, self._solve(gradient, free)) if self.history else -slope
            # Twice the quadratic's excess, which is what an exponential tail has left.
            gap = abs(decrement) * self.policy.current.overweight
        else:  # this bound costs passes over the parameters, and is above the next step's gain
            gap = self._penalty_gap(gradient) if -slope <= 4 * aim else math.inf
        first_step = 1.0
        if problem.loss.nonnegative and -slope > 4 * point.value > 0:
            first_step = 2 * point.value / -slope  # where a parabola would reach 0
        line = kernels.LineSearch(
            direction,
            slope,
            first_step=first_step,
            is_quadratic=problem.loss.constant_hessian and orthant is None,
            has_kinks=orthant is not None,
            orthant=orthant,
        )
        return Proposal(line, gap)

    def _change_of_support(
        self, point: Point, target: Array, subgradient: Array
    ) -> Proposal | None:
        """The proximal Newton step, if it changes a sign."""
        change, meets_kink = self.problem.penalty.nonsmooth_change(point.x, target)
        if not meets_kink:
            return None
        direction = kernels.add_multiple(target, -1.0, point.x)
        slope = dot(point.gradient, direction) + change
        gap = math.inf  # the zeros are part of the answer, so a step that changes them is taken
        if -slope < self.noise and self.has_tight_gap():
            gap = abs(slope) * self.policy.current.overweight
        elif -slope < self.noise:
            gap = self._penalty_gap(subgradient)
        return Proposal(kernels.LineSearch(direction, slope, has_kinks=True), gap)

    def _direction(self, gradient: Array, free: Array | None) -> Array:
        """L-BFGS's, within the `free` parameters."""
        rescale = not self.policy.current.has_true_scale or self.problem.loss.couples_outputs
        if free is None:
            return self.history.direction(gradient, self._solve, rescale)
        return self.history.direction_within(
            gradient, partial(self._solve, free=free), rescale, free
        )

    def _solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = self.policy.current.solve(gradient, free)
        self.problem.centre_outputs(solved)
        return solved

    def _penalty_gap(self, subgradient: Array) -> float:
        """The bound that the penalty gives on centred columns, plus the intercepts' decrement."""
        problem = self.problem
        if not problem.penalty.is_strongly_convex:
            return math.inf
        intercepts = subgradient[:, -1] * problem.fit_intercept
        decrement = problem.k * dot(intercepts, intercepts) / self.policy.current.mean_curvature
        return problem.penalty.gap(self.columns.centred_gradient(subgradient)) + decrement
