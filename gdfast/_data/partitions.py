"""Dask collections as partitions whose X, y and weights come from one computation.

Dask promises no row order after a shuffle, and its optimiser gives each collection a private copy
of the tasks that they share. So no graph is optimised here, and all are computed together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gdfast._data import frames, scipy_sparse
from gdfast._data.pairing import index_of, require_same_order
from gdfast._data.validation import require_table

NAMES = ("X", "y", "sample_weight")
UNORDERED_TASKS = ("diskshuffle", "p2pshuffle", "hashjoinp2p")  # rows come as they arrive
ONE_FRAME = "select them from one Dask frame, and persist or convert that frame, not its parts"


@dataclass(frozen=True)
class Partitioned:
    """One of X, y and the weights, cut where the others are."""

    parts: list[Any]  # delayed, and none of them empty
    first_rows: list[int]
    n: int


def is_dask(X: Any) -> bool:
    """xarray's arrays have Dask's methods whatever they hold, but chunks only if they are lazy."""
    if hasattr(type(X), "__dask_graph__"):
        return getattr(X, "chunks", ()) is not None
    return type(X) is Partitioned


def whole_rows(name: str, values: Any) -> Any:
    """A Dask array, frame or series with every column in each partition."""
    import dask.array

    if name == "X" and getattr(values, "ndim", 2) != 2:
        require_table(values.shape)
    if _has_index(values):
        return values
    if not hasattr(values, "chunks"):
        raise TypeError(
            f"{name} must be a Dask array, frame or series; got {type(values).__name__}"
        )
    array = dask.array.asarray(values)
    if np.isnan(array.shape[1:]).any():
        array = array.copy().compute_chunk_sizes()  # which works in place
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def paired(X: Any, y: Any, weights: Any) -> tuple[Partitioned, Partitioned, Partitioned | None]:
    """For a Dask X. The others may be in memory."""
    if type(X) is Partitioned:
        return X, y, weights
    if y is None:
        raise TypeError("y must be an array of numbers; got None")
    given, parts = _delayed(X, y, weights)
    sizes = _sizes(given, parts)
    starts = [0, *accumulate(sizes["X"])]
    kept = [i for i, size in enumerate(sizes["X"]) if size]
    columns = {}
    for name, values in given.items():
        if sum(sizes[name]) != starts[-1]:
            raise ValueError(f"X has {starts[-1]} rows, but {name} has {sum(sizes[name])}")
        cut = parts[name]
        if sizes[name] != sizes["X"] or not is_dask(values):
            cut = _recut(parts[name], sizes[name], starts)
        if name != "X" and _has_index(given["X"]) and _has_index(values):
            is_apart = is_dask(values) and _keys(parts["X"]).isdisjoint(_keys(parts[name]))
            cut = _checked_by_index(name, parts["X"], cut, is_apart)
        columns[name] = Partitioned([cut[i] for i in kept], [starts[i] for i in kept], starts[-1])
    return columns["X"], columns["y"], columns.get("sample_weight")


def in_memory(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """With any Dask collections among them computed together, and the rows' labels checked."""
    if type(y) is np.ndarray and weights is None and type(X) is np.ndarray:
        return X, y, weights
    if frames.is_query(y) or frames.is_query(weights):
        raise TypeError(
            "y and sample_weight cannot be lazy frames, whose rows could come in another order "
            "than X's; collect the whole table once, and take them all from that"
        )
    if is_dask(X):
        columns = [column for column in paired(X, y, weights) if column is not None]
        X, y, weights = [*map(_joined, _computed([column.parts for column in columns])), None][:3]
    elif is_dask(y) or is_dask(weights):
        given, parts = _delayed(X, y, weights)
        lazy = {name: parts[name] for name in given if is_dask(given[name])}
        joined = {name: _joined(pieces) for name, pieces in _computed(lazy).items()}
        y, weights = joined.get("y", y), joined.get("sample_weight", weights)
    require_same_order(X, y, weights)
    return X, y, weights


def mapped(function: Callable[..., Any], *columns: Any) -> Any:
    """function(first_row, *columns): at once in memory, and lazily for each partition."""
    if type(columns[0]) is not Partitioned:
        return function(0, *columns)
    from dask.delayed import delayed

    first = columns[0]
    task = delayed(function)
    pieces = [[None] * len(first.parts) if c is None else c.parts for c in columns]
    parts = [task(*arguments) for arguments in zip(first.first_rows, *pieces, strict=True)]
    return Partitioned(parts, first.first_rows, first.n)


def gathered(function: Callable[..., Any], *columns: Any) -> list[Any]:
    """The results of `mapped`, one for each partition, from one computation."""
    results = mapped(function, *columns)
    return list(_computed(results.parts)) if type(results) is Partitioned else [results]


def _computed(nested: Any) -> Any:
    from dask.base import compute

    return compute(nested, optimize_graph=False)[0]


def _has_index(values: Any) -> bool:
    return hasattr(type(values), "reset_index") and not hasattr(type(values), "dims")


def _keys(parts: list[Any]) -> set[Any]:
    return set(parts[0].dask) if is_dask(parts[0]) else set()


def _delayed(*columns: Any) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Those that are given, by name, and their partitions. Values in memory are one partition."""
    given = {}
    parts = {}
    for name, values in zip(NAMES, columns, strict=True):
        if is_dask(values):
            given[name] = whole_rows(name, values)
            pieces = given[name].to_delayed(optimize_graph=False)
            parts[name] = pieces if isinstance(pieces, list) else list(pieces.flat)
        elif values is not None:
            given[name] = values
            parts[name] = [values]
    _require_same_shuffles(parts)
    return given, parts


def _require_same_shuffles(parts: dict[str, list[Any]]) -> None:
    shuffles = {
        name: {
            key[0]
            for key in _keys(pieces)
            if isinstance(key, tuple) and str(key[0]).startswith(UNORDERED_TASKS)
        }
        for name, pieces in parts.items()
    }
    for name, own in shuffles.items():
        if own != shuffles["X"]:
            raise ValueError(
                f"X and {name} cannot be paired: they do not come from the same merge or shuffle, "
                f"after which Dask's rows have no fixed order; {ONE_FRAME}"
            )


def _sizes(given: dict[str, Any], parts: dict[str, list[Any]]) -> dict[str, list[int]]:
    """The rows in each partition. Those that are not known take one computation."""
    from dask.delayed import delayed

    sizes = {}
    for name, values in given.items():
        if np.ndim(values) not in (1, 2):
            raise ValueError(f"{name} must have a value for each row; got shape {np.shape(values)}")
        if not is_dask(values):
            sizes[name] = [len(values)]
        elif _has_index(values) or np.isnan(values.shape[0]):
            sizes[name] = [delayed(_length)(part) for part in parts[name]]
        else:
            sizes[name] = list(values.chunks[0])
    return dict(_computed(sizes))


def _length(part: Any) -> int:
    return int(part.shape[0])


def _recut(parts: list[Any], sizes: list[int], bounds: list[int]) -> list[Any]:
    """The same rows, in partitions that run from each bound to the next."""
    from dask.delayed import delayed

    starts = np.cumsum([0, *sizes])
    if not (is_dask(parts[0]) or _has_index(parts[0])):
        parts = [np.asanyarray(parts[0])]
    cut = []
    for low, high in pairwise(bounds):
        pieces = []
        for i in range(np.searchsorted(starts, low, "right") - 1, np.searchsorted(starts, high)):
            take = delayed(_sliced) if is_dask(parts[i]) else _sliced
            pieces.append(take(parts[i], max(low - starts[i], 0), high - starts[i]))
        cut.append(delayed(_joined)(pieces))
    return cut


def _sliced(part: Any, start: int, stop: int) -> Any:
    return (part.iloc if _has_index(part) else part)[start:stop]


def _joined(pieces: list[Any]) -> Any:
    if not pieces:
        raise ValueError("X has no rows: 0 sample(s) while a minimum of 1 is required")
    if len(pieces) == 1:
        return pieces[0]
    if _has_index(pieces[0]):
        from dask.dataframe.dispatch import concat

        return concat(pieces)
    return (
        scipy_sparse.stack(pieces) if scipy_sparse.is_sparse(pieces[0]) else np.concatenate(pieces)
    )


def _checked_by_index(name: str, X: list[Any], parts: list[Any], is_apart: bool) -> list[Any]:
    from dask.delayed import delayed

    check = delayed(_matching)
    return [check(name, X[i], part, is_apart and i > 0) for i, part in enumerate(parts)]


def _matching(name: str, X: Any, part: Any, needs_labels: bool) -> Any:
    """`part`, if its index shows that it holds X's rows."""
    index = index_of(X)
    if not index.equals(part.index):
        raise ValueError(
            f"X and {name} cannot be paired: a partition has other index labels in each, or the "
            f"same in another order; {ONE_FRAME}"
        )
    # A merge numbers the rows of each partition from 0, in whatever order they came.
    if needs_labels and (not index.is_unique or np.array_equal(index, np.arange(len(index)))):
        raise ValueError(
            f"X and {name} cannot be paired: they were computed apart, and their index does not "
            f"tell the rows apart; {ONE_FRAME}"
        )
    return part
