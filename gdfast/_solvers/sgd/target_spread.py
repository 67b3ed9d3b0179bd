"""A stream's running measure of its targets, which wild ones cannot inflate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gdfast._types import Array

FEWEST_ROWS = 8  # for a median: with a tenth wild, half of these are so once in 200 times
CAUTIOUS_ROWS = 16  # over which the least distance counts, since nothing can bound the others yet
MOST_RISE = 4  # of a distance over the spread: a tenth of wild rows then adds under a third


@dataclass(frozen=True, slots=True)
class TargetSpread:
    median: float | None = None  # of the last chunk
    size: float = 0.0  # a geometric mean of the chunks' median distances from a median
    rows: int = 0  # that have shown a distance. Ties do not.

    @property
    def is_known(self) -> bool:
        return self.rows >= FEWEST_ROWS

    def updated(self, y: Array) -> Self:
        """With a chunk's sorted targets. A short chunk is measured from the one before it."""
        if not len(y):
            return self
        median = float(y[len(y) // 2])
        centre = median if self.median is None or len(y) >= FEWEST_ROWS else self.median
        distances = np.abs(y - centre)
        distances.sort()
        count = int(np.count_nonzero(distances))
        if count == 0:
            return type(self)(median, self.size, self.rows)
        size = float(distances[-1 - count // 2])
        if self.rows >= CAUTIOUS_ROWS:
            share = count / (count + self.rows - CAUTIOUS_ROWS)
            size = self.size * min(size / self.size, MOST_RISE) ** share
        elif self.rows:
            size = min(size, self.size)
        return type(self)(median, size, self.rows + count)
