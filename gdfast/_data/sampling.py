"""A bounded sample of rows whose curvature stands for that of them all."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block, RowLoss, join
from gdfast._data.sources.base import Source, by_slabs
from gdfast._types import Array

GLANCE_ROWS = 48  # 576 pairs, which give a variance to within about 6%
INDEPENDENT_VARIANCE = 1.4  # times the columns: far outside that error
TARGET_SAMPLE = 1024  # gives a median to within 4% of the spread
FLAT_SHARE = 0.2  # of the mean curvature, granted to every row
UNIFORM_SHARE = 0.3  # of an importance sample, so that no row is left with a huge weight

Correlation: TypeAlias = Literal["none", "neighbours", "any"]  # between the columns


@dataclass(slots=True)
class Sample:
    block: Block  # weighted, so that its sums estimate those over all rows
    overweight: float  # no row counts for more than this many times its own weight
    _gram: Array | None = None

    def gram(self) -> Array:
        """Without any penalty. It is kept, so it must not be changed."""
        if self._gram is None:
            self._gram = self.block.gram()
        return self._gram


def _evenly(stride: int, block: Block) -> list[Block]:
    rows = kernels.stratified_rows(block.first_row, block.n, stride)
    return [block.take_rows(rows, float(stride) if stride > 1 else None)]


def draw_evenly(source: Source, size: int) -> Sample:
    stride = max(source.n // size, 1)
    if stride == 1 and source.in_memory:
        return Sample(source.whole(), 1.0)
    return Sample(join(source.total(partial(_evenly, stride)), source.threads), float(stride))


def draw_by_weight(weights: Array, size: int) -> tuple[Array, Array]:
    """About `size` rows, with chances in proportion to their weights; and those chances."""
    rows = np.flatnonzero(weights > 0)
    if size >= len(rows):
        return rows, np.ones(len(rows))
    # The heaviest rows are certain, and the others share the places that are left.
    rising = np.sort(weights[rows])
    levels = np.cumsum(rising)[-size:] / np.arange(1, size + 1)
    level = levels[np.flatnonzero(levels >= rising[-size:])[-1]]
    rows = np.random.default_rng(size).permutation(rows)
    chances = np.minimum(weights[rows] / level, 1.0)
    is_drawn = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0  # systematic sampling
    return rows[is_drawn][:size], chances[is_drawn][:size]


def _some_targets(stride: int, block: Block) -> list[Array]:
    y, weights = block.response
    present = y[:, 0] if weights is None else y[weights > 0, 0]
    stride = min(stride, len(present) // 8) or 1  # so that a few weighted rows are not missed
    return [present[kernels.stratified_rows(0, len(present), stride)]]


def sample_targets(source: Source) -> Array:
    """Sorted, from rows whose weight is above 0."""
    parts = source.total(partial(_some_targets, max(source.n // TARGET_SAMPLE, 1)))
    return np.sort(np.concatenate(parts).astype(np.float64))


def correlation_of(source: Source, tries_neighbours: bool = False) -> Correlation:
    """From a few rows, where those are cheap to get; otherwise "any".

    The variance of two standardised rows' product is the sum of the squared correlations, which
    is the number of columns where they are independent.
    """
    if not source.work.has_cheap_subsets or source.n < 2 * GLANCE_ROWS:
        return "any"
    rows = draw_evenly(source, GLANCE_ROWS).block.X
    variance, columns = kernels.product_variance(rows)  # which standardises them
    if variance < INDEPENDENT_VARIANCE * columns:
        return "none"
    if not tries_neighbours:
        return "any"
    neighbours = kernels.BandedInverse(source.d)
    neighbours.add(rows)
    neighbours.factorise(np.full(source.d, 1e-6))
    variance, columns = kernels.product_variance(neighbours.whiten(rows))
    return "neighbours" if variance < INDEPENDENT_VARIANCE * columns else "any"


@dataclass(kw_only=True)
class LeverageSampling:
    """Rows in proportion to their part in the curvature, so rare and outlying ones are all in."""

    probes: Array  # vectors u whose mean (x . u)^2 is the leverage of x
    loss: RowLoss | None  # None where the curvature is the same for every row
    theta: Array
    mean_curvature: float
    seed: int

    def draw(self, source: Source, size: int) -> Sample:
        rate = size / source.n
        per_row = (1 - UNIFORM_SHARE) * size / (self.probes.size * source.targets.weight)
        choose = partial(self._choose, rate, self.probes * math.sqrt(per_row))
        blocks = source.total(partial(by_slabs, choose, len(self.probes) + len(self.theta)))
        return Sample(join(blocks, source.threads), 1 / (UNIFORM_SHARE * rate))

    def _choose(self, rate: float, probes: Array, block: Block) -> list[Block]:
        weights = block.response.weights
        if self.loss is not None:
            # An outlying row that is flat just now will matter again after the next step.
            granted = FLAT_SHARE * self.mean_curvature * (1.0 if weights is None else weights)
            weights = block.curvatures(self.loss, self.theta).mean(axis=1) + granted
        most = 2 * (rate * block.n + block.d)
        chance = kernels.leverage_chances(block.matvec(probes), weights, most, UNIFORM_SHARE * rate)
        rng = np.random.default_rng((block.first_row, self.seed))
        rows = np.flatnonzero(rng.random(block.n, np.float32) < chance)
        return [block.take_rows(rows, 1 / chance[rows])]
