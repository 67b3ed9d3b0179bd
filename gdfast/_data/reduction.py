"""The constants that a set of targets adds to a loss, and the same loss without them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sampling import sample_targets
from gdfast._data.sources.base import Source
from gdfast._types import Array

WILD = 1e4  # times the spread of y: nearer targets leave the cost digits enough


class Reduction(NamedTuple):
    """A loss less a constant that would swamp the digits of its value."""

    row_loss: RowLoss
    constant: float = 0.0  # the mean of what is left out
    least_value: float = 0.0  # a bound on the mean of what remains
    intercept: float | None = None  # of a constant model, where the mean of y is no guide
    spread: float = math.inf  # of the targets that are not wild


def half_deviance(source: Source) -> Reduction:
    """Poisson's loss, less that of a model which fits every count."""
    saturated = source.total(_saturated_poisson) / source.targets.weight
    return Reduction(RowLoss("poisson_deviance"), saturated)


def without_wild_targets(
    source: Source, shape: RowLoss, intercept_of: Callable[[Array], float]
) -> Reduction:
    """A robust loss as if wild targets lay nearer, which changes no gradient."""
    y = sample_targets(source)
    median = float(y[len(y) // 2])
    distances = np.sort(np.abs(y[y != median] - median))
    spread = float(distances[(len(distances) - 1) // 2]) if len(distances) else abs(median)
    reach = WILD * max(spread, shape.width * shape.high)
    constant = 0.0
    if source.targets.low < median - reach or source.targets.high > median + reach:
        shape = shape._replace(y_low=median - reach, y_high=median + reach)
        constant = source.total(partial(_beyond, shape)) / source.targets.weight
    return Reduction(shape, constant, -constant, intercept_of(y), spread)


def _saturated_poisson(block: Block) -> float:
    y = block.response.y[:, 0].astype(np.float64)
    return _weighted_sum(block, y - y * np.log(y + 1e-300))


def _beyond(shape: RowLoss, block: Block) -> float:
    y = block.response.y[:, 0].astype(np.float64)
    distance = y.clip(shape.y_low, shape.y_high) - y
    return _weighted_sum(block, np.maximum(shape.low * distance, shape.high * distance))


def _weighted_sum(block: Block, values: Array) -> float:
    weights = block.response.weights
    return float((values if weights is None else weights * values).sum())
