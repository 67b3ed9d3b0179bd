"""The size of a robust cost, measured so that outliers cannot inflate it."""

import math

import numpy as np

from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sampling import draw_evenly
from gdfast._data.sources.base import Source
from gdfast._types import Array

MOST_ROWS = 512  # give a mean to within about 5%
FEWEST_ROWS = 64  # of a very wide table
OUTLYING = 10  # times the median residual: 6.7 standard deviations of normal errors
STEADY = 0.05  # of the scale: a smaller fall in cost leaves it as it was


class TrimmedLoss:
    """The mean loss over a sample of rows, counting as 0 those whose residual is outlying."""

    def __init__(self, row_loss: RowLoss) -> None:
        self.row_loss = row_loss
        self.source: Source | None = None
        self.cost = math.nan  # at the last measurement
        self.mean = 0.0

    def at(self, source: Source, theta: Array, cost: float) -> float:
        if source is not self.source:
            size = min(MOST_ROWS, source.work.sample_entries / 16 / source.work.row_length)
            self.block = draw_evenly(source, max(int(size), FEWEST_ROWS)).block
            self.source = source
        if not abs(cost - self.cost) <= STEADY * self.mean:
            self.cost = cost
            self.mean = self._measure(self.block, theta)
        return self.mean

    def _measure(self, block: Block, theta: Array) -> float:
        weights = block.response.weights_or_ones()
        residuals = np.abs(block.matvec(theta) - block.response.y)[:, 0]
        if not len(present := residuals[weights > 0]):
            return 0.0
        median = np.partition(present, len(present) // 2)[len(present) // 2]
        kept = weights * (residuals <= OUTLYING * median)
        return block.reweighted(kept).loss(self.row_loss, theta) / float(weights.sum())
