"""Dask collections as a source: the kernels run where the partitions live, and only sums travel."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from gdfast._data.blocks import Block, as_block
from gdfast._data.partitions import mapped, paired
from gdfast._data.sources.base import Batches, Source, Sum, Summarise, add
from gdfast._types import Array, Shuffler

FAN_IN = 16  # sums that one task adds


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
        self.columns = paired(X, y, sample_weight)
        self.open(summarise, threads)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        from dask.base import compute
        from dask.delayed import delayed

        task = partial(_sum_partition, function, self.threads, self.origin)
        sums = mapped(task, *self.columns).parts
        # A fixed tree, so that the answer does not depend on which worker ran what.
        while len(sums) > FAN_IN:
            sums = [delayed(_add_all)(*sums[i : i + FAN_IN]) for i in range(0, len(sums), FAN_IN)]
        total: Sum = _add_all(None, *compute(*sums, optimize_graph=False))
        return total

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        raise ValueError(
            'Dask data takes method="auto" or "batch"; for the stochastic methods, yield the '
            "partitions to fit_chunks"
        )
