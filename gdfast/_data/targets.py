"""Checks of targets and weights, and the summary of them that solvers need."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gdfast._data.validation import as_floats, first_where, place, require_finite
from gdfast._types import Array

TargetKind: TypeAlias = Literal["real", "reals", "counts", "binary", "classes"]
MOST_CLASSES = 2**16


def as_targets(y: Any, n: int, kind: TargetKind, first_row: int = 0) -> Array:
    """y as a C-ordered float array with one row for each of X's."""
    targets = as_floats("y", y, first_row)
    if targets.ndim not in (1, 2) or len(targets) != n:
        raise ValueError(f"X has {n} rows, but y has shape {targets.shape}")
    if targets.ndim == 1:
        targets = targets[:, None]
    if targets.shape[1] != 1 and (kind != "reals" or targets.shape[1] == 0):
        raise ValueError(
            f"y must be one column (only the squared loss takes several); got shape {targets.shape}"
        )
    return np.ascontiguousarray(targets)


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


def summarise(y: Array, weights: Array | None, kind: TargetKind, first_row: int = 0) -> Targets:
    """Also checks that every target is one that a loss of this kind takes."""
    n, low, high = len(y), y.item(y.argmin()), y.item(y.argmax())
    if not -np.inf < low <= high < np.inf:
        require_finite("y", y if y.shape[1] > 1 else y[:, 0], first_row)
    if kind == "binary":
        labels, y = y, y == 1
        negative = -1 if low == -1 else 0
        if np.count_nonzero(y) + np.count_nonzero(labels == negative) != n:
            _refuse(labels, ~y & (labels != negative), "all 0 or 1, or all -1 or +1", first_row)
    elif kind == "counts" and low < 0:
        _refuse(y, y < 0, "non-negative", first_row)
    if kind == "classes":
        if low < 0 or high >= MOST_CLASSES or (y != np.floor(y)).any():
            wrong = (y < 0) | (y >= MOST_CLASSES) | (y != np.floor(y))
            _refuse(y, wrong, f"integers 0..k-1, with k at most {MOST_CLASSES}", first_row)
        sums = np.bincount(y[:, 0].astype(np.intp), weights).astype(np.float64)
    elif weights is not None:
        sums = np.einsum("i,ik->k", weights, y)
    elif kind == "binary":
        sums = np.array([np.count_nonzero(y)], np.float64)
    else:
        sums = y.sum(axis=0, dtype=np.float64)
    if weights is None:
        return Targets(n, float(n), 1.0, low, high, sums)
    lightest = float(weights.min())
    if lightest == 0:
        present = weights > 0
        lightest = float(weights.min(where=present, initial=np.inf))
        if kind in ("real", "reals", "counts"):  # an absent row must not set the scale of y
            low = float(y.min(where=present[:, None], initial=np.inf))
            high = float(y.max(where=present[:, None], initial=-np.inf))
    return Targets(n, float(weights.sum()), lightest, low, high, sums)


def _refuse(y: Array, wrong: Array, rule: str, first_row: int) -> None:
    row = first_where(wrong)[0]
    raise ValueError(
        f"y must be {rule} for this loss; got {y[row, 0]:g} at {place((row,), first_row)}"
    )
