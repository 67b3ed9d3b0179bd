"""A cost on some of its columns, for rows in memory. The other coefficients count as 0."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gdfast._core import kernels
from gdfast._data import scipy_sparse as sparse
from gdfast._data.blocks.base import Block
from gdfast._data.sources.base import MemorySource
from gdfast._problem.problem import Problem
from gdfast._types import Array, Matrix


class Subset:
    def __init__(self, whole: Problem, columns: Array, X: Matrix) -> None:
        """`X` holds just those columns."""
        block = _block_of(whole)
        source = MemorySource(Block(X, block.y, block.weights, block.threads), whole.loss.targets)
        self.whole, self.places = whole, np.append(columns, whole.d)
        self.problem = whole.replace(source=source, d=source.d, ridge=np.full(source.d, whole.l2))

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


def _block_of(problem: Problem) -> Block:
    assert problem.source.resident is not None
    return problem.source.resident


def chosen_columns(problem: Problem, columns: Array) -> Subset:
    """Copies them from dense rows."""
    X = _block_of(problem).X
    # `take` is the faster on C order, but would first copy all of any other X.
    return Subset(problem, columns, X.take(columns, 1) if X.flags.c_contiguous else X[:, columns])


def used_columns(problem: Problem, also: Array) -> Subset:
    """The columns in which sparse rows have entries, and those in `also`."""
    block = _block_of(problem)
    also = also if len(also) else np.zeros(1, np.intp)  # a table needs a column
    used, ranks = np.empty(block.stored + len(also), np.intp), np.empty(block.stored, np.int32)
    count = kernels.renumber_columns(block.rows, also, used, ranks)
    X = sparse.from_parts(block.X.data, ranks, block.X.indptr, (block.n, count))
    return Subset(problem, used[:count], X)


def is_mostly_empty(problem: Problem) -> bool:
    """So wide and sparse, as hashed text is, that work on each column outweighs the rows."""
    source = problem.source
    return source.sparse and source.resident is not None and source.d >= max(2**14, source.stored)
