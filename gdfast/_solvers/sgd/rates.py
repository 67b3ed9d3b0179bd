"""A safe learning rate from the data, and the damping that makes it safe for every row."""

import math

import numpy as np

from gdfast._data import sampling
from gdfast._data.blocks import Block
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.scaling import Scaling
from gdfast._types import Array
from gdfast.losses import Loss, Squared
from gdfast.optimizers import Momentum, Optimizer

HEADROOM = 2.0  # a step on a row of mean length removes 1 / HEADROOM of its error
OVERSHOOT = 2.0  # a step that removes more than this many times a row's error makes it worse
POWER_STEPS = 6
SAMPLE_ROWS = 256


def top_curvature(problem: Problem, scaling: Scaling, batch_size: float) -> float:
    """The largest eigenvalue of the scaled rows' second moments, from a sample."""
    size = max(min(4 * batch_size, problem.source.n // 50), SAMPLE_ROWS)
    block = sampling.draw_evenly(problem.source, int(min(size, 16 * SAMPLE_ROWS))).block
    centre = np.append(np.zeros(problem.d) if scaling.centre is None else scaling.centre, 0.0)
    root, code = np.sqrt(scaling.metric), Squared().row_loss()
    vector, top = 1 + np.cos(np.arange(problem.d + 1.0) ** 2), 0.0
    for _ in range(POWER_STEPS):
        direction = root * vector / (math.sqrt((vector * vector).sum()) or 1.0)
        direction[-1] -= (centre * direction).sum()
        product = block.hessp(code, direction[None], direction[None])[0]
        vector = root * (product - centre * product[-1]) / problem.source.targets.weight
        top = math.sqrt((vector * vector).sum())
    # A sample may miss outlying rows; no eigenvalue is below the mean, or above the sum.
    return min(max(1.1 * top, scaling.mean_norm / (problem.d + 1)), scaling.mean_norm)


def safe_rate(problem: Problem, scaling: Scaling, curvature: float, batch_size: float) -> float:
    """For plain descent. A batch size of infinity is the full batch, which has no noise."""
    top = top_curvature(problem, scaling, batch_size) if batch_size > 1 else 0.0
    l2 = problem.penalty.l2 and problem.penalty.l2 * max(
        float(scaling.metric[:-1].max()), scaling.absent_metric
    )
    return 1 / (curvature * (top + HEADROOM * scaling.mean_norm / batch_size) + l2 or 1.0)


def rate_for(optimizer: Optimizer, plain_rate: float, parameter_size: float) -> float:
    """The rate at which an optimizer moves about as plain descent does at its own."""
    if optimizer.relative_rate is not None:
        return optimizer.relative_rate * parameter_size or plain_rate
    return plain_rate * (1 - optimizer.momentum if isinstance(optimizer, Momentum) else 1.0)


class Damping:
    """Lowers the weight of rows so long or heavy that a step would overshoot them.

    The damping fades as the rate falls, so the minimum stays that of the caller's cost.
    """

    def __init__(self, loss: Loss, scaling: Scaling, curvature: float, reach: float) -> None:
        """`reach` is the full rate as one row of weight 1 feels it."""
        self.scaling, self.curvature, self.full_reach = scaling, curvature, reach
        self.loss = loss
        self.seen: Block | None = None

    def stiffness(self, block: Block) -> Array:
        """The share of each row's error that a step removes, at a rate of 1."""
        stiffness = self.scaling.norms(block)
        stiffness *= self.loss.row_curvatures(block.response.y, self.curvature)
        return stiffness if block.response.weights is None else stiffness * block.response.weights

    def applied(self, block: Block, share: float) -> Block:
        """For steps at this share of the full rate."""
        reach = share * self.full_reach / OVERSHOOT
        if block is not self.seen:
            stiffness = self.stiffness(block)
            # Rates only fall from their first value, so no other row will ever need damping.
            self.rows = (stiffness > 1 / reach).nonzero()[0]
            self.seen, self.stiff, self.reach = block, stiffness[self.rows], math.nan
        if reach != self.reach:
            self.reach, self.damped = reach, block
            if len(self.rows) and reach * self.stiff.max() > 1:
                weights = (
                    np.ones(block.n)
                    if block.response.weights is None
                    else block.response.weights.copy()
                )
                weights[self.rows] /= np.maximum(reach * self.stiff, 1.0)
                self.damped = block.reweighted(weights)
        return self.damped
