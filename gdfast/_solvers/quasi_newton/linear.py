"""Directions, and bounds on the distance left, for the cost of a linear model."""

import math

import numpy as np

from gdfast._core import dot, kernels
from gdfast._solvers.driver import SEPARABLE, Termination
from gdfast._solvers.precondition.gram import Diagonal, Gram
from gdfast._solvers.precondition.policy import LEAST_DAMPING, PreconditionerPolicy
from gdfast._solvers.quasi_newton.line_search import Point, SearchLine
from gdfast._solvers.quasi_newton.loop import DescentMethod, Proposal
from gdfast._types import EPSILON, Array


class SubsampledNewton(DescentMethod):
    def __init__(self, curvature: PreconditionerPolicy) -> None:
        self.curvature, self.problem, self.columns = curvature, curvature.problem, curvature.columns
        problem, targets = self.problem, self.problem.source.targets
        self.memory = kernels.LBFGSHistory(problem.k * (problem.d + 1), problem.source.threads)
        self.separation_level = problem.separation_level()
        self.target_size = max(-targets.low, targets.high) if problem.loss.scores_like_y else 1.0
        self.is_softmax = problem.loss.couples_outputs
        self.noise = 0.0

    def evaluate(self, x: Array) -> Point:
        self.curvature.passes += 1
        return Point(x, *self.problem.value_and_gradient(x))

    def lacks_minimum(self, point: Point) -> Termination | None:
        return SEPARABLE if point.value < self.separation_level else None

    def knows_curvature(self) -> bool:
        return self.curvature.overweight < math.inf

    def rounding(self, point: Point) -> tuple[float, float]:
        problem, curvature = self.problem, self.curvature
        sizes = self.columns.size
        if isinstance(curvature.model, Gram) and not (
            curvature.is_constant or curvature.is_clipped
        ):
            sizes = curvature.model.column_sizes()
        score_size = kernels.product_of_sizes(point.x, sizes)
        error = 2 * EPSILON * (score_size + self.target_size)
        level = curvature.model.level if curvature.model is not None else 0.0
        floor = (1.0 if curvature.is_constant else level) * error * error
        slope = problem.loss.derivative_size(problem.source.targets, point.value)
        self.noise = 8 * EPSILON * abs(point.value) + error * slope + floor
        return self.noise, 4 * floor * (curvature.overweight if self.knows_curvature() else 1.0)

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        self.curvature.note_step(step, old.value - new.value)

    def reconsider(self, point: Point) -> bool:
        if stronger := self.curvature.strengthened(point.x):
            self.memory.clear()
        return stronger

    def propose(self, point: Point, aim: float) -> Proposal:
        curvature = self.curvature
        if self.problem.loss.nonnegative and point.value <= aim:
            return Proposal(SearchLine(point.x, 0.0), point.value)
        if curvature.renewed(point.x, aim) and self.knows_curvature():
            self.memory.clear()
        proposal = self._proposal(point, aim)
        if proposal.bound <= aim and self.knows_curvature() and not curvature.is_constant:
            proposal = self._confirmed(point, proposal, aim)
        return proposal

    def _confirmed(self, point: Point, proposal: Proposal, aim: float) -> Proposal:
        """Allow for curvature that has fallen since the model was built, or is about to."""
        curvature = self.curvature
        curvature.damping = LEAST_DAMPING
        drift = curvature.drift(point.x)
        if drift > 2 and proposal.bound * drift > aim:
            curvature.build(point.x)
            self.memory.clear()
            proposal, drift = self._proposal(point, aim), 1.0
        line = proposal.line
        # A row can hide the slope behind a curvature that vanishes a step later: an outlier in
        # the tail of its loss, or one about to leave the bend of a clipped loss.
        if -line.slope > self.noise and curvature.drift(point.x + line.direction) > 2 * drift:
            drift = math.inf
        return Proposal(line, proposal.bound * drift)

    def _proposal(self, point: Point, aim: float) -> Proposal:
        problem, model = self.problem, self.curvature.model
        x, gradient, free, orthant = point.x, point.gradient, None, None
        if problem.penalty.l1:
            gradient, orthant = kernels.least_subgradient(x, gradient, problem.penalty.l1)
            free = (orthant != 0) & self.columns.free
            free[:, -1] = problem.fit_intercept
            if isinstance(model, Gram):
                target = model.l1_minimum(x, point.gradient)
                if kernels.compare_l1(x, target)[1]:
                    return self._change_of_support(point, target, gradient)
                free[:, :-1] &= x[:, :-1] != 0
        direction = self._direction(gradient, free)
        if orthant is not None:
            kernels.project_onto_orthant(direction, orthant, only_at_zeros_of=x)
        slope = dot(gradient, direction, problem.source.threads)
        if self.knows_curvature():
            decrement = dot(gradient, self._solve(gradient, free)) if self.memory else -slope
            # Twice the quadratic's excess, which is what an exponential tail has left.
            bound = abs(decrement) * self.curvature.overweight
        else:  # the bound costs passes over the parameters, and is above the next step's gain
            bound = self._ridge_bound(gradient) if -slope <= 4 * aim else math.inf
        first_step = 1.0
        if problem.loss.nonnegative and -slope > 4 * point.value > 0:
            first_step = 2 * point.value / -slope
        quadratic = self.curvature.is_constant and not problem.penalty.l1
        return Proposal(
            SearchLine(direction, slope, first_step, quadratic, problem.penalty.l1 > 0, orthant),
            bound,
        )

    def _change_of_support(self, point: Point, target: Array, subgradient: Array) -> Proposal:
        direction = target - point.x
        penalty = kernels.compare_l1(point.x, target)[0]
        slope = dot(point.gradient, direction) + self.problem.penalty.l1 * float(penalty)
        # The zeros are part of the answer, so a step that changes them is always taken.
        bound = self._ridge_bound(subgradient) if -slope < self.noise else math.inf
        if -slope < self.noise and self.knows_curvature():
            bound = abs(slope) * self.curvature.overweight
        return Proposal(SearchLine(direction, slope, kinked=True), bound)

    def _direction(self, gradient: Array, free: Array | None) -> Array:
        """Within the `free` parameters."""
        rescale = isinstance(self.curvature.model, Diagonal) or self.is_softmax
        if free is None:
            return self.memory.direction(gradient, self._solve, rescale)
        places = np.flatnonzero(free)

        def whole(part: Array) -> Array:
            expanded = np.zeros(gradient.shape)
            expanded.ravel()[places] = part
            return expanded

        def solve(part: Array) -> Array:
            return self._solve(whole(part), free).take(places)

        if not (memory := self.memory.within(places)):
            return -self._solve(gradient, free)
        return whole(memory.direction(gradient.take(places), solve, rescale))

    def _solve(self, gradient: Array, free: Array | None = None) -> Array:
        assert self.curvature.model is not None
        solved = self.curvature.model.solve(gradient, free)
        if self.is_softmax:
            # Adding the same to every class changes no probability, and L2 is least at mean 0.
            kernels.centre_outputs(solved, self.problem.d if self.problem.penalty.l1 else 0)
        return solved

    def _ridge_bound(self, gradient: Array) -> float:
        """The cost curves by at least l2 in every direction of the centred coefficients."""
        problem, model = self.problem, self.curvature.model
        if not problem.penalty.l2 or model is None:
            return math.inf
        intercepts = gradient[:, -1:] * problem.fit_intercept
        centred = kernels.centred_gradient(gradient, self.columns.mean, self.columns.free)
        return (
            dot(centred, centred) / problem.penalty.l2
            + problem.k * dot(intercepts, intercepts) / model.level
        )
