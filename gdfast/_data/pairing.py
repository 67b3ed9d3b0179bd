"""Keeps each row of X with its own target and weight."""

from itertools import combinations
from typing import Any


def index_of(values: Any) -> Any:
    """The row labels of a pandas object, or None."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "nlevels") else None


def require_same_order(X: Any, y: Any, weights: Any) -> None:
    """Rows pair by position. With the same labels in another order, that may not be meant."""
    if not (hasattr(y, "index") or hasattr(weights, "index")):
        return
    given = {"X": index_of(X), "y": index_of(y), "sample_weight": index_of(weights)}
    labelled = [(name, index) for name, index in given.items() if index is not None]
    for (first, a), (second, b) in combinations(labelled, 2):
        if a.equals(b) or len(a) != len(b) or a.nlevels != b.nlevels:
            continue
        if a.isin(b).all() and b.isin(a).all():
            raise ValueError(
                f"{first} and {second} have the same index labels in another order; pair them by "
                f"label with {second}.loc[{first}.index], or by position with {second}.to_numpy()"
            )
