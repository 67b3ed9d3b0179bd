"""The same model in other coordinates: centred rows, some of the columns, the public layout."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._data.sources.arrays import MemorySource
from gdfast._problem.problem import Problem
from gdfast._types import Array

centred = kernels.to_origin
uncentred = kernels.from_origin
flattened = kernels.to_public


class ColumnSubset:
    """A problem on some of its columns, which `block` holds. The other coefficients count as 0."""

    def __init__(self, whole: Problem, columns: Array, block: Block) -> None:
        self.whole = whole
        self.places = np.append(columns, whole.d)
        source = MemorySource(block, whole.loss.summarise)
        self.problem = whole.replace(
            source=source, d=block.d, penalty=whole.penalty.restricted(columns)
        )

    def narrowed(self, theta: Array) -> Array:
        return theta.take(self.places, -1)

    def widened(self, theta: Array) -> Array:
        """Takes stacks of parameters too."""
        wide = np.zeros((*theta.shape[:-1], self.whole.d + 1))
        wide[..., self.places] = theta
        return wide

    @contextmanager
    def naming_columns(self) -> Iterator[None]:
        """Refuses bad values by the caller's column numbers."""
        try:
            yield
        except ValueError:
            try:
                self.whole.source.moments()
            except ValueError as error:
                raise error from None
            raise
