"""Descent on rows that are seen once, a chunk at a time, with nothing known in advance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdfast._core import dot, kernels
from gdfast._data.blocks import Block
from gdfast._data.moments import Moments
from gdfast._data.sampling import sample_targets
from gdfast._data.sources.base import Source
from gdfast._data.targets import Targets
from gdfast._errors import DivergenceError
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.calibration import RowDamping, Scaling, safe_rate, standardised, unscaled
from gdfast._solvers.sgd.loop import divergence, has_diverged
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._solvers.sgd.steps import BACK_OFF, RowSteps, StepSize
from gdfast._solvers.sgd.target_spread import FEWEST_ROWS, TargetSpread
from gdfast._types import Array
from gdfast.schedules import Constant

ROWS_AT_FULL_RATE = 300  # for each unit of a scaled row's mean squared length
UNAVERAGED_ROWS = 20  # the same without an average, where only a lower rate takes out the noise
RECENCY = 3  # row t counts as t^(RECENCY - 1) in the automatic average
YOUNG_ROWS = 64  # over which a start may prove wild: half of so many never are
FAR = 10  # times the targets' spread: 6.7 standard deviations of normal ones
NORMAL_SPREAD = 0.67  # the median distance of normal targets from their centre, in deviations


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
    spread: TargetSpread | None = None  # for a robust loss
    votes: float = math.inf  # the rows that lie near an automatic start, less those that do not
    metric: Array | None = None
    optimizer_moments: Array | None = None
    # Set while chunks update only their own columns: see wide_stream.
    counted: Array | None = None  # the weight of the rows that each column's moments cover
    common: Array | None = None  # the columns that are mostly non-zero
    rare_norms: float = 0.0  # the other columns' part in the summed squares of the scaled rows


class StreamUpdate(NamedTuple):
    """A stream after a chunk, and how it got there."""

    stream: Stream
    step_size: StepSize | None  # None if the steps were undone
    fraction: float = 0.0  # of the way that `reported` moved
    is_averaged: bool = False  # towards the mean of the steps, not the last


def advanced(
    old: Stream,
    problem: Problem,
    sgd: SGDSettings,
    absent_norms: float = 0.0,
    absent_metric: float = 0.0,
) -> StreamUpdate:
    """One epoch over the chunk behind `problem`. `old` is left intact.

    The last two arguments are the summed squares and top metric of columns that are left out.
    """
    new = Stream(**vars(old))
    targets, curvature, frame = _update_statistics(old, new, problem, sgd)
    if sgd.schedule is None and new.spread is not None and not _spread_of(new):
        new.loss = problem.value(new.reported)  # any of so few rows might be wild: no rate is safe
        return StreamUpdate(new, None)
    mean_norm = frame.mean_norm + absent_norms / targets.weight
    frame = Scaling(frame.centre, frame.metric, mean_norm, absent_metric)
    state = frame.new_state(problem, new.theta, sgd.optimizer)
    state.steps = old.steps
    if old.optimizer_moments is not None and old.optimizer_moments.shape == state.moments.shape:
        state.moments[:] = old.optimizer_moments
    is_recent = sgd.average is None and sgd.schedule is None and problem.penalty.is_smooth
    if sgd.average or is_recent:
        state.restart_average()

    batch_size = sgd.batch_rows(problem.source.n)
    weight_scale = targets.n / targets.weight
    damping = None
    if sgd.schedule is None:
        rate = safe_rate(problem, frame, curvature, batch_size)
        damping = RowDamping(problem.loss, frame, curvature, rate * weight_scale / batch_size)
        norm = mean_norm or 1.0
        spread = (targets.high - targets.low) / 6 if problem.loss.scores_like_y else 1.0
        if new.spread is not None:
            spread = _spread_of(new) / NORMAL_SPREAD
        rows = (ROWS_AT_FULL_RATE if state.is_averaging else UNAVERAGED_ROWS) * norm * batch_size
        schedule = Constant(sgd.optimizer.rate_like(rate, spread / math.sqrt(norm)))
        step_size = StepSize(schedule, new.ceiling / math.sqrt(1 + new.rows / rows))
    else:
        step_size = StepSize(sgd.schedule)
        step_size.factor, step_size.best, step_size.waited = old.plateau
    RowSteps(
        problem=problem,
        state=state,
        step_size=step_size,
        batch_size=batch_size,
        weight_scale=weight_scale,
        damping=damping,
        rng=sgd.rng and old.rng,
    ).take()

    fraction = 1.0
    if state.is_averaging:
        fraction -= (old.rows / new.rows) ** RECENCY if is_recent else old.steps / state.steps
    reported = kernels.interpolate(new.reported, state.reported(), fraction)
    new.loss = problem.value(reported)
    new.steps = state.steps
    # A chunk unlike the earlier ones can cost a lot before any step is taken on it.
    if _blew_up(new.loss, new.baseline) and _blew_up(
        new.loss, before := problem.value(new.reported)
    ):
        if sgd.schedule is not None:
            rate = safe_rate(problem, frame, curvature, batch_size)
            termination = divergence(new.loss, 1, step_size.top_rate, rate / BACK_OFF)
            raise DivergenceError(termination.advice, None, termination.safe_rate)
        new.loss = before
        new.ceiling /= BACK_OFF
        return StreamUpdate(new, None)
    if step_size.plateau is not None:
        reduced = problem.reduced()  # each chunk has a constant of its own
        scale = reduced.scale(reported, reduced.value(reported))
        step_size.observe(scale, scale)
        new.plateau = step_size.factor, step_size.best, step_size.waited
    new.theta = state.current()
    new.reported = reported
    new.optimizer_moments = state.moments
    return StreamUpdate(new, step_size, fraction, state.is_averaging)


def _blew_up(loss: float, baseline: float) -> bool:
    return has_diverged(loss, abs(baseline), is_last=False, is_monotone=False)


def _update_statistics(
    old: Stream, new: Stream, problem: Problem, sgd: SGDSettings
) -> tuple[Targets, float, Scaling]:
    """Add the chunk to the running statistics. Returns the targets', a curvature and a scaling."""
    source = problem.source
    new.moments = source.moments() if old.moments is None else old.moments + source.moments()
    new.targets = source.targets if old.targets is None else old.targets + source.targets
    new.rows += source.n
    typical = 0.0
    is_cold = old.rows == 0 and sgd.schedule is None and not old.theta.any()
    new.spread = None
    if problem.loss.is_robust:
        typical = _update_robustly(old, new, problem, is_cold)
    elif old.targets is None or source.targets.high > old.targets.high:
        constant = problem.zeros()
        # One chunk says little of how common each class is.
        if problem.fit_intercept and not problem.loss.classifies:
            constant[:, -1] = problem.loss.best_intercepts(new.targets)
        typical = problem.value(constant)
        new.baseline = max(old.baseline, abs(typical), abs(problem.value(problem.zeros())))
        if is_cold:
            new.theta = new.reported = constant
    curvature = problem.loss.curvature(new.targets, typical)
    if not sgd.scale:
        new.metric = None
        return new.targets, curvature, unscaled(problem, new.moments)
    frame = standardised(problem, new.moments, None, curvature)
    if problem.loss.is_exponential and sgd.schedule is None:
        frame = _with_slow_tails(old, source, frame, curvature)
    new.metric = frame.metric
    if old.steps and old.metric is not None and old.moments is not None:
        mean = old.moments.mean
        new.theta = kernels.shrink_widened(new.theta, frame.metric, old.metric, mean)
        new.reported = kernels.shrink_widened(new.reported, frame.metric, old.metric, mean)
    return new.targets, curvature, frame


def _update_robustly(old: Stream, new: Stream, problem: Problem, is_cold: bool) -> float:
    """Set the spread, the baseline and the start, whatever is wild. Returns a typical loss."""
    loss = problem.loss
    y = sample_targets(problem.source)
    new.spread = (old.spread or TargetSpread()).updated(y)
    median = new.spread.median or 0.0
    new.baseline = loss.typical_loss(abs(median) + new.spread.size)
    if is_cold and problem.fit_intercept:
        new.votes = -1
    elif old.rows < YOUNG_ROWS and new.spread.is_known and old.moments is not None:
        score = new.reported[0, -1] + dot(new.reported[0, :-1], old.moments.mean)
        new.votes += len(y) if abs(score - median) <= FAR * new.spread.size else -len(y)
    if new.votes < 0 and len(y):
        new.theta = new.reported = problem.zeros()
        new.theta[:, -1] = loss.robust_intercept(y)
        new.votes = len(y)
    return loss.typical_loss(new.spread.size or abs(median))


def _spread_of(stream: Stream) -> float:
    """0 while too few rows have shown it."""
    spread, targets = stream.spread, stream.targets
    assert spread is not None and targets is not None
    if targets.low == targets.high and targets.n >= FEWEST_ROWS:
        return targets.size or 1.0
    return spread.size if spread.is_known else 0.0


def _with_slow_tails(old: Stream, source: Source, frame: Scaling, mean: float) -> Scaling:
    """Under a log link, a long tail's few rows decide its column's coefficient.

    At the usual rate, the other rows would undo their work long before the next one came.
    """
    doublings = (old.rows + source.n).bit_length() - old.rows.bit_length()
    relief = 2.0**doublings  # a far row's say falls as the stream grows
    slowed = kernels.kept_slow(frame.metric, old.metric, relief)

    def slow_down(block: Block) -> int:
        columns = frame.centre, frame.metric, slowed
        if kernels.slow_long_tails(block.rows, None, *columns, mean=mean):  # few chunks need scores
            scores = block.matvec(old.reported) if old.rows else np.full((block.n, 1), -np.inf)
            kernels.slow_long_tails(block.rows, scores, *columns, mean=mean)
        return block.n

    source.total(slow_down)
    return frame._replace(metric=slowed)
