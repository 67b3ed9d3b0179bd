"""Refuses integers whose differences float64 would lose."""

from typing import Any

import numpy as np

from gdfast._data import frames
from gdfast._types import Matrix

EXACT_UP_TO = 2.0**53
ENOUGH_STEPS = 2**20  # of float64 across a column: rounding is then under a millionth of its range


def require_exact_enough(name: str, given: Any, floats: Matrix) -> None:
    """`floats` is `given` as a table. Nanosecond timestamps pass, unless they lie very close."""
    if given is floats or not floats.shape[0]:
        return
    is_dense = isinstance(floats, np.ndarray)
    # Only a column that is narrow for its size can fail, so its first entry is large too.
    first = floats[0] if is_dense else floats.data[: floats.indptr[1]]
    if max(map(abs, first.tolist()), default=0) < EXACT_UP_TO:
        return
    large = np.flatnonzero(abs(first) >= EXACT_UP_TO)
    for j in (large if is_dense else floats.indices[large]).tolist():
        rounded = floats[:, j] if is_dense else floats[:, [j]].toarray()[:, 0]
        if not np.isfinite(rounded).all():
            continue
        if np.ptp(rounded) < ENOUGH_STEPS * np.spacing(abs(rounded[0])):
            exact = _exact_column(given, j)
            if len(set(exact)) > 1 and exact != rounded.tolist():
                raise ValueError(
                    f"{name} has integers above 2**53 in column {j}, whose differences float64 "
                    "would lose; subtract their minimum first"
                )


def _exact_column(given: Any, j: int) -> list[Any]:
    """As Python's numbers, which compare exactly."""
    if frames.is_frame(given):
        column = frames.exact_column(given, j)
    elif hasattr(type(given), "tocsc"):
        column = given.tocsc()[:, [j]].toarray()[:, 0]
    else:
        table = np.asarray(given, object if isinstance(given, list | tuple) else None)
        column = list(table.reshape(len(table), -1)[:, j])
    return [item.item() if isinstance(item, np.generic) else item for item in column]
