"""Descent on rows that are seen once, a chunk at a time, with nothing known in advance."""

import copy
import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from gdfast._core import kernels
from gdfast._data.moments import Moments
from gdfast._data.targets import Targets
from gdfast._errors import DivergenceError
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd import minibatch as by_rows
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.loop import divergence, has_diverged
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._solvers.sgd.step_size import AutomaticStepSize, StepSize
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
    step_size: StepSize | None  # None if the steps were undone
    share: float = 0.0  # of the way that `reported` moved
    averaged: bool = False  # towards the mean of the steps, not the last


def advanced(
    old: Stream,
    problem: Problem,
    sgd: SGDSettings,
    absent_norms: float = 0.0,
    absent_metric: float = 0.0,
) -> Passage:
    """One epoch over the chunk behind `cost`. `old` is left intact.

    The last two arguments are the summed squares and top metric of columns that are left out.
    """
    source, new = problem.source, Stream(**vars(old))
    curvature, frame = _take_stock(old, new, problem, sgd)
    assert new.targets is not None
    mean_norm = frame.mean_norm + absent_norms / new.targets.weight
    frame = scaling.Scaling(frame.centre, frame.metric, mean_norm, absent_metric)
    state = scaling.new_state(new.theta, frame, sgd.optimizer, problem)
    state.steps, batch_size = old.steps, min(sgd.batch_size or source.n, source.n)
    if old.optimizer_moments is not None and old.optimizer_moments.shape == state.moments.shape:
        state.moments[:] = old.optimizer_moments
    is_recent = sgd.average is None and sgd.schedule is None and not problem.penalty.l1
    if sgd.average or is_recent:
        state.restart_average()

    weight_scale, damping = new.targets.n / new.targets.weight, None
    if sgd.schedule is None:
        rate = rates.safe_rate(problem, frame, curvature, batch_size)
        step_size = _automatic_pace(new, problem, sgd, state, frame, rate, batch_size)
        damping = rates.Damping(problem.loss, frame, curvature, rate * weight_scale / batch_size)
    else:
        step_size = StepSize(sgd.schedule)
        step_size.factor, step_size.best, step_size.waited = old.plateau
    rows = by_rows.rows_per_call(
        state, source.work.row_length - 1, source.work.storage.skips_zeros, batch_size
    )
    epoch_parts = source.epoch_parts(batch_size, rows, None if sgd.rng is None else old.rng)
    by_rows.step_through(
        state, epoch_parts, problem.row_loss, batch_size, weight_scale, step_size, damping
    )

    share = 1.0
    if state.is_averaging:
        share = 1 - (old.rows / new.rows) ** RECENCY if is_recent else 1 - old.steps / state.steps
    reported = kernels.interpolate(new.reported, state.reported(), share)
    new.loss, new.steps = problem.value(reported), state.steps
    # A chunk unlike the earlier ones can cost a lot before any step is taken on it.
    if _blew_up(new.loss, new.baseline) and _blew_up(
        new.loss, before := problem.value(new.reported)
    ):
        if sgd.schedule is not None:
            rate = rates.safe_rate(problem, frame, curvature, batch_size)
            termination = divergence(new.loss, 1, step_size.last_rate, rate / 4)
            raise DivergenceError(termination.advice, None, termination.safe_rate)
        new.loss, new.ceiling = before, old.ceiling / 4
        return Passage(new, None)
    if step_size.plateau is not None:
        step_size.observe(new.loss)
        new.plateau = step_size.factor, step_size.best, step_size.waited
    new.theta, new.reported, new.optimizer_moments = state.current(), reported, state.moments
    return Passage(new, step_size, share, state.is_averaging)


def _blew_up(loss: float, baseline: float) -> bool:
    return has_diverged(loss, abs(baseline), is_last=False, is_monotone=False)


def _take_stock(
    old: Stream, new: Stream, problem: Problem, sgd: SGDSettings
) -> tuple[float, scaling.Scaling]:
    """Add the chunk to the running statistics. Returns the loss's curvature, and the scaling."""
    source, typical = problem.source, 0.0
    new.moments = source.moments() if old.moments is None else old.moments + source.moments()
    new.targets = source.targets if old.targets is None else old.targets + source.targets
    new.rows += source.n
    is_wider = old.targets is None or source.targets.high > old.targets.high
    if is_wider or problem.loss.is_robust:
        constant = problem.zeros()
        # One chunk says little of how common each class is.
        if problem.fit_intercept and not problem.loss.classifies:
            constant[:, -1] = problem.loss.best_intercepts(new.targets)
        typical = problem.value(constant)
        new.baseline = max(old.baseline, abs(typical), abs(problem.value(problem.zeros())))
        if old.rows == 0 and sgd.schedule is None and not old.theta.any():
            new.theta = new.reported = constant
    curvature = problem.loss.curvature(new.targets, typical)
    if not sgd.scale:
        new.metric = None
        return curvature, scaling.unscaled(problem.d, problem.fit_intercept, new.moments)
    frame = scaling.standardised(
        new.moments, None, problem.fit_intercept, problem.penalty.l2 / curvature
    )
    _shrink_rescaled(old, new, frame.metric)
    return curvature, frame


def _automatic_pace(
    stream: Stream,
    problem: Problem,
    sgd: SGDSettings,
    state: kernels.SGDState,
    frame: scaling.Scaling,
    rate: float,
    batch_size: int,
) -> StepSize:
    assert stream.targets is not None
    mean_norm, size = frame.mean_norm or 1.0, 1.0
    if problem.loss.scores_like_y:
        size = (stream.targets.high - stream.targets.low) / 6
    step_size = AutomaticStepSize(
        rates.rate_for(sgd.optimizer, rate, size / math.sqrt(mean_norm)), 1, 1
    )
    # Without an average, only a lower rate can take out the noise.
    rows = ROWS_AT_FULL_RATE * mean_norm * batch_size / (15 if not state.is_averaging else 1)
    step_size.factor = stream.ceiling / math.sqrt(1 + stream.rows / rows)
    return step_size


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
