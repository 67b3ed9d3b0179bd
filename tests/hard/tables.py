"""Tables of each shape, with planted scores, before any trouble is added."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hard.losses import LOSSES


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def one_hot(levels, width):
    """A level below 0 leaves its row empty."""
    rows = np.flatnonzero(levels >= 0)
    return sp.csr_array((np.ones(len(rows)), (rows, levels[rows])), shape=(len(levels), width))


class Table:
    """X is the dense columns, then the sparse ones. Troubles change it in place."""

    def __init__(self, rng, n, d, outputs):
        shared = rng.choice([0, 0, 0.5, 3]) * rng.normal(size=(n, 1))
        self.dense = rng.normal(size=(n, d)) + shared
        self.dense /= self.dense.std()
        self.coef = rng.normal(size=(d, outputs))  # of the first dense columns, the plain ones
        self.coef[20:] = 0
        self.coef *= rng.choice([0.5, 1, 1.5]) / np.sqrt(min(d, 20))
        self.scores = self.dense @ self.coef + rng.normal(0, 0.7, outputs)
        self.dense += rng.choice([0, 0, 3]) * rng.normal(size=d)
        self.n = n
        self.sparse = []  # blocks of columns
        self.y = None
        self.twins = None  # two columns whose difference is a better column than the second
        self.sentinels = []  # (rows, column)
        self.wild_rows = np.zeros(n, bool)  # whose targets are sentinels
        self.notes = []  # what the troubles drew, for the description

    def add_dense(self, column):
        self.dense = np.column_stack([self.dense, column])
        return self.dense.shape[1] - 1

    def add_sparse(self, block, effects):
        self.sparse.append(block)
        self.scores += block @ effects

    def effects(self, rng, count, size=1.0):
        return rng.normal(0, size, (count, self.scores.shape[1]))

    def ordinary_rows(self):
        is_ordinary = ~self.wild_rows
        for rows, _ in self.sentinels:
            is_ordinary[rows] = False
        return is_ordinary


def small(rng, loss, has_l1):
    d = int(rng.integers(1, 9))
    return Table(rng, int(log_uniform(rng, 20 + 10 * d, 500)), d, loss.outputs)


def medium(rng, loss, has_l1):
    d = int(rng.integers(10, 40)) // (2 if loss.outputs > 1 else 1)
    return Table(rng, int(log_uniform(rng, 600, 3000)), d, loss.outputs)


def few_rows(rng, loss, has_l1):
    n = int(rng.integers(4, 25))
    return Table(rng, n, n + int(rng.integers(0, 25)), loss.outputs)


def wide(rng, loss, has_l1):
    """Past 256 columns, the solver works through the rows, or on a working set under L1."""
    if has_l1:
        loss.outputs = min(loss.outputs, 3)
    d = int(log_uniform(rng, 260, 320 if has_l1 else 3000))
    return Table(rng, int(rng.integers(20, 100)), d, loss.outputs)


def tall(rng, loss, has_l1):
    """Enough work in a pass that the curvature comes from a sample."""
    loss.outputs = min(loss.outputs, 3)
    d = int(rng.integers(15, 50)) // loss.outputs
    row_work = (d + 1) * (1 + loss.outputs / 3) + 12 * loss.outputs
    return Table(rng, int(rng.uniform(2.05e6, 2.5e6) / row_work), d, loss.outputs)


def many_levels(rng, loss, has_l1):
    """Too many columns for a matrix."""
    loss.outputs = min(loss.outputs, 3)
    width = int(rng.integers(2060, 2400))
    table = Table(rng, width * int(rng.integers(3, 7)), int(rng.integers(1, 4)), loss.outputs)
    levels = rng.permutation(table.n) % width
    table.add_sparse(one_hot(levels, width), table.effects(rng, width, 0.5))
    return table


def hashed(rng, loss, has_l1):
    """Counts of a few hundred words, among very many empty columns."""
    loss.outputs = min(loss.outputs, 3)
    table = Table(rng, int(rng.integers(60, 600)), 1, loss.outputs)
    width = 2 ** int(rng.integers(14, 19))
    vocabulary = rng.integers(0, width, int(rng.integers(50, 250)))
    rows = rng.integers(0, table.n, 8 * table.n)
    words = vocabulary[log_uniform(rng, 1, len(vocabulary), len(rows)).astype(int)]
    counts = sp.csr_array((np.ones(len(rows)), (rows, words)), shape=(table.n, width))
    table.add_sparse(counts, table.effects(rng, width, 0.3))
    return table


def many_classes(rng, loss, has_l1):
    """Too many classes times columns for one matrix over them all."""
    loss.outputs = int(rng.integers(24, 36))
    return Table(rng, int(rng.integers(1000, 1500)), 2100 // loss.outputs, loss.outputs)


def square(rng, loss, has_l1):
    """Both sides past 2,048, where a matrix is the last resort."""
    return Table(rng, int(rng.integers(2500, 3000)), int(rng.integers(2060, 2100)), loss.outputs)


class Shape(NamedTuple):
    share: float
    make: Callable
    losses: tuple = tuple(LOSSES)
    is_large: bool = False  # too slow for the textbook methods, and for Dask
    is_sparse: bool = False  # too big to make dense
    allows_l1: bool = True  # the oracle needs several times the steps for it


SHAPES = {
    "small": Shape(81.6, small),
    "medium": Shape(7, medium),
    "few rows": Shape(6, few_rows),
    "wide": Shape(3, wide),
    "tall": Shape(0.8, tall, is_large=True),
    "many levels": Shape(0.8, many_levels, is_large=True, is_sparse=True),
    "hashed": Shape(0.7, hashed, is_sparse=True),
    "many classes": Shape(0.06, many_classes, ("softmax",), is_large=True, allows_l1=False),
    "square": Shape(0.02, square, ("squared", "poisson"), is_large=True, allows_l1=False),
}
