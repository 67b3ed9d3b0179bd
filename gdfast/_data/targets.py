"""Checks of targets and weights, and the summary of them that solvers need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.rounding import require_exact_enough
from gdfast._data.validation import as_floats, require_finite
from gdfast._types import Array

ANY_LABELS = "For class labels of any kind, use gdfast.GDClassifier"


class Response(NamedTuple):
    """What each row holds besides X. Rows to predict have none of it."""

    y: Any = None  # (n, outputs), in C order
    weights: Array | None = None

    def take(self, rows: slice | Array) -> "Response":
        return Response(*(None if array is None else array[rows] for array in self))

    def weights_or_ones(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


def as_response(y: Any, sample_weight: Any, n: int, first_row: int = 0) -> Response:
    try:
        targets = as_floats("y", y, first_row)
    except TypeError as error:
        if y is None:
            raise
        raise TypeError(f"{error}. {ANY_LABELS}") from None
    if targets.ndim not in (1, 2) or len(targets) != n or 0 in targets.shape[1:]:
        raise ValueError(f"X has {n} rows, but y has shape {targets.shape}")
    is_converted = targets is not y
    if targets.ndim == 1:
        targets = targets[:, None]
    if is_converted:
        require_exact_enough("y", y, targets)
    return Response(np.ascontiguousarray(targets), as_weights(sample_weight, n, first_row))


def as_weights(sample_weight: Any, n: int, first_row: int = 0) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats("sample_weight", sample_weight, first_row)
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(f"X has {n} rows, but sample_weight has shape {weights.shape}")
    weights = np.ascontiguousarray(weights.reshape(n), np.float64)
    if n and not (weights.min() >= 0 and weights.max() < np.inf):
        require_finite("sample_weight", weights, first_row)
        row = int(np.argmax(weights < 0))
        raise ValueError(f"sample_weight is negative ({weights[row]:g}) at row {first_row + row}")
    return weights


@dataclass(slots=True)
class Targets:
    """Adds over blocks of rows."""

    n: int
    weight: float
    lightest: float  # the smallest weight above zero
    low: float
    high: float
    sums: Array  # weighted: of each output, of the positive labels, or of each class

    @property
    def mean(self) -> Array:
        return self.sums / self.weight

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def __add__(self, other: "Targets") -> "Targets":
        if len(self.sums) == len(other.sums):
            sums = self.sums + other.sums
        else:  # some blocks lack the last classes
            shorter, longer = sorted((self.sums, other.sums), key=len)
            sums = longer + np.pad(shorter, (0, len(longer) - len(shorter)))
        return Targets(
            self.n + other.n,
            self.weight + other.weight,
            min(self.lightest, other.lightest),
            min(self.low, other.low),
            max(self.high, other.high),
            sums,
        )
