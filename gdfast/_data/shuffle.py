"""The order in which an epoch visits rows."""

from collections.abc import Iterator

import numpy as np

from gdfast._core import kernels
from gdfast._types import Array, Shuffler

FEISTEL_ROUNDS = 6  # as in the kernel, which takes a key for each


def row_orders(n: int, size: int, rng: Shuffler) -> Iterator[Array]:
    """range(n) in pieces of `size`, in a fresh random order if there is a generator."""
    if rng is None:
        for start in range(0, n, size):
            yield np.arange(start, min(start + size, n), dtype=np.intp)
        return
    keys = rng.bit_generator.random_raw(FEISTEL_ROUNDS).astype(np.uint32)
    cursor = 0
    for start in range(0, n, size):
        rows = np.empty(min(size, n - start), np.intp)
        cursor = kernels.permute(keys, n, cursor, rows)
        yield rows
