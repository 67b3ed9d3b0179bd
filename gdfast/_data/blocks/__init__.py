"""Rows in memory, with one class for each storage."""

from typing import Any

import numpy as np

from gdfast._data import frames, scipy_sparse
from gdfast._data.blocks.base import Block, RowLoss
from gdfast._data.blocks.csr import CsrBlock
from gdfast._data.blocks.dense import DenseBlock
from gdfast._data.partitions import in_memory
from gdfast._data.rounding import require_exact_enough
from gdfast._data.targets import Response, as_response
from gdfast._data.validation import as_floats, require_table
from gdfast._types import Matrix

__all__ = ["Block", "CsrBlock", "DenseBlock", "RowLoss", "as_block", "as_features", "join"]


def as_features(X: Matrix, threads: int, first_row: int = 0) -> tuple[type[Block], Matrix]:
    """The class of block for a caller's X, and X as that class takes it."""
    if type(X) is not np.ndarray:
        if frames.is_frame(X):
            X = frames.read("X", X)
        if scipy_sparse.is_sparse(X):
            return CsrBlock, scipy_sparse.as_csr(X, threads)
    array = as_floats("X", X, first_row)
    require_table(array.shape)
    return DenseBlock, array


def as_block(X: Matrix, y: Any, sample_weight: Any, threads: int, first_row: int = 0) -> Block:
    """Checks forms and shapes. The values of X and y are checked by their first sums."""
    X, y, sample_weight = in_memory(X, y, sample_weight)
    names = None
    if type(X) is not np.ndarray:
        X = frames.collected(X)
        names = frames.column_names(X)
    make, features = as_features(X, threads, first_row)
    require_exact_enough("X", X, features)
    response = as_response(y, sample_weight, features.shape[0], first_row)
    return make(features, response, threads, first_row, names)


def join(blocks: list[Block], threads: int) -> Block:
    """One block of all the rows, from blocks without an origin."""
    if len(blocks) == 1:
        return type(blocks[0])(blocks[0].X, blocks[0].response, threads)
    weights = None
    if any(block.response.weights is not None for block in blocks):
        weights = np.concatenate([block.response.weights_or_ones() for block in blocks])
    response = Response(np.concatenate([block.response.y for block in blocks]), weights)
    matrices = [block.X for block in blocks]
    if any(block.skips_zeros for block in blocks):
        return CsrBlock(scipy_sparse.stack(matrices), response, threads)
    return DenseBlock(np.concatenate(matrices), response, threads)
