"""The contract of a preconditioner, and what it may know of the descent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import Sum
from gdfast._problem.prepared import PreparedData
from gdfast._problem.problem import Problem
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._types import EPSILON, Array

TINY = 1e-30  # of the typical curvature: keeps a flat direction from dividing by zero
UNEVEN = 1e8  # a ratio of two classes' curvatures that no ordinary column has
HARMLESS_ROUNDING = 1e-4  # in one row's score
LEAST_DAMPING = 1e-9  # below the default tolerance, so that it changes no answer
FIRST_DAMPING = 0.1  # for a loss with linear parts, whose rows start far from where they end
RENEWED_DAMPING = 0.003  # the least after a short step
SHORT_STEP = 0.3  # of the proposed one: the model was poor, as in a trust region method
TINY_STEP = 0.03  # small problems can afford a longer line search before they are damped
LONG_STEP = 0.7
LEAST_GAIN = 1e-12  # of the aim: a descent without a bound ends about there


class Descent:
    """What one descent has shown so far. Preconditioners read it, and only its methods write."""

    def __init__(
        self, problem: Problem, data: PreparedData, costs: CostModel, force: float = 1.0
    ) -> None:
        """`force` is the size of the rows' derivatives, as a part of the most that they can be."""
        self.force = force
        self.problem = problem
        self.data = data
        self.costs = costs
        self.passes = 0
        self.in_float32 = False  # its passes' products, for now
        self.aim = 0.0  # the gap that would end it
        self.last_step = 1.0
        self.gains = [math.inf, math.inf]  # the fall in cost at each step
        # Levenberg-Marquardt damping: curvature granted to rows that look flat, since a long
        # step would find them not to be flat after all.
        self.damping = FIRST_DAMPING if problem.loss.has_linear_parts else LEAST_DAMPING
        self._events: list[str] = []

    def row_loss(self) -> RowLoss:
        loss = self.problem.row_loss
        return loss._replace(in_float32=True) if self.in_float32 else loss

    def damped_loss(self) -> RowLoss | None:
        """None where the curvature is 1 for every row."""
        if self.problem.loss.constant_hessian:
            return None
        return self.row_loss()._replace(damping=self.damping * self.force)

    def count_pass(self) -> None:
        self.passes += 1

    def record_step(self, step: float, gain: float) -> None:
        self.last_step = step
        self.gains.append(abs(gain))
        if step > LONG_STEP:
            self.damping = max(self.damping / 4, LEAST_DAMPING)
        elif step < SHORT_STEP and (
            self.problem.loss.has_linear_parts or not self.costs.is_small or step < TINY_STEP
        ):
            self.damping = min(max(4 * self.damping, RENEWED_DAMPING), 1.0)

    def passes_left(self, first: int, least_gain: float) -> float:
        """Until the gains are that small, at the pace of those from number `first` on."""
        third = (len(self.gains) - first) // 3
        earlier = sum(self.gains[-2 * third : -third])
        later = sum(self.gains[-third:])
        if not later > least_gain:
            return 0.0
        if not (later < earlier and least_gain > 0):
            return math.inf
        return third * math.log(later / least_gain) / math.log(earlier / later)

    def undamp(self) -> bool:
        """True if that changes the curvature."""
        was_damped = self.damping > LEAST_DAMPING
        self.damping = LEAST_DAMPING
        return was_damped and not self.problem.loss.constant_hessian

    def note(self, event: str) -> None:
        self._events.append(event)

    def take_events(self) -> tuple[str, ...]:
        events = tuple(self._events)
        self._events.clear()
        return events


class Preconditioner(ABC):
    """An estimate of the Hessian that is quick to invert. `update` comes before all else."""

    needs_sample: ClassVar[bool] = False  # it reads `data.sampled`
    is_dear: ClassVar[bool] = False  # an update costs many passes, and a solve much of one
    is_exact: ClassVar[bool] = False  # older steps could only spoil a fresh update
    has_true_scale = False  # it is near the Hessian in every direction
    # `build` may set these: the mean over the rows of their curvature, and of that times x and x^2.
    # The last has a row for each output whose curvature differs.
    mean_curvature = 1.0
    first_moments: Array
    second_moments: Array
    # It is at most this many times the Hessian where it was built. Infinity if that is not known.
    overweight = math.inf
    is_accurate = False  # no stronger preconditioner would do better

    def __init__(self, descent: Descent, offer: Offer) -> None:
        self.terms = offer
        self.updated_at = 0
        self.bind(descent)
        self.first_moments = self.columns.mean
        self.second_moments = self.columns.square[None]
        self.limits: Array | None = None

    def bind(self, descent: Descent) -> None:
        self.descent = descent
        self.problem = descent.problem
        self.columns = descent.data.columns

    @classmethod
    @abstractmethod
    def offer(cls, costs: CostModel) -> Offer | None:
        """None if it cannot serve this problem."""

    @classmethod
    def for_descent(cls, descent: Descent, offer: Offer) -> Self | None:
        """Once its offer is due. None if a closer look at the rows rules it out."""
        return cls(descent, offer)

    @abstractmethod
    def build(self, theta: Array) -> None:
        """Estimate the Hessian at theta."""

    @abstractmethod
    def solve(self, gradient: Array, free: Array | None = None) -> Array:
        """The inverse times the gradient, as a new array, within the `free` parameters."""

    def update(self, theta: Array) -> None:
        self.updated_at = self.descent.passes
        self.descent.note("update")
        self.build(theta)
        self.limits = self.problem.centring_limits()
        if self.limits is not None and self.problem.penalty.is_smooth:
            # A huge entry can hold some classes still, where the mean's rounding would move them.
            diagonal = self.second_moments[:, :-1] + self.problem.penalty.hessian
            held = np.flatnonzero(diagonal.max(axis=0) > UNEVEN * diagonal.min(axis=0))
            largest = self.columns.size[held] * math.sqrt(self.problem.source.n)
            self.limits[held] = HARMLESS_ROUNDING / (EPSILON * largest)

    def centre_outputs(self, theta: Array) -> None:
        """In place, drop the part of some parameters or a step that coupled outputs share."""
        if self.limits is not None:
            kernels.centre_outputs(theta, self.limits)

    def recentred(self, theta: Array) -> Array:
        """The same model, with whatever `solve` leaves to the penalty settled."""
        return theta

    def lightened(self, theta: Array) -> Array:
        """Parameters with the same loss, as far as it can tell, and no more penalty."""
        if self.limits is not None:  # the steps may not always have been centred
            self.centre_outputs(theta := theta.copy())
        return theta

    def has_twin_columns(self) -> bool:
        """Some columns are known to be collinear to within a few digits, but not exactly."""
        return False

    def refresh(self, theta: Array) -> bool:
        """Update if that should pay: by default, whenever the passes have about tripled."""
        if self.problem.loss.constant_hessian or self.descent.passes < 3 * (self.updated_at + 1):
            return False
        self.update(theta)
        return True

    def refresh_when_paid(self, theta: Array) -> bool:
        """The same, whenever the passes since the last update have cost as much as one."""
        age = self.descent.passes - self.updated_at
        if self.problem.loss.constant_hessian or age < self.terms.update_passes:
            return False
        self.update(theta)
        return True

    def sharpen(self, theta: Array) -> bool:
        """The descent has stalled. True if it has made itself more accurate."""
        return False

    def passes_left(self, first_gain: int) -> float:
        """Until its gap is within the aim. The looser the gap, the further the gains must fall."""
        looseness = self.overweight
        if looseness == math.inf:
            curvature = self.mean_curvature * float(self.columns.variance.mean())
            looseness = 1 / max(self.problem.penalty.l2 / (curvature + 1e-300), LEAST_GAIN)
        return self.descent.passes_left(first_gain, self.descent.aim / max(looseness, 1.0))

    def drift(self, theta: Array) -> float:
        """The most that a row's curvature at theta lies below that of the last update."""
        return 1.0

    def column_sizes(self) -> Array:
        """The size of each column's entries, in the rows that have curvature."""
        return np.asarray(np.sqrt(self.second_moments / (self.mean_curvature or 1.0)))

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        """The sum over the rows that it is built from."""
        return self.problem.source.total(function)

    def spans(self, gradient: Array, error: float) -> bool:
        """False if `solve` ignores a part of the gradient that its rows' `error` cannot explain."""
        return True

    def proximal_point(self, theta: Array, gradient: Array) -> Array | None:
        """The minimum of its quadratic model plus the penalty, if it can find that."""
        return None
