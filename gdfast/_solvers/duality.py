"""A bound on the minimum, from a line below each row's loss."""

import numpy as np

from gdfast._problem.problem import Problem
from gdfast._types import Array


def balancing(slopes: Array) -> Array:
    """Factors that scale down the slopes of the heavier sign, until they all sum to 0."""
    # NumPy's sums are pairwise, and a bound is only as good as this balance.
    up = float(np.maximum(slopes, 0.0).sum())
    down = -float(np.minimum(slopes, 0.0).sum())
    ratio = min(up, down) / max(up, down) if up != down else 1.0
    is_heavier = (slopes > 0) == (up > down)
    return np.where(is_heavier, ratio, 1.0)


def lower_bound(problem: Problem, slopes: Array, offsets: Array) -> float:
    """Each row's loss times its weight is at least offset + slope * (score - reference).

    The reference is the same for all rows, and 0 without an intercept.
    """
    least = problem.reduction.least_value
    weight = problem.source.targets.weight
    factors = balancing(slopes) if problem.fit_intercept else np.ones(1)
    # A line that is scaled down is a mixture of itself and the loss's least value.
    above_least = float((factors * offsets).sum()) / weight - float(factors.min()) * least
    gradient = problem.source.whole().rmatvec((factors * slopes)[:, None] / weight)
    return problem.penalty.dual_value(above_least, gradient) + least


def softmax_bound(problem: Problem, slopes: Array, entropies: Array) -> float:
    """The same for softmax, whose slopes and offsets, the entropies, have a column for each class.

    To balance the slopes, every row's probabilities are mixed with a little of one distribution.
    """
    block = problem.source.whole()
    targets = problem.source.targets
    mixed = slopes / targets.weight
    share = 0.0
    if problem.fit_intercept:
        imbalance = mixed.sum(axis=0)
        share = min(float((imbalance / (targets.mean + 1e-300)).max(initial=0.0)), 1.0)
        weights = block.response.weights_or_ones()[:, None] / targets.weight
        others = share * (targets.mean - (block.response.y == np.arange(problem.k)))
        mixed = (1 - share) * mixed + weights * (others - (1 - share) * imbalance)
    linear = (1 - share) * float(entropies.sum()) / targets.weight
    return problem.penalty.dual_value(linear, block.rmatvec(mixed))
