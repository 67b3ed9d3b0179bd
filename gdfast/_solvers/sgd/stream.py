"""Descent on rows that are seen once, a chunk at a time, with nothing known in advance."""

import copy
import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.moments import Moments
from gdfast._data.targets import Targets
from gdfast._errors import DivergenceError
from gdfast._problem.problem import Cost
from gdfast._solvers.sgd import minibatch as by_rows
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.loop import divergence, has_diverged
from gdfast._solvers.sgd.settings import Plan
from gdfast._solvers.sgd.state import Walker
from gdfast._solvers.sgd.step_size import AutomaticPace, Pace
from gdfast._types import Array

ROWS_AT_FULL_RATE = 300  # for each unit of a scaled row's mean squared length
RECENCY = 3  # row t counts as t^(RECENCY - 1) in the automatic average


@dataclass
class Stream:
    """All that one chunk leaves for the next. Parameters are in the caller's units."""

    theta: Array
    reported: Array  # theta, or its average
    rng: "np.random.Generator"
    rows: int = 0
    steps: int = 0
    loss: float = 0.0  # on the last chunk, after learning from it
    baseline: float = 0.0  # the highest cost of a constant model on any chunk
    ceiling: float = 1.0
    plateau: tuple[float, float, int] = (1.0, math.inf, 0)
    moments: Moments | None = None
    targets: Targets | None = None
    metric: Array | None = None
    optimizer_moments: Array | None = None
    # Set while chunks update only their own columns: see wide_stream.
    counted: Array | None = None  # the weight of the rows that each column's moments cover
    common: Array | None = None  # the columns that are mostly non-zero
    rare_norms: float = 0.0  # the other columns' part in the summed squares of the scaled rows

    def stored(self) -> dict[str, Any]:
        """As plain arrays and numbers."""
        return {**asdict(self), "rng": self.rng.bit_generator.state}

    @staticmethod
    def restored(state: dict[str, Any]) -> "Stream":
        stream = Stream(**copy.deepcopy(state))  # a loader's arrays may be read-only or shared
        stream.rng = np.random.default_rng(0)
        stream.rng.bit_generator.state = state["rng"]
        stream.moments = state["moments"] and Moments(**state["moments"])
        stream.targets = state["targets"] and Targets(**state["targets"])
        return stream


class Passage(NamedTuple):
    """A stream after a chunk, and how it got there."""

    stream: Stream
    pace: Pace | None  # None if the steps were undone
    share: float = 0.0  # of the way that `reported` moved
    averaged: bool = False  # towards the mean of the steps, not the last


def advanced(
    old: Stream, cost: Cost, plan: Plan, absent_norms: float = 0.0, absent_metric: float = 0.0
) -> Passage:
    """One epoch over the chunk behind `cost`. `old` is left intact.

    The last two arguments are the summed squares and top metric of columns that are left out.
    """
    source, new = cost.source, Stream(**vars(old))
    curvature, frame = _take_stock(old, new, cost, plan)
    assert new.targets is not None
    mean_norm = frame.mean_norm + absent_norms / new.targets.weight
    frame = scaling.Scaling(frame.centre, frame.metric, mean_norm, absent_metric)
    walker = Walker(new.theta, frame, plan.optimizer, cost.l2, cost.l1)
    walker.steps, batch_size = old.steps, min(plan.batch_size or source.n, source.n)
    if old.optimizer_moments is not None and old.optimizer_moments.shape == walker.moments.shape:
        walker.moments[:] = old.optimizer_moments
    is_recent = plan.average is None and plan.schedule is None and not cost.l1
    if plan.average or is_recent:
        walker.restart_average()

    weight_scale, damping = new.targets.n / new.targets.weight, None
    if plan.schedule is None:
        rate = rates.safe_rate(cost, frame, curvature, batch_size)
        pace = _automatic_pace(new, cost, plan, walker, rate, batch_size)
        damping = rates.Damping(cost.loss, frame, curvature, rate * weight_scale / batch_size)
    else:
        pace = Pace(plan.schedule)
        pace.factor, pace.best, pace.waited = old.plateau
    rows = by_rows.rows_per_call(walker, source.stored / source.n, source.sparse, batch_size)
    stretches = source.stretches(batch_size, rows, None if plan.rng is None else old.rng)
    by_rows.walk_epoch(walker, stretches, cost.code, batch_size, weight_scale, pace, damping)

    share = 1.0
    if walker.total is not None:
        share = 1 - (old.rows / new.rows) ** RECENCY if is_recent else 1 - old.steps / walker.steps
    reported = new.reported + share * (walker.reported() - new.reported)
    new.loss, new.steps = cost.value(reported), walker.steps
    # A chunk unlike the earlier ones can cost a lot before any step is taken on it.
    if _blew_up(new.loss, new.baseline) and _blew_up(new.loss, before := cost.value(new.reported)):
        if plan.schedule is not None:
            rate = rates.safe_rate(cost, frame, curvature, batch_size)
            verdict = divergence(new.loss, 1, pace.last_rate, rate / 4)
            raise DivergenceError(verdict.advice, None, verdict.safe_rate)
        new.loss, new.ceiling = before, old.ceiling / 4
        return Passage(new, None)
    if pace.plateau is not None:
        pace.observe(new.loss)
        new.plateau = pace.factor, pace.best, pace.waited
    new.theta, new.reported, new.optimizer_moments = walker.current(), reported, walker.moments
    return Passage(new, pace, share, walker.total is not None)


def _blew_up(loss: float, baseline: float) -> bool:
    return has_diverged(loss, abs(baseline), is_last=False, is_monotone=False)


def _take_stock(old: Stream, new: Stream, cost: Cost, plan: Plan) -> tuple[float, scaling.Scaling]:
    """Add the chunk to the running statistics. Returns the loss's curvature, and the scaling."""
    source, typical = cost.source, 0.0
    new.moments = source.moments() if old.moments is None else old.moments + source.moments()
    new.targets = source.targets if old.targets is None else old.targets + source.targets
    new.rows += source.n
    is_wider = old.targets is None or source.targets.high > old.targets.high
    if is_wider or cost.loss.targets == "real":
        constant = cost.zeros()
        # One chunk says little of how common each class is.
        if cost.fit_intercept and not cost.loss.classifies:
            constant[:, -1] = cost.loss.constant(new.targets)
        typical = cost.value(constant)
        new.baseline = max(old.baseline, abs(typical), abs(cost.value(cost.zeros())))
        if old.rows == 0 and plan.schedule is None and not old.theta.any():
            new.theta = new.reported = constant
    curvature = cost.loss.curvature(new.targets, typical)
    if not plan.scale:
        new.metric = None
        return curvature, scaling.unscaled(cost.d, cost.fit_intercept, new.moments)
    frame = scaling.standardised(new.moments, None, cost.fit_intercept, cost.l2 / curvature)
    _shrink_rescaled(old, new, frame.metric)
    return curvature, frame


def _automatic_pace(
    stream: Stream, cost: Cost, plan: Plan, walker: Walker, rate: float, batch_size: int
) -> Pace:
    assert stream.targets is not None
    mean_norm, size = walker.scaling.mean_norm or 1.0, 1.0
    if cost.loss.scores_like_y:
        size = (stream.targets.high - stream.targets.low) / 6
    pace = AutomaticPace(rates.rate_for(plan.optimizer, rate, size / math.sqrt(mean_norm)), 1, 1)
    # Without an average, only a lower rate can take out the noise.
    rows = ROWS_AT_FULL_RATE * mean_norm * batch_size / (15 if walker.total is None else 1)
    pace.factor = stream.ceiling / math.sqrt(1 + stream.rows / rows)
    return pace


def _shrink_rescaled(old: Stream, new: Stream, metric: Array) -> None:
    """A coefficient learnt while its column seemed narrow is far too large once it widens."""
    new.metric = metric
    if (
        old.metric is None
        or old.moments is None
        or not np.count_nonzero(widened := 8 * metric < old.metric)
    ):
        return
    keep = np.sqrt(np.divide(metric, old.metric, out=np.ones(len(metric)), where=widened))
    pivot = np.append(old.moments.mean * (metric[-1] > 0), 0.0)
    for name in ("theta", "reported"):
        theta = getattr(old, name)
        shrunk = theta * keep
        shrunk[:, -1] += (theta - shrunk) @ pivot
        setattr(new, name, shrunk)
