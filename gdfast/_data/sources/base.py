"""Sources of row blocks. Solvers ask a source for sums, and never see where the rows are."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from gdfast._data.blocks.base import Block, as_block
from gdfast._data.moments import Moments
from gdfast._data.shuffle import row_orders
from gdfast._data.targets import TargetKind, Targets, as_targets, as_weights, summarise
from gdfast._data.validation import is_memory_mapped, is_native_float, require_table
from gdfast._types import Array, Matrix

Sum = TypeVar("Sum")
SLAB_ENTRIES = 2**18


class Batches(NamedTuple):
    """Part of an epoch: `size` rows of a block, after `start` others, in `order` or as stored."""

    block: Block
    order: Array | None
    start: int
    size: int


@dataclass(slots=True)
class Survey:
    """What one look at the rows tells. Adds over blocks."""

    targets: Targets
    moments: Moments | None
    d: int
    stored: int
    sparse: bool
    names: tuple[str, ...] | None

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.targets + other.targets,
            self.moments + other.moments if self.moments and other.moments else None,
            self.d,
            self.stored + other.stored,
            self.sparse or other.sparse,
            self.names,
        )


def survey_block(kind: TargetKind, with_moments: bool, block: Block) -> Survey:
    assert block.y is not None
    targets = summarise(block.y, block.weights, kind, block.first_row)
    moments = block.moments() if with_moments else None
    return Survey(targets, moments, block.d, block.stored, block.sparse, block.names)


def add(a: Any, b: Any) -> Any:
    """Tuples add item by item, and None stands for no rows."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b


def by_slabs(function: Callable[[Block], Sum], width: int, block: Block) -> Sum:
    """For a function that holds `width` values for each row while it works."""
    return reduce(add, map(function, block.slabs(width)))


class Source(ABC):
    """Rows with targets. The constructor of each kind of source ends by calling `open`."""

    resident: Block | None = None  # all the rows, where they form one block
    origin: Array | None = None

    def open(self, kind: TargetKind, threads: int) -> None:
        self.kind, self.threads = kind, threads
        # Where a pass is dear, the first one gathers the moments too.
        survey = self.total(partial(survey_block, kind, self.resident is None))
        if survey is None:
            raise ValueError("X has no rows: 0 sample(s) while a minimum of 1 is required")
        if not 0 < survey.targets.weight < np.inf:
            cause = "the sum overflows" if survey.targets.weight else "weights are all zero"
            raise ValueError(f"sample_weight must have a finite sum above zero; {cause}")
        self.targets, self._moments, self.names = survey.targets, survey.moments, survey.names
        self.n, self.d = survey.targets.n, survey.d
        self.stored, self.sparse = survey.stored, survey.sparse

    @abstractmethod
    def total(self, function: Callable[[Block], Sum]) -> Sum:
        """The sum of function(block) over one pass, with the origin subtracted from the rows."""

    @abstractmethod
    def epoch_parts(
        self, batch_size: int, size: int, rng: "np.random.Generator | None"
    ) -> Iterator[Batches]:
        """One epoch, in parts of about `size` rows that split no batch."""

    def moments(self) -> Moments:
        """Of the caller's columns. Ask before shifting."""
        if self._moments is None:
            self._moments = self.total(Block.moments)
        return self._moments

    def shifted(self, origin: Array | None) -> Self:
        if origin is None:
            return self
        moved = copy.copy(self)
        moved.origin = origin
        if self.resident is not None:
            moved.resident = self.resident.shifted(origin)
        return moved

    def require_finite(self) -> None:
        self.total(Block.require_finite)


class MemorySource(Source):
    resident: Block

    def __init__(self, block: Block, kind: TargetKind) -> None:
        self.resident = block
        self.open(kind, block.threads)

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        return function(self.resident) if self.resident.n else None  # type: ignore[return-value]

    def epoch_parts(
        self, batch_size: int, size: int, rng: "np.random.Generator | None"
    ) -> Iterator[Batches]:
        if not is_memory_mapped(self.resident.X):
            self.resident = self.resident.in_row_order()
        return parts_of(self.resident, size, rng)


def parts_of(block: Block, size: int, rng: "np.random.Generator | None") -> Iterator[Batches]:
    orders = repeat(None) if rng is None else row_orders(block.n, size, rng)
    for start, order in zip(range(0, block.n, size), orders, strict=False):
        yield Batches(block, order, start, min(size, block.n - start))


class SequentialSource(Source):
    """Blocks that are made afresh for each pass, one at a time."""

    @abstractmethod
    def blocks(self) -> Iterable[Block]: ...

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        sums = (function(block.shifted(self.origin)) for block in self.blocks())
        total: Sum = reduce(add, sums, None)
        return total


class MemmapSource(SequentialSource):
    """A memory-mapped X in a type that the kernels cannot read, converted by slabs."""

    def __init__(
        self, X: Array, y: Any, sample_weight: Any, kind: TargetKind, threads: int
    ) -> None:
        require_table(X.shape)
        self.X, self.y = X, as_targets(y, len(X), kind)
        self.weights = as_weights(sample_weight, len(X))
        self.slab = SLAB_ENTRIES // X.shape[1] + 1
        self.open(kind, threads)

    def _block(self, rows: slice | Array, first_row: int) -> Block:
        weights = None if self.weights is None else self.weights[rows]
        return as_block(self.X[rows], self.y[rows], weights, self.kind, self.threads, first_row)

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self.X), self.slab):
            yield self._block(slice(start, start + self.slab), start)

    def epoch_parts(
        self, batch_size: int, size: int, rng: "np.random.Generator | None"
    ) -> Iterator[Batches]:
        for rows in row_orders(self.n, max(self.slab // batch_size, 1) * batch_size, rng):
            yield Batches(self._block(rows, 0).shifted(self.origin), None, 0, len(rows))


def array_source(X: Matrix, y: Any, sample_weight: Any, kind: TargetKind, threads: int) -> Source:
    if isinstance(X, np.ndarray) and not is_native_float(X) and is_memory_mapped(X):
        return MemmapSource(X, y, sample_weight, kind, threads)
    return MemorySource(as_block(X, y, sample_weight, kind, threads), kind)
