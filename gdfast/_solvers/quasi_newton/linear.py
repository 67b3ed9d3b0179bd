"""Preconditioned L-BFGS for a linear model. With L1: proximal Newton, or else OWL-QN."""

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.problem import Problem
from gdfast._solvers.convergence import DEFAULT_TOL, Termination, no_minimum
from gdfast._solvers.precondition.policy import PreconditionerPolicy
from gdfast._solvers.quasi_newton.local_model import LocalModel
from gdfast._solvers.quasi_newton.loop import CAUTION, DescentMethod, Proposal, Rounding
from gdfast._solvers.quasi_newton.masking import unmask
from gdfast._solvers.quasi_newton.newton_cg import newton_step
from gdfast._solvers.trace import Details
from gdfast._types import Array, Point

MOST_DRIFT = 2  # in a row's curvature, before the preconditioner is out of date
MOST_TRUSTED_DRIFT = 100  # a step drawn out further would fade the ordinary rows too
MOST_PLAIN_LOOKS = 2  # by conjugate gradients, before the preconditioner is sharpened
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
        self.history = kernels.LBFGSHistory(
            problem.k * (problem.d + 1), problem.source.threads, self.descent.costs.keeps_one_pair
        )
        self.separation_level = problem.separation_level()
        self.model = LocalModel(policy)
        self.is_proved = False  # the last gap needs no curvature, so nothing can mask it
        self.built_for: Array | None = None
        self.pushes = 0
        self.pushed_from = math.inf  # the cost before the last one
        self.looks = 0
        self.drift = 1.0  # by which the preconditioner overstated a curvature, at the last gap

    def evaluate(self, x: Array) -> Point:
        self.descent.count_pass()
        x = self.policy.current.recentred(x)
        return Point(x, *self.problem.value_and_gradient(x, self.descent.row_loss()))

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
        if self.policy.refresh(point.x):
            self.built_for = point.x
            if self.has_tight_gap() or self.policy.current.is_exact:
                self.history.clear()
        return self.model.measure_rounding(point)

    def moved(self, old: Point, new: Point, step: float) -> None:
        super().moved(old, new, step)
        gain = old.value - new.value
        if abs(gain) < self.model.noise and not self.has_tight_gap():  # slopes still show the pace
            change = kernels.add_multiple(new.x, -1.0, old.x)
            gain = dot(old.gradient, change) / 2
        self.descent.record_step(step, gain)

    def _update(self, point: Point) -> None:
        self.policy.update(point.x)
        self.built_for = point.x
        self.history.clear()

    def propose(self, point: Point, aim: float) -> Proposal:
        self.descent.aim = aim
        self.is_proved = not self.has_tight_gap()
        if (room := point.value - self.model.least_value) <= aim:
            self.is_proved = True
            return Proposal(kernels.LineSearch(point.x, 0.0), room)
        proposal = self._proposal(point, aim)
        if proposal.gap <= aim and self.has_tight_gap():
            proposal = self._confirmed(point, proposal, aim)
        return proposal

    def look_harder(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        self.looks += 1
        is_last_resort = self.has_tight_gap() or self.looks > MOST_PLAIN_LOOKS
        # Conjugate gradients lose as many digits as the values do.
        is_noisy = self.model.noise > aim and not self.policy.current.has_true_scale
        is_last_resort = is_last_resort or is_noisy or self.policy.current.has_twin_columns()
        if self.policy.strengthen(point.x, is_last_resort):
            self.built_for = point.x
            self.history.clear()
            if self.looks <= MOST_PLAIN_LOOKS:
                return Proposal(kernels.LineSearch(point.x, 0.0), math.inf)
        if self.built_for is not point.x and not self.problem.loss.constant_hessian:
            self._update(point)
        self.is_proved = False
        return (yield from newton_step(self.model, point, aim))

    def second_opinion(self, point: Point, aim: float, gap: float) -> Point | None:
        problem = self.problem
        if (lighter := self._lighter(point, aim)) is not None:
            return lighter
        if problem.loss.constant_hessian:
            return None
        if gap > aim and self.built_for is not point.x:  # the rounding may be of other rows
            self._update(point)
            return Point(*point)
        if self.is_proved and gap < math.inf:
            return None
        preconditioner = self.policy.current
        gradient, orthant = problem.penalty.least_subgradient(point.x, point.gradient)
        step = self.model.solve(gradient, None if orthant is None else self.model.free(point.x))
        step *= -2 * (self.drift * preconditioner.overweight if self.has_tight_gap() else 1.0)
        freed, is_out_of_reach = unmask(preconditioner, self.evaluate, point, step, aim)
        if freed is not None and self.pushed_from - point.value <= CAUTION * aim:
            return None  # the last push led nowhere
        if is_out_of_reach or (freed is not None and self.pushes == MOST_PUSHES):
            return point
        if freed is not None:
            self.pushes += 1
            self.pushed_from = point.value
            self.descent.note("push")
            self._update(freed)
        return freed

    def _lighter(self, point: Point, aim: float) -> Point | None:
        """Steps leave out the directions in which only the penalty changes."""
        penalty = self.problem.penalty
        if penalty.is_zero:
            return None
        x = self.policy.current.recentred(self.policy.current.lightened(point.x))
        if x is point.x or not (fall := penalty.value(point.x) - penalty.value(x)) > aim / 10:
            return None
        lighter = self.evaluate(x)
        if lighter.value < point.value - aim / 20:
            return lighter
        is_sure = penalty.is_smooth and self.policy.current.overweight == 1
        return point if is_sure and fall > aim else None  # rounding puts it out of reach

    def _confirmed(self, point: Point, proposal: Proposal, aim: float) -> Proposal:
        """Allow for curvature that has fallen since the last update, or is about to."""
        gradient, orthant = self.problem.penalty.least_subgradient(point.x, point.gradient)
        in_use = np.count_nonzero(point.x[:, :-1])
        zeros_want_in = orthant is not None and np.count_nonzero(orthant) > in_use
        enough = max(aim, DEFAULT_TOL * abs(point.value))
        if zeros_want_in and self.model.penalty_gap(point) > enough:
            # The proximal step cannot see what a zero would gain together with its near twin.
            gap = self.model.decrement(gradient, orthant) * self.policy.current.overweight
            proposal = proposal._replace(gap=max(proposal.gap, gap))
        if not self.model.spans(point, gradient):
            return proposal._replace(gap=math.inf)
        if self.problem.loss.constant_hessian:
            return proposal
        self.descent.undamp()
        drift = self.policy.current.drift(point.x)
        if drift > MOST_DRIFT and proposal.gap * drift > aim:
            self._update(point)
            proposal = self._proposal(point, aim)
            drift = 1.0
        self.drift = min(drift, MOST_TRUSTED_DRIFT)
        line = proposal.line
        # A row can hide the slope behind a curvature that vanishes a step later: an outlier in
        # the tail of its loss, or one about to leave the bend of a piecewise loss.
        ahead = kernels.add_multiple(point.x, 1.0, line.direction)
        if -line.slope > self.model.noise and self.policy.current.drift(ahead) > MOST_DRIFT * drift:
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
            free = self.model.free(orthant if target is None else point.x)
        direction = self._direction(gradient, free)
        if orthant is not None:
            kernels.project_onto_orthant(direction, orthant, only_at_zeros_of=point.x)
        slope = dot(gradient, direction, problem.source.threads)
        if self.has_tight_gap() and self.policy.current.is_dear and -slope > 4 * aim:
            gap = math.inf  # the bound would cost a solve, and is above the next step's gain
        elif self.has_tight_gap():
            decrement = dot(gradient, self.model.solve(gradient, free)) if self.history else -slope
            # Twice the quadratic's excess, which is what an exponential tail has left.
            gap = abs(decrement) * self.policy.current.overweight
        else:  # this bound costs passes over the parameters, and is above the next step's gain
            gap = self.model.penalty_gap(point) if -slope <= 4 * aim else math.inf
        return Proposal(self.model.line(point, direction, slope, orthant), gap)

    def _change_of_support(self, point: Point, target: Array) -> Proposal | None:
        """The proximal Newton step, if it changes a sign."""
        change, meets_kink = self.problem.penalty.nonsmooth_change(point.x, target)
        if not meets_kink:
            return None
        direction = kernels.add_multiple(target, -1.0, point.x)
        slope = dot(point.gradient, direction) + change
        gap = math.inf  # the zeros are part of the answer, so a step that changes them is taken
        if -slope < self.model.noise and self.has_tight_gap():
            gap = abs(slope) * self.policy.current.overweight
        elif -slope < self.model.noise:
            gap = self.model.penalty_gap(point)
        return Proposal(kernels.LineSearch(direction, slope, has_kinks=True), gap)

    def _direction(self, gradient: Array, free: Array | None) -> Array:
        """L-BFGS's, within the `free` parameters."""
        preconditioner = self.policy.current
        loss = self.problem.loss
        rescale = not preconditioner.has_true_scale or loss.couples_outputs
        if preconditioner.is_dear:  # it is seldom updated, and rescaling costs a second solve
            rescale = not loss.constant_hessian
        if free is None:
            return self.history.direction(gradient, self.model.solve, rescale)
        return self.history.direction_within(
            gradient, partial(self.model.solve, free=free), rescale, free
        )
