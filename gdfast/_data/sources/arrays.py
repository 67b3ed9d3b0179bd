"""Rows in one array: read where they lie, or converted by slabs from a memory map."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from gdfast._data.blocks import Block, as_block
from gdfast._data.partitions import in_memory
from gdfast._data.shuffle import row_orders
from gdfast._data.sources.base import Batches, SequentialSource, Source, Sum, Summarise, parts_of
from gdfast._data.targets import as_response
from gdfast._data.validation import needs_slabs, rows_per_slab
from gdfast._types import Array, Matrix, Shuffler


class MemorySource(Source):
    in_memory = True

    def __init__(self, block: Block, summarise: Summarise) -> None:
        self.block = block
        self.open(summarise, block.threads)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        return function(self.block) if self.block.n else None  # type: ignore[return-value]

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        self.block = self.block.for_row_access()
        return parts_of(self.block, size, rng)

    def whole(self) -> Block:
        return self.block

    def shifted(self, origin: Array | None) -> Self:
        moved = super().shifted(origin)
        moved.block = self.block.shifted(origin)
        return moved


class MemmapSource(SequentialSource):
    def __init__(
        self, X: Array, y: Any, sample_weight: Any, summarise: Summarise, threads: int
    ) -> None:
        X, y, sample_weight = in_memory(X, y, sample_weight)
        self.X = X
        self.slab = rows_per_slab(X)
        self.response = as_response(y, sample_weight, len(X))
        self.open(summarise, threads)

    def _block(self, rows: slice | Array, first_row: int) -> Block:
        y, weights = self.response.take(rows)
        return as_block(self.X[rows], y, weights, self.threads, first_row)

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self.X), self.slab):
            yield self._block(slice(start, start + self.slab), start)

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        for rows in row_orders(self.n, max(self.slab // batch_size, 1) * batch_size, rng):
            yield Batches(self._block(rows, 0).shifted(self.origin), None, 0, len(rows))


def array_source(X: Matrix, y: Any, weights: Any, summarise: Summarise, threads: int) -> Source:
    if needs_slabs(X):
        return MemmapSource(X, y, weights, summarise, threads)
    return MemorySource(as_block(X, y, weights, threads), summarise)
