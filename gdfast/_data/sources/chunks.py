"""Rows that a caller's function yields in chunks, afresh for each pass."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gdfast._data.blocks import Block, as_block, join
from gdfast._data.sources.base import Batches, SequentialSource, Summarise, parts_of
from gdfast._types import Shuffler

BUFFER_ENTRIES = 2**22  # 32 MB


class ChunkSource(SequentialSource):
    def __init__(
        self, make_chunks: Callable[[], Iterable[Any]], summarise: Summarise, threads: int
    ) -> None:
        if not callable(make_chunks):
            raise TypeError(
                "make_chunks must be a function that yields the chunks afresh at each call; "
                f"got {type(make_chunks).__name__}"
            )
        self.make_chunks = make_chunks
        self.first_chunk: tuple[tuple[int, int], tuple[str, ...] | None] | None = None
        self.first_pass: int | None = None
        self.open(summarise, threads)

    def blocks(self) -> Iterator[Block]:
        seen = 0
        for number, chunk in enumerate(self.make_chunks()):
            if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
                raise TypeError(
                    f"make_chunks must yield (X, y) or (X, y, sample_weight); chunk {number} is not"
                )
            weights = chunk[2] if len(chunk) == 3 else None
            block = as_block(chunk[0], chunk[1], weights, self.threads, seen)
            seen += block.n
            if self.first_pass is not None and seen > self.first_pass:
                self._refuse_row_count(f"at least {seen}")
            if block.n:
                self._check_columns(block, number)
                yield block
        if self.first_pass is None:
            self.first_pass = seen
        elif seen == 0:
            raise ValueError(
                "make_chunks() was empty on a later pass: it must start again from the first "
                "row at each call, not return an iterator that is already used up"
            )
        elif seen != self.first_pass:
            self._refuse_row_count(str(seen))

    def _refuse_row_count(self, seen: str) -> None:
        raise ValueError(
            f"make_chunks() gave {self.first_pass} rows on its first pass and {seen} on a later "
            "one; every pass must yield the same rows"
        )

    def _check_columns(self, block: Block, number: int) -> None:
        shape = block.d, block.response.y.shape[1]
        self.first_chunk = self.first_chunk or (shape, block.names)
        first_shape, names = self.first_chunk
        if shape != first_shape:
            raise ValueError(
                f"chunk {number} has {shape[0]} columns in X and {shape[1]} in y, but the first "
                f"had {first_shape[0]} and {first_shape[1]}; the width must not change"
            )
        if names and block.names and block.names != names:
            raise ValueError(
                f"chunk {number} has other columns than the first, or the same in another order"
            )

    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        """Shuffles within a buffer. Rows that do not fill a batch wait for the next buffer."""
        capacity = max(int(BUFFER_ENTRIES / self.work.row_length), 1)
        capacity = -(-capacity // batch_size) * batch_size
        held: list[Block] = []
        room = capacity
        for block in self.blocks():
            block = block.shifted(self.origin)
            start = 0
            while start < block.n:
                # A copy, since the caller may reuse the chunk's memory.
                held.append(block.take_rows(np.arange(start, min(start + room, block.n))))
                start += held[-1].n
                room -= held[-1].n
                if room == 0:
                    buffer = join(held, self.threads)
                    held = []
                    room = capacity
                    yield from parts_of(buffer, size, rng)
        if held:
            yield from parts_of(join(held, self.threads), size, rng)
