"""Sources of row blocks. Solvers ask a source for sums, and never see where the rows are."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._data.moments import Moments
from gdfast._data.shuffle import row_orders
from gdfast._data.targets import Response, Targets
from gdfast._threads import within_quota
from gdfast._types import Array, Shuffler

SMALLEST_TARGETS = 1e-140  # below this their cost underflows, and any fit looks perfect

Sum = TypeVar("Sum")
Summarise: TypeAlias = Callable[[Response, int], Targets]  # a loss's `summarise`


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
    skips_zeros: bool
    names: tuple[str, ...] | None

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.targets + other.targets,
            self.moments + other.moments if self.moments and other.moments else None,
            self.d,
            self.stored + other.stored,
            self.skips_zeros or other.skips_zeros,  # the dearer to read
            self.names,
        )


def _survey(summarise: Summarise, with_moments: bool, block: Block) -> Survey:
    targets = summarise(block.response, block.first_row)
    moments = block.moments() if with_moments else None
    return Survey(targets, moments, block.d, block.stored, block.skips_zeros, block.names)


def add(a: Any, b: Any) -> Any:
    """Tuples add item by item, and None stands for no rows."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b


def by_slabs(function: Callable[[Block], Sum], width: int, block: Block) -> Sum:
    """For a function that holds `width` values for each row while it works."""
    return reduce(add, map(function, block.slabs(width)))


def parts_of(block: Block, size: int, rng: Shuffler) -> Iterator[Batches]:
    orders = repeat(None) if rng is None else row_orders(block.n, size, rng)
    for start, order in zip(range(0, block.n, size), orders, strict=False):
        yield Batches(block, order, start, min(size, block.n - start))


class Source(ABC):
    """Rows with targets. The constructor of each kind of source ends by calling `open`."""

    in_memory = False
    origin: Array | None = None

    def open(self, summarise: Summarise, threads: int) -> None:
        self.summarise = summarise
        self.threads = threads
        # Where a pass is dear, the first one gathers the moments too.
        survey = self.total(partial(_survey, summarise, not self.in_memory))
        if survey is None:
            raise ValueError("X has no rows: 0 sample(s) while a minimum of 1 is required")
        if not 0 < survey.targets.weight < np.inf:
            cause = "the sum overflows" if survey.targets.weight else "weights are all zero"
            raise ValueError(f"sample_weight must have a finite sum above zero; {cause}")
        if 0 < survey.targets.size < SMALLEST_TARGETS:
            raise ValueError("y has values too small to square; rescale it to above 1e-140")
        self.targets = survey.targets
        self.names = survey.names
        self.n = survey.targets.n
        self.d = survey.d
        self.threads = within_quota(threads, survey.stored + survey.d)
        self.work = kernels.Work(self.n, self.d, survey.stored, survey.skips_zeros, self.in_memory)
        self._moments = survey.moments

    @abstractmethod
    def total(self, function: Callable[[Block], Sum]) -> Sum:
        """The sum of function(block) over one pass, with the origin subtracted from the rows."""

    @abstractmethod
    def epoch_parts(self, batch_size: int, size: int, rng: Shuffler) -> Iterator[Batches]:
        """One epoch, in parts of about `size` rows that split no batch."""

    def whole(self) -> Block:
        """All the rows. Only for work that `self.work` calls cheap."""
        raise NotImplementedError("the rows are not in memory")

    def moments(self) -> Moments:
        """Of the caller's columns. Ask before shifting."""
        if self._moments is None:
            self._moments = self.total(operator.methodcaller("moments"))
        return self._moments

    def shifted(self, origin: Array | None) -> Self:
        if origin is None:
            return self
        moved = copy.copy(self)
        moved.origin = origin
        return moved

    def require_finite(self) -> None:
        self.total(operator.methodcaller("require_finite"))


class SequentialSource(Source):
    """Blocks that are made afresh for each pass, one at a time."""

    @abstractmethod
    def blocks(self) -> Iterable[Block]: ...

    def total(self, function: Callable[[Block], Sum]) -> Sum:
        sums = (function(block.shifted(self.origin)) for block in self.blocks())
        total: Sum = reduce(add, sums, None)
        return total
