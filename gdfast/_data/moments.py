"""Column statistics that add over blocks of rows."""

from dataclasses import dataclass

import numpy as np

from gdfast._types import Array

# A mean this many standard deviations from zero costs enough digits to be worth removing.
FAR = 64.0


@dataclass(slots=True)
class Moments:
    rows: int  # of weight above zero
    weight: float
    nonzero: Array
    mean: Array
    variance: Array  # exactly 0 for a constant column, and only for one

    def __add__(self, other: "Moments") -> "Moments":
        if self.weight == 0 or other.weight == 0:
            return other if self.weight == 0 else self
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        gap = other.mean - self.mean
        return Moments(
            self.rows + other.rows,
            weight,
            self.nonzero + other.nonzero,
            self.mean + theirs * gap,
            mine * self.variance + theirs * other.variance + (mine * theirs) * gap * gap,
        )

    def origin(self, far: float = FAR) -> Array | None:
        """What to subtract from each column as it is read, or None where nothing needs it.

        Only columns without zeros qualify, so that sparse rows stay sparse.
        """
        distant = self.mean * self.mean > (far * far) * self.variance
        if not distant.any():
            return None
        distant &= (self.nonzero == self.rows) & (self.variance > 0)
        if not distant.any():
            return None
        # A round number, so that subtracting it is exact for most data.
        unit = np.ldexp(1.0, np.frexp(np.sqrt(self.variance))[1] - 2)
        origin: Array = np.where(distant, np.round(self.mean / unit) * unit, 0.0)
        return origin
