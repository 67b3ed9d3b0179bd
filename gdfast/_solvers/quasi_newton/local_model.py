"""What is known of a linear model's cost near a point: its curvature, its rounding and its gap."""

import math

from gdfast._core import dot, kernels
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.loop import Rounding
from gdfast._types import EPSILON, Array, Point

MOST_SCORE_ERROR = 1e-3  # in a logit or a log: more rounding than this excuses no gap
MOST_LOOSENESS = 16  # more would excuse an excess that is real
MOST_CANCELLATION = 100  # that a sum of many columns' terms has by chance
MOST_NOISE = 1e-4  # of the cost: a step may rise within the noise, so it must be bounded


class LocalModel:
    def __init__(self, policy: PreconditionerPolicy) -> None:
        self.policy = policy
        self.descent = policy.descent
        self.problem = policy.descent.problem
        self.columns = policy.descent.data.columns
        self.least_value = self.problem.reduction.least_value
        self.target_size = self.problem.target_size()
        # Set by `measure_rounding`.
        self.noise = 0.0  # in a value
        self.score_error = 0.0
        self.derivative = 0.0  # the size of a row's

    def measure_rounding(self, point: Point) -> Rounding:
        loss = self.problem.loss
        sizes = self.columns.size if loss.constant_hessian else self.policy.current.column_sizes()
        error = 2 * EPSILON * (kernels.product_of_sizes(point.x, sizes) + self.target_size)
        curved = self._curvature() * error * error
        is_lost = error > MOST_SCORE_ERROR and not loss.scores_like_y
        overweight = self.policy.current.overweight  # which multiplies the decrement's own rounding
        looseness = min(overweight, MOST_LOOSENESS) if overweight < math.inf else 1.0
        floor = 0.0 if is_lost else 4 * curved * looseness
        self.score_error = error
        floor = min(floor, max(floor * self.needed_share() ** 2, MOST_NOISE * abs(point.value)))
        self.derivative = self._derivative_size(point.value)
        noise = 8 * EPSILON * abs(point.value) + error * self.derivative + curved
        self.noise = min(noise, MOST_NOISE * abs(point.value) + floor)
        return Rounding(self.noise, floor)

    def needed_share(self) -> float:
        """Of the scores' error, what the minimum has too. Wide rows need no terms that cancel."""
        if self.problem.source.n > self.problem.d or not self.score_error:
            return 1.0
        return min(2 * EPSILON * MOST_CANCELLATION * self.target_size / self.score_error, 1.0)

    def _curvature(self) -> float:
        return 1.0 if self.problem.loss.constant_hessian else self.policy.current.mean_curvature

    def _derivative_size(self, loss: float) -> float:
        size = self.problem.loss.derivative_size(self.problem.source.targets, loss)
        return min(size, self.descent.force) if self.descent.force < 1 else size

    def free(self, signs: Array) -> Array:
        """The parameters that may move, where a sign of 0 holds a coefficient at 0."""
        free: Array = (signs != 0) & self.columns.free
        free[:, -1] = self.problem.fit_intercept
        return free

    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        solved = self.policy.current.solve(gradient, free)
        self.policy.current.centre_outputs(solved)
        return solved

    def decrement(self, gradient: Array, orthant: Array | None) -> float:
        return dot(gradient, self.solve(gradient, None if orthant is None else self.free(orthant)))

    def spans(self, point: Point, gradient: Array) -> bool:
        """`solve` leaves out no more of the gradient than rounding explains."""
        loss = max(point.value - self.problem.penalty.value(point.x), self.noise)
        error = 4 * self._derivative_size(loss) / math.sqrt(self._curvature() or 1.0)
        return self.policy.current.spans(gradient, error)

    def penalty_gap(self, point: Point) -> float:
        """The penalty's duality gap on centred columns, plus the intercepts' decrement."""
        problem = self.problem
        if problem.penalty.is_zero:
            return math.inf
        preconditioner = self.policy.current
        intercepts = point.gradient[:, -1] * problem.fit_intercept
        curvature = preconditioner.mean_curvature or 1e-300
        decrement = problem.k * dot(intercepts, intercepts) / curvature
        gradient = kernels.centred_gradient(
            point.gradient, preconditioner.first_moments, self.columns.free
        )
        return problem.penalty.gap(point.x, gradient, point.value - self.least_value) + decrement

    def line(
        self, point: Point, direction: Array, slope: float, orthant: Array | None
    ) -> kernels.LineSearch:
        room = point.value - self.least_value
        return kernels.LineSearch(
            direction,
            slope,
            first_step=2 * room / -slope if -slope > 4 * room > 0 else 1.0,  # as on a parabola
            is_quadratic=self.problem.loss.constant_hessian and orthant is None,
            has_kinks=orthant is not None,
            orthant=orthant,
        )
