"""Preconditioned L-BFGS for a linear model. With L1: proximal Newton, or else OWL-QN."""

import math
from collections.abc import Generator
from functools import partial
from itertools import count

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.problem import Problem
from gdfast._solvers.convergence import DEFAULT_TOL, Termination, no_minimum
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.loop import CAUTION, DescentMethod, Proposal, Rounding
from gdfast._solvers.quasi_newton.masking import unmask
from gdfast._solvers.quasi_newton.newton_cg import ConjugateGradients
from gdfast._solvers.trace import Details
from gdfast._types import EPSILON, Array, Point

MOST_DRIFT = 2  # in a row's curvature, before the preconditioner is out of date
LEAST_EIGENVALUE = 1e-8  # assumed of the Hessian over a matrix that resolves the columns
CG_PATIENCE = 200  # passes after which a gain that has been found is taken
MOST_SCORE_ERROR = 1e-3  # in a logit or a log: more rounding than this excuses no gap
MOST_PUSHES = 20  # each frees at least one column


def stalled(problem: Problem) -> Termination:
    fix = "raise l2" if problem.penalty.is_strongly_convex else "set l2 above 0"
    return Termination(
        "stalled",
        "rounding errors stop the descent short of the minimum. Some columns are almost "
        f"collinear, or some entries are far larger than the rest: mend those, or {fix}",
    )


class SubsampledNewton(DescentMethod):
    least_tol = DEFAULT_TOL

    def __init__(self, policy: PreconditionerPolicy) -> None:
        self.policy = policy
        self.descent = policy.descent
        self.problem = problem = policy.descent.problem
        self.columns = policy.descent.data.columns
        self.history = kernels.LBFGSHistory(problem.k * (problem.d + 1), problem.source.threads)
        self.separation_level = problem.separation_level()
        self.least_value = problem.reduction.least_value
        self.target_size = problem.target_size()
        self.noise = 0.0
        self.derivative = 0.0  # the size of a row's
        self.aim = 0.0
        self.is_proved = False  # the last gap needs no curvature, so nothing can mask it
        self.built_for: Array | None = None
        self.pushes = 0

    def evaluate(self, x: Array) -> Point:
        self.descent.count_pass()
        return Point(x, *self.problem.value_and_gradient(x))

    def lacks_minimum(self, point: Point) -> Termination | None:
        return no_minimum(self.problem) if point.value < self.separation_level else None

    def stalled(self, point: Point) -> Termination:
        return stalled(self.problem)

    def scale(self, point: Point) -> float:
        return self.problem.scale(point.x, point.value)

    def has_tight_gap(self) -> bool:
        return self.policy.current.overweight < math.inf

    def patience(self, is_bounded: bool) -> int | None:
        if self.has_tight_gap():
            return 2 if is_bounded else 10
        return 0 if self.problem.penalty.is_zero else None  # no bound is coming

    def details(self, gap: float, step: float) -> Details:
        return Details(gap, step, type(self.policy.current).__name__, self.descent.take_events())

    def rounding(self, point: Point) -> Rounding:
        """First brings the preconditioner up to date, since it knows which rows matter."""
        if self.policy.refresh(point.x, self.aim):
            self.built_for = point.x
            if self.has_tight_gap():
                self.history.clear()
        problem = self.problem
        preconditioner = self.policy.current
        sizes = (
            self.columns.size if problem.loss.constant_hessian else preconditioner.column_sizes()
        )
        curvature = 1.0 if problem.loss.constant_hessian else preconditioner.mean_curvature
        score_error = 2 * EPSILON * (kernels.product_of_sizes(point.x, sizes) + self.target_size)
        floor = curvature * score_error * score_error
        self.derivative = problem.loss.derivative_size(problem.source.targets, point.value)
        self.noise = 8 * EPSILON * abs(point.value) + score_error * self.derivative + floor
        if score_error > MOST_SCORE_ERROR and not problem.loss.scores_like_y:
            return Rounding(self.noise, 0.0)
        looseness = preconditioner.overweight if self.has_tight_gap() else 1.0
        return Rounding(self.noise, 4 * floor * looseness)

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        self.descent.record_step(step, old.value - new.value)

    def _update(self, point: Point) -> None:
        self.policy.update(point.x)
        self.built_for = point.x
        self.history.clear()

    def propose(self, point: Point, aim: float) -> Proposal:
        self.aim = aim
        self.is_proved = not self.has_tight_gap()
        if (room := point.value - self.least_value) <= aim:
            self.is_proved = True
            return Proposal(kernels.LineSearch(point.x, 0.0), room)
        proposal = self._proposal(point, aim)
        if proposal.gap <= aim and self.has_tight_gap():
            proposal = self._confirmed(point, proposal, aim)
        return proposal

    def look_harder(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        if self.policy.strengthen(point.x, is_last_resort=self.has_tight_gap()):
            self.built_for = point.x
            self.history.clear()
            return Proposal(kernels.LineSearch(point.x, 0.0), math.inf)
        if self.built_for is not point.x and not self.problem.loss.constant_hessian:
            self._update(point)
        self.is_proved = False
        return (yield from self._newton_cg(point, aim))

    def _newton_cg(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        """Runs until the gradient that the step would leave is bounded, or is lost in rounding."""
        problem = self.problem
        penalty = problem.penalty
        preconditioner = self.policy.current
        gradient, orthant = penalty.least_subgradient(point.x, point.gradient)
        free = None if orthant is None else self._free(orthant)
        signs = np.cos(np.arange(gradient.size).reshape(gradient.shape) ** 2.0)  # irregular
        error = 4 * EPSILON * self.derivative * preconditioner.column_sizes() * signs
        least = min(abs(dot(error, self._solve(error, free))), CAUTION * aim)
        if preconditioner.has_true_scale:
            least = max(least, LEAST_EIGENVALUE * aim)
        cg = ConjugateGradients(gradient, partial(self._solve, free=free))
        gap = math.inf
        for passes in count():
            if cg.gain > aim and (
                passes > CG_PATIENCE or orthant is not None or cg.gain == math.inf
            ):
                break
            x = kernels.add_multiple(point.x, 1.0, cg.step)
            left = kernels.add_multiple(point.gradient, 1.0, cg.change)
            gap = 2 * cg.gain + self._penalty_gap(Point(x, point.value, left))
            if gap <= max(aim, 4 * cg.gain):
                break
            if not cg.size > least:
                left, orthant_left = penalty.least_subgradient(x, left)
                free_left = None if orthant_left is None else self._free(orthant_left)
                is_settled = dot(left, self._solve(left, free_left)) <= 4 * least
                gap = 2 * cg.gain if is_settled and self._spans(left) else math.inf
                break
            self.descent.note("conjugate gradients")
            yield
            self.descent.count_pass()
            cg.advance(problem.hessp(point.x, cg.direction))
        if orthant is not None:
            kernels.project_onto_orthant(cg.step, orthant, only_at_zeros_of=point.x)
        return Proposal(self._line(point, cg.step, dot(gradient, cg.step), orthant), gap)

    def second_opinion(self, point: Point, aim: float, gap: float) -> Point | None:
        problem = self.problem
        if problem.loss.constant_hessian:
            return None
        if gap > aim and self.built_for is not point.x:  # the rounding may be of other rows
            self._update(point)
            return Point(*point)
        if self.is_proved and gap < math.inf:
            return None
        preconditioner = self.policy.current
        if problem.loss.couples_outputs and problem.penalty.is_strongly_convex:
            preconditioner.centre_outputs(x := point.x.copy())  # the steps may not always have been
            if problem.penalty.value(point.x) - problem.penalty.value(x) > CAUTION * aim:
                centred = self.evaluate(x)
                if centred.value < point.value:
                    return centred
        gradient, orthant = problem.penalty.least_subgradient(point.x, point.gradient)
        step = self._solve(gradient, None if orthant is None else self._free(point.x))
        step *= -2 * (preconditioner.overweight if self.has_tight_gap() else 1.0)
        freed, is_out_of_reach = unmask(preconditioner, self.evaluate, point, step, aim)
        if is_out_of_reach or (freed is not None and self.pushes == MOST_PUSHES):
            return point
        if freed is not None:
            self.pushes += 1
            self.descent.note("push")
            self._update(freed)
        return freed

    def _spans(self, gradient: Array) -> bool:
        preconditioner = self.policy.current
        curvature = 1.0 if self.problem.loss.constant_hessian else preconditioner.mean_curvature
        return preconditioner.spans(gradient, 4 * self.derivative / math.sqrt(curvature or 1.0))

    def _free(self, signs: Array) -> Array:
        free: Array = (signs != 0) & self.columns.free
        free[:, -1] = self.problem.fit_intercept
        return free

    def _confirmed(self, point: Point, proposal: Proposal, aim: float) -> Proposal:
        """Allow for curvature that has fallen since the last update, or is about to."""
        if not self._spans(self.problem.penalty.least_subgradient(point.x, point.gradient)[0]):
            return proposal._replace(gap=math.inf)
        if self.problem.loss.constant_hessian:
            return proposal
        self.descent.undamp()
        drift = self.policy.current.drift(point.x)
        if drift > MOST_DRIFT and proposal.gap * drift > aim:
            self._update(point)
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
            if target is not None and (proposal := self._change_of_support(point, target)):
                return proposal
            free = self._free(orthant if target is None else point.x)
        direction = self._direction(gradient, free)
        if orthant is not None:
            kernels.project_onto_orthant(direction, orthant, only_at_zeros_of=point.x)
        slope = dot(gradient, direction, problem.source.threads)
        if self.has_tight_gap():
            decrement = dot(gradient, self._solve(gradient, free)) if self.history else -slope
            # Twice the quadratic's excess, which is what an exponential tail has left.
            gap = abs(decrement) * self.policy.current.overweight
        else:  # this bound costs passes over the parameters, and is above the next step's gain
            gap = self._penalty_gap(point) if -slope <= 4 * aim else math.inf
        return Proposal(self._line(point, direction, slope, orthant), gap)

    def _line(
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

    def _change_of_support(self, point: Point, target: Array) -> Proposal | None:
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
            gap = self._penalty_gap(point)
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
        self.policy.current.centre_outputs(solved)
        return solved

    def _penalty_gap(self, point: Point) -> float:
        """The penalty's duality gap on centred columns, plus the intercepts' decrement."""
        problem = self.problem
        if problem.penalty.is_zero:
            return math.inf
        preconditioner = self.policy.current
        intercepts = point.gradient[:, -1] * problem.fit_intercept
        decrement = (
            problem.k * dot(intercepts, intercepts) / (preconditioner.mean_curvature or 1e-300)
        )
        gradient = kernels.centred_gradient(
            point.gradient, preconditioner.first_moments, self.columns.free
        )
        return problem.penalty.gap(point.x, gradient, point.value - self.least_value) + decrement
