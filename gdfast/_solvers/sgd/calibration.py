"""What a gradient method derives from the data: a scaling, a safe rate, and damping of rows.

The scaling is a centre and a metric, so that X itself is never changed or copied.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdfast._core import kernels
from gdfast._data import sampling
from gdfast._data.blocks import Block
from gdfast._data.moments import Moments
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.settings import SGDSettings
from gdfast._types import EPSILON, Array
from gdfast.losses import Loss
from gdfast.optimizers import Optimizer

HEADROOM = 2.0  # a step on a row of mean length removes 1 / HEADROOM of its error
OVERSHOOT = 2.0  # a step that removes more than this many times a row's error makes it worse
POWER_STEPS = 6  # of the power method, which then falls short by under
POWER_MARGIN = 1.1  # this factor
FEWEST_ROWS = 256  # in its sample, which should hold a few batches and cost little of an epoch
MOST_ROWS = 4096
EXACT_FIT = 1e-9  # of the targets' range, or of a score: a smaller error counts as none


class Scaling(NamedTuple):
    """Descent on (x - centre) * sqrt(metric). A metric of 0 holds a parameter still."""

    centre: Array | None  # (d,)
    metric: Array  # (d + 1,)
    mean_norm: float = 0.0  # of a scaled row, squared, with its 1 for the intercept
    absent_metric: float = 0.0  # the highest among columns that are left out, but decay too

    def new_state(self, problem: Problem, theta: Array, optimizer: Optimizer) -> kernels.SGDState:
        return problem.penalty.sgd_state(theta, self.metric, self.centre, optimizer.kernel())


def unscaled(problem: Problem, moments: Moments | None = None) -> Scaling:
    metric = np.ones(problem.d + 1)
    metric[-1] = problem.fit_intercept
    square = 0.0 if moments is None else float((moments.variance + moments.mean**2).sum())
    return Scaling(None, metric, square + problem.fit_intercept)


def standardised(
    problem: Problem, moments: Moments, origin: Array | None, curvature: float
) -> Scaling:
    """Unit variance, after adding to each the penalty's curvature over the loss's.

    Columns that are mostly zero are treated so that a sparse step need not visit them: they are
    not centred, and their non-zero entries are scaled to about 1, by a power of two, so that
    few groups of them share a metric.
    """
    added = problem.penalty.l2 / curvature
    centred = problem.fit_intercept
    return Scaling(*kernels.standardise(moments.columns, moments.rows, centred, added, origin))


def top_curvature(problem: Problem, scaling: Scaling, batch_size: float) -> float:
    """The largest eigenvalue of the scaled rows' second moments, by the power method."""
    size = min(max(min(4 * batch_size, problem.source.n // 50), FEWEST_ROWS), MOST_ROWS)
    block = sampling.draw_evenly(problem.source, int(size)).block
    weight = problem.source.targets.weight
    top = POWER_MARGIN * kernels.top_eigenvalue(
        block.rows, scaling.metric, scaling.centre, weight, POWER_STEPS, block.threads
    )
    # A sample may miss outlying rows; no eigenvalue is below the mean, or above the sum.
    return min(max(top, scaling.mean_norm / (problem.d + 1)), scaling.mean_norm)


def safe_rate(problem: Problem, scaling: Scaling, curvature: float, batch_size: float) -> float:
    """For plain descent. A batch size of infinity is the full batch, which has no noise."""
    top = top_curvature(problem, scaling, batch_size) if batch_size > 1 else 0.0
    steepest = curvature * (top + HEADROOM * scaling.mean_norm / batch_size)
    if problem.penalty.is_strongly_convex:
        steepest += problem.penalty.l2 * max(scaling.metric[:-1].max(), scaling.absent_metric)
    return float(1 / (steepest or 1.0))


class RowDamping:
    """Lowers the weight of rows so long or heavy that a step would overshoot them.

    The damping fades as the rate falls, so the minimum stays that of the caller's cost.
    """

    def __init__(self, loss: Loss, scaling: Scaling, curvature: float, row_rate: float) -> None:
        """`row_rate` is the full rate as one row of weight 1 feels it."""
        self.loss = loss
        self.scaling = scaling
        self.curvature = curvature
        self.row_rate = row_rate
        self.seen: Block | None = None
        self.norms: Array | None = None  # of the rows last seen, where the kernels need them

    def stiffness(self, block: Block) -> Array:
        """The part of each row's error that a step removes, at a rate of 1."""
        y, weights = block.response
        stiffness = block.row_norms(self.scaling.metric, self.scaling.centre)
        if self.loss.is_exponential:  # no target bounds its curvature, so each step must see to it
            self.norms = stiffness.copy()
        stiffness *= self.loss.row_curvatures(y, self.curvature)
        return stiffness if weights is None else stiffness * weights

    def applied(self, block: Block, factor: float) -> Block:
        """For steps at the full rate times this factor."""
        rate = factor * self.row_rate / OVERSHOOT
        if block is not self.seen:
            stiffness = self.stiffness(block)
            # Rates only fall from their first value, so no other row will ever need damping.
            self.rows = (stiffness > 1 / rate).nonzero()[0]
            self.stiff = stiffness[self.rows]
            self.seen = block
            self.rate = math.nan
        if rate != self.rate:
            self.rate = rate
            self.damped = block
            if len(self.rows) and rate * self.stiff.max() > 1:
                weights = block.response.weights_or_ones().copy()
                weights[self.rows] /= np.maximum(rate * self.stiff, 1.0)
                self.damped = block.reweighted(weights)
        return self.damped


class Calibration:
    """Each figure is computed only if it is needed. `problem` is for rows less `origin`."""

    def __init__(self, problem: Problem, sgd: SGDSettings) -> None:
        source = problem.source
        self.raw_problem = problem
        self.sgd = sgd
        self.batch_size = sgd.batch_rows(source.n)
        self.steps_per_epoch = -(-source.n // self.batch_size)
        self.origin = source.moments().origin() if sgd.scale and problem.fit_intercept else None
        self.problem = problem.on_source(source.shifted(self.origin))

    @cached_property
    def constant_loss(self) -> float:
        theta = self.problem.constant_model()
        return self.typical_loss(theta, self.problem.value(theta))

    def typical_loss(self, theta: Array, value: float) -> float:
        """The cost without what outliers add. Ties in y, which it may fit, do not shrink it."""
        problem = self.problem
        scale = problem.scale(theta, value)
        if not problem.loss.is_robust:
            return scale
        return max(scale, min(value, problem.loss.typical_loss(problem.reduction.spread)))

    @cached_property
    def curvature(self) -> float:
        loss = self.problem.loss
        typical = self.constant_loss if loss.is_robust else 0.0
        return loss.curvature(self.problem.source.targets, typical)

    @cached_property
    def scaling(self) -> Scaling:
        moments = self.raw_problem.source.moments()
        if not self.sgd.scale:
            return unscaled(self.problem, moments)
        return standardised(self.problem, moments, self.origin, self.curvature)

    @cached_property
    def plain_rate(self) -> float:
        size = self.batch_size if self.steps_per_epoch > 1 else math.inf
        return safe_rate(self.problem, self.scaling, self.curvature, size)

    def automatic_rate(self) -> float:
        size = 1.0
        if self.sgd.optimizer.relative_rate is not None:
            if self.problem.loss.scores_like_y:
                size = math.sqrt(2 * self.constant_loss / self.curvature)
            size /= math.sqrt(self.scaling.mean_norm or 1.0)
        return self.sgd.optimizer.rate_like(self.plain_rate, size)

    def damping(self) -> RowDamping:
        source = self.problem.source
        row_rate = self.plain_rate * source.n / source.targets.weight / self.batch_size
        return RowDamping(self.problem.loss, self.scaling, self.curvature, row_rate)

    def safe_rate(self) -> float:
        """For a caller to give as a constant: it needs no damping."""
        damping = self.damping()
        maxima = self.problem.source.total(lambda block: [float(damping.stiffness(block).max())])
        return self.automatic_rate() / max(max(maxima) * damping.row_rate, 1.0)

    def floor(self) -> float:
        """An excess that counts as none, where the minimum is 0 and no part of it will do."""
        loss = self.problem.loss
        targets = self.problem.source.targets
        # A penalty keeps the minimum above 0, unless the intercept alone fits.
        is_constant = self.problem.fit_intercept and targets.low == targets.high
        exact = EXACT_FIT if self.problem.penalty.is_zero or is_constant else 0.0
        if not loss.scores_like_y:
            # Large counts raise the curvature, but must add no more than their rounding.
            return exact**2 * min(self.curvature, 1.0) + self.curvature * (64 * EPSILON) ** 2
        spread = min(targets.high - targets.low, self.problem.reduction.spread)
        error = exact * spread + 64 * EPSILON * self.problem.target_size()
        return error * error if loss.is_smooth else error

    def baseline(self, start: Array, loss: float) -> float:
        """The size of a cost that has not been descended, given the cost at the start."""
        problem = self.problem
        if not math.isfinite(loss):
            self.raw_problem.refuse_non_finite()
        if not problem.loss.nonnegative:  # such a cost can be 0 by chance
            return abs(loss) + self.curvature
        loss = self.typical_loss(start, loss)
        if start.any() and self.sgd.schedule is not None:  # a good init sets no standard
            zeros = problem.zeros()
            loss = max(loss, self.typical_loss(zeros, problem.value(zeros)))
        return loss + self.floor()
