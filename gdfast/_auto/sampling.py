"""A bounded sample of rows whose curvature stands for that of them all."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.block import Block, LossCode, join
from gdfast._data.sources import Source
from gdfast._types import Array

PROBES = 4
UNIFORM_SHARE = 0.3  # of an importance sample, so that no row is left with a huge weight


class Sample(NamedTuple):
    block: Block  # weighted, so that its sums estimate those over all rows
    overweight: float  # no row counts for more than this many times its own weight
    by_importance: bool = False


def _rng(block: Block, draw: int) -> "np.random.Generator":
    return np.random.default_rng((block.first_row, draw))


def _evenly(share: float, block: Block) -> list[Block]:
    if share >= 1:
        return [block.take(np.arange(block.n))]
    # One row from each stretch: sorted data cannot fool it, nor can periodic data.
    jitter = _rng(block, 0).random(math.ceil(block.n * share))
    rows = ((np.arange(len(jitter)) + jitter) / share).astype(np.intp)
    return [block.take(rows[rows < block.n], 1 / share)]


def draw_evenly(source: Source, size: int) -> Sample:
    share = min(size / source.n, 1.0)
    if share == 1 and source.resident is not None:
        return Sample(source.resident, 1.0)
    block = join(source.total(partial(_evenly, share)), source.threads)
    # Neighbouring stretches can both pick the row on their border.
    return Sample(block, 1.0 if share == 1 else 2 / share)


def _by_leverage(
    share: float, probes: Array, code: LossCode | None, theta: Array, draw: int, block: Block
) -> list[Block]:
    scores = block.scores(probes)
    chance = np.einsum("ij,ij->i", scores, scores)
    if code is not None:
        chance *= block.curvatures(code, theta).sum(axis=1)
    elif block.weights is not None:
        chance *= block.weights
    np.nan_to_num(chance, copy=False)
    # Probes from a poor sample call too many rows important. Keep the most important.
    while np.minimum(chance, 1.0).sum() > 2 * share * block.n + 2 * block.d:
        chance *= 0.25
    chance += UNIFORM_SHARE * share
    rows = np.flatnonzero(_rng(block, draw).random(block.n, np.float32) < chance)
    return [block.take(rows, 1 / np.minimum(chance[rows], 1.0))]


def draw_by_leverage(
    source: Source, size: int, probes: Array, code: LossCode | None, theta: Array, draw: int
) -> Sample:
    """Rows in proportion to their part in the curvature, so rare and outlying ones are all in.

    `code` is None where the curvature is the same for every row.
    """
    share = size / source.n
    per_row = (1 - UNIFORM_SHARE) * size / (probes.size * source.targets.weight)
    choose = partial(_by_leverage, share, probes * math.sqrt(per_row), code, theta, draw)
    return Sample(join(source.total(choose), source.threads), 1 / (UNIFORM_SHARE * share), True)
