"""A cost on some of its columns, for rows in memory. The other coefficients count as 0."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gdfast._core import kernels
from gdfast._data import scipy_sparse as sparse
from gdfast._data.blocks.base import Block
from gdfast._data.sources.base import InMemory
from gdfast._problem.problem import Cost
from gdfast._types import Array, Matrix


class Subset:
    def __init__(self, whole: Cost, columns: Array, X: Matrix) -> None:
        """`X` holds just those columns."""
        block = _block_of(whole)
        source = InMemory(Block(X, block.y, block.weights, block.threads), whole.loss.targets)
        self.whole, self.places = whole, np.append(columns, whole.d)
        self.cost = whole.replace(source=source, d=source.d, ridge=np.full(source.d, whole.l2))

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


def _block_of(cost: Cost) -> Block:
    assert cost.source.resident is not None
    return cost.source.resident


def chosen_columns(cost: Cost, columns: Array) -> Subset:
    """Copies them from dense rows."""
    X = _block_of(cost).X
    # `take` is the faster on C order, but would first copy all of any other X.
    return Subset(cost, columns, X.take(columns, 1) if X.flags.c_contiguous else X[:, columns])


def used_columns(cost: Cost, also: Array) -> Subset:
    """The columns in which sparse rows have entries, and those in `also`."""
    block = _block_of(cost)
    also = also if len(also) else np.zeros(1, np.intp)  # a table needs a column
    used, ranks = np.empty(block.stored + len(also), np.intp), np.empty(block.stored, np.int32)
    count = kernels.renumber_columns(block.rows, also, used, ranks)
    X = sparse.from_parts(block.X.data, ranks, block.X.indptr, (block.n, count))
    return Subset(cost, used[:count], X)


def is_mostly_empty(cost: Cost) -> bool:
    """So wide and sparse, as hashed text is, that work on each column outweighs the rows."""
    source = cost.source
    return source.sparse and source.resident is not None and source.d >= max(2**14, source.stored)
