"""A bounded sample of rows whose curvature stands for that of them all."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.blocks.base import Block, LossCode, join
from gdfast._data.sources.base import Source, by_slabs
from gdfast._types import Array

PROBES = 4
GLANCE = 48  # rows
FLAT_SHARE = 0.2  # of the mean curvature, granted to every row
UNIFORM_SHARE = 0.3  # of an importance sample, so that no row is left with a huge weight


class Sample(NamedTuple):
    block: Block  # weighted, so that its sums estimate those over all rows
    overweight: float  # no row counts for more than this many times its own weight


def _evenly(stride: int, block: Block) -> list[Block]:
    """One row of every `stride`, placed by a hash: neither sorted nor periodic data can fool it,
    and the choice does not depend on how the rows are cut into blocks."""
    if stride == 1:
        return [block.take(np.arange(block.n))]
    first, stop = block.first_row, block.first_row + block.n
    stretches = np.arange(first // stride, -(-stop // stride), dtype=np.uint64)
    hashes = (stretches * stretches * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    offsets = (hashes * np.uint64(stride)) >> np.uint64(32)
    rows = stretches.astype(np.intp) * stride + offsets.astype(np.intp) - first
    return [block.take(rows[(rows >= 0) & (rows < block.n)], float(stride))]


def draw_evenly(source: Source, size: int) -> Sample:
    stride = max(source.n // size, 1)
    if stride == 1 and source.resident is not None:
        return Sample(source.resident, 1.0)
    return Sample(join(source.total(partial(_evenly, stride)), source.threads), float(stride))


def looks_uncorrelated(source: Source) -> bool:
    """From a few dense rows in memory; False for any others.

    The variance of two standardised rows' product is the sum of the squared correlations, which
    is the number of columns where they are independent.
    """
    if source.resident is None or source.sparse or source.n < 2 * GLANCE:
        return False
    rows = _evenly(source.n // GLANCE, source.resident)[0].X
    rows -= rows.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    rows /= np.where(spread > 0, spread, np.inf)
    products = np.einsum("ij,kj->ik", rows[::2], rows[1::2])
    return bool(products.var() < 1.4 * np.count_nonzero(spread))


def _by_leverage(
    share: float,
    probes: Array,
    code: LossCode | None,
    level: float,
    theta: Array,
    draw: int,
    block: Block,
) -> list[Block]:
    scores = block.matvec(probes)
    chance = np.einsum("ij,ij->i", scores, scores)
    weights = 1.0 if block.weights is None else block.weights
    if code is not None:
        # An outlying row that is flat just now will matter again after the next step.
        weights = block.curvatures(code, theta).mean(axis=1) + FLAT_SHARE * level * weights
    chance *= weights
    np.fmin(chance, 1e200, out=chance)
    # Probes from a poor sample call too many rows important. Keep the most important.
    while np.minimum(chance, 1.0).sum() > 2 * share * block.n + 2 * block.d:
        chance *= 0.25
    chance[chance > 0.5] = 1.0  # the estimate is rough, and these are the rows that matter most
    chance += UNIFORM_SHARE * share
    rng = np.random.default_rng((block.first_row, draw))
    rows = np.flatnonzero(rng.random(block.n, np.float32) < chance)
    return [block.take(rows, 1 / np.minimum(chance[rows], 1.0))]


def draw_by_leverage(
    source: Source,
    size: int,
    probes: Array,
    code: LossCode | None,
    level: float,
    theta: Array,
    draw: int,
) -> Sample:
    """Rows in proportion to their part in the curvature, so rare and outlying ones are all in.

    `code` is None where the curvature is the same for every row; `level` is its mean.
    """
    share = size / source.n
    per_row = (1 - UNIFORM_SHARE) * size / (probes.size * source.targets.weight)
    choose = partial(_by_leverage, share, probes * math.sqrt(per_row), code, level, theta, draw)
    return Sample(
        join(source.total(partial(by_slabs, choose, PROBES + len(theta))), source.threads),
        1 / (UNIFORM_SHARE * share),
    )
