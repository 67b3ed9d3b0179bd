"""Column statistics that add over blocks of rows."""

from dataclasses import dataclass

import numpy as np

from gdfast._core import kernels
from gdfast._types import Array

# A mean this many standard deviations from zero costs enough digits to be worth removing.
FAR = 64.0


@dataclass(slots=True)
class Moments:
    rows: int  # of weight above zero
    weight: float
    columns: Array  # the three rows below

    @property
    def nonzero(self) -> Array:
        return self.columns[0, :]

    @property
    def mean(self) -> Array:
        return self.columns[1, :]

    @property
    def variance(self) -> Array:
        """Exactly 0 for a constant column, and only for one."""
        return self.columns[2, :]

    def __add__(self, other: "Moments") -> "Moments":
        if self.weight == 0 or other.weight == 0:
            return other if self.weight == 0 else self
        # The lighter one's share is the one that must not be lost to rounding.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        weight = self.weight + other.weight
        columns = np.empty(self.columns.shape)
        kernels.merge_moments(heavy.columns, light.columns, light.weight / weight, columns)
        return Moments(self.rows + other.rows, weight, columns)

    def distant(self) -> Array:
        """The columns that lie far from zero in every row."""
        distant: Array = self.nonzero == self.rows
        if np.count_nonzero(distant):
            distant &= self.mean * self.mean > FAR * FAR * self.variance
        return distant

    def origin(self) -> Array | None:
        """What to subtract from each column as it is read, or None where nothing needs it.

        Only columns without zeros qualify, so that sparse rows stay sparse.
        """
        if not np.count_nonzero(distant := self.distant()):
            return None
        if not (distant := distant & (self.variance > 0)).any():
            return None
        # A round number, so that subtracting it is exact for most data.
        unit = np.ldexp(1.0, np.frexp(np.sqrt(self.variance))[1] - 2)
        origin: Array = np.where(distant, np.round(self.mean / unit) * unit, 0.0)
        return origin
