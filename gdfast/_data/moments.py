"""Column statistics that add over blocks of rows."""

from dataclasses import dataclass

from gdfast._core import kernels
from gdfast._types import Array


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
        columns = kernels.merge_moments(heavy.columns, light.columns, light.weight / weight)
        return Moments(self.rows + other.rows, weight, columns)

    def origin(self) -> Array | None:
        """What to subtract from each column as it is read, or None where nothing needs it.

        Only columns without zeros qualify, so that sparse rows stay sparse.
        """
        return kernels.column_origin(self.columns, self.rows)
