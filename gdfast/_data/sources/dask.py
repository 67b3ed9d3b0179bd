"""Dask arrays as a source: the kernels run where the partitions live, and only sums travel."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from gdfast._data.blocks import Block, as_block
from gdfast._data.sources.base import Batches, Source, Sum, Summarise, add
from gdfast._data.validation import as_floats, require_table
from gdfast._types import Array, Shuffler

FAN_IN = 16  # sums that one task adds


def is_dask(X: Any) -> bool:
    """xarray's arrays have Dask's methods whatever they hold, but chunks only if they are lazy."""
    return hasattr(type(X), "__dask_graph__") and getattr(X, "chunks", ()) is not None


def _as_array(name: str, array: Any) -> Any:
    import dask.array

    if not is_dask(array):
        return dask.array.from_array(as_floats(name, array), name=False)
    if not isinstance(array, dask.array.Array):
        raise TypeError(f"{name} must be a Dask array; convert a frame with .to_dask_array()")
    # compute_chunk_sizes works in place, so it gets a copy of the caller's handle.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def whole_rows(X: Any) -> Any:
    """X with known sizes, and every column in each partition."""
    X = _as_array("X", X)
    require_table(X.shape)
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _partitions_like(X: Any, name: str, values: Any) -> list[Any]:
    """Cut `values` at X's bounds. Slices, unlike rechunk, cope with empty partitions."""
    if values is None:
        return [None] * X.numblocks[0]
    values = _as_array(name, values)
    if values.ndim not in (1, 2) or values.shape[0] != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but {name} has shape {values.shape}")
    if values.chunks[0] == X.chunks[0] and values.npartitions == X.npartitions:
        return list(values.to_delayed().ravel())
    stops = np.cumsum(X.chunks[0])
    return [values[stop - size : stop] for size, stop in zip(X.chunks[0], stops, strict=True)]


def aligned(received: Sum) -> Sum:
    """Arrays off the network are views of its buffers, at any address."""
    return copy.deepcopy(received)


def _sum_partition(
    function: Callable[[Block], Sum],
    threads: int,
    origin: Array | None,
    first_row: int,
    *arrays: Any,
) -> Sum:
    X, y, weights = arrays
    function, origin = aligned((function, origin))
    with np.errstate(all="ignore"):
        return function(as_block(X, y, weights, threads, first_row).shifted(origin))


def _add_all(*sums: Any) -> Any:
    return reduce(add, aligned(sums))


class DaskSource(Source):
    def __init__(
        self, X: Any, y: Any, sample_weight: Any, summarise: Summarise, threads: int
    ) -> None:
        X = whole_rows(X)
        if y is None:
            raise TypeError("y must be an array of numbers; got None")
        sizes = X.chunks[0]
        partitions = zip(
            (np.cumsum(sizes) - sizes).tolist(),
            X.to_delayed().ravel(),
            _partitions_like(X, "y", y),
            _partitions_like(X, "sample_weight", sample_weight),
            strict=True,
        )
        self.partitions = [parts for parts, size in zip(partitions, sizes, strict=True) if size]
        self.open(summarise, threads)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        from dask.base import compute
        from dask.delayed import delayed

        task = delayed(partial(_sum_partition, function, self.threads, self.origin))
        sums = [task(*parts) for parts in self.partitions]
        # A fixed tree, so that the answer does not depend on which worker ran what.
        while len(sums) > FAN_IN:
            sums = [delayed(_add_all)(*sums[i : i + FAN_IN]) for i in range(0, len(sums), FAN_IN)]
        total: Sum = _add_all(None, *compute(*sums, optimize_graph=False))
        return total

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        raise ValueError(
            'Dask arrays take method="auto" or "batch"; for the stochastic methods, yield the '
            "partitions to fit_chunks"
        )
