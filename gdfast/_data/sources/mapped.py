"""Another source's rows, changed by a function as they are read."""

from collections.abc import Callable, Iterator
from functools import partial

from gdfast._data.blocks import Block
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.sources.base import Batches, Source, Sum, Summarise
from gdfast._types import Array, Shuffler


def _on_changed(
    function: Callable[[Block], Sum],
    change: Callable[[Block], Block],
    origin: Array | None,
    block: Block,
) -> Sum:
    return function(change(block).shifted(origin))


class MappedSource(Source):
    def __init__(
        self, source: Source, change: Callable[[Block], Block], summarise: Summarise
    ) -> None:
        self.source = source
        self.change = change
        self.open(summarise, source.threads)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        return self.source.total(partial(_on_changed, function, self.change, self.origin))

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        for part in self.source.epoch_parts(batch_size, size, rng):
            yield part._replace(block=self.change(part.block).shifted(self.origin))


def mapped(source: Source, change: Callable[[Block], Block], summarise: Summarise) -> Source:
    """Rows in memory are changed once, into a copy."""
    if source.in_memory:
        return MemorySource(change(source.whole()), summarise)
    return MappedSource(source, change, summarise)
