"""A safe learning rate from the data, and the damping that makes it safe for every row."""

import math

import numpy as np

from gdfast._core import kernels
from gdfast._data import sampling
from gdfast._data.blocks import Block
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.scaling import Scaling
from gdfast._types import Array
from gdfast.losses import Loss

HEADROOM = 2.0  # a step on a row of mean length removes 1 / HEADROOM of its error
OVERSHOOT = 2.0  # a step that removes more than this many times a row's error makes it worse
POWER_STEPS = 6  # of the power method, which then falls short by under
POWER_MARGIN = 1.1  # this factor
FEWEST_ROWS = 256  # in its sample, which should hold a few batches and cost little of an epoch
MOST_ROWS = 4096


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

    def stiffness(self, block: Block) -> Array:
        """The part of each row's error that a step removes, at a rate of 1."""
        y, weights = block.response
        stiffness = block.row_norms(self.scaling.metric, self.scaling.centre)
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
