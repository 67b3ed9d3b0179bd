"""SciPy sparse input as checked, canonical CSR. The caller's matrix is never changed."""

import sys
from typing import Any

import numpy as np

from gdfast._core import kernels
from gdfast._data.validation import as_floats, require_table
from gdfast._threads import within_quota
from gdfast._types import Array


def is_sparse(X: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(X))


def kernel_rows(X: Any, y: Array | None = None, weights: Array | None = None) -> kernels.Rows:
    starts = X.indptr.astype(np.int64)  # a copy, which the caller cannot spoil later
    return kernels.csr_rows(X.data, X.indices, starts, X.shape[1], y, weights)


def from_parts(values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    # The constructor would copy the indices to a common type.
    X = csr_array(shape, dtype=values.dtype)
    X.data, X.indices, X.indptr = values, columns, starts.astype(columns.dtype, copy=False)
    return X


def as_csr(X: Any, threads: int) -> Any:
    require_table(X.shape)
    if X.format == "csc":
        # Checked before SciPy converts it, which trusts the indices too.
        return _checked(X, X.shape[::-1], threads).T.tocsr()
    if X.format == "coo":
        for indices, size in zip((X.row, X.col), X.shape, strict=True):
            if len(indices) != len(X.data) or not ((indices >= 0) & (indices < size)).all():
                raise ValueError("X is malformed: its indices point outside the matrix")
        if X.dtype != bool:  # so that duplicates add without overflow
            X = X.astype(np.result_type(X.dtype, np.float64))
    elif X.format == "bsr":
        X = X.copy()
        X.check_format(full_check=True)
    return _checked(X.tocsr(), X.shape, threads)


def _checked(X: Any, shape: tuple[int, int], threads: int) -> Any:
    starts = np.asarray(X.indptr)
    if (
        X.data.ndim != 1
        or X.indices.ndim != 1
        or starts.shape != (shape[0] + 1,)
        or starts.dtype.kind not in "iu"
        or X.indices.dtype.kind not in "iu"
        or starts[0] != 0
        or starts[-1] > min(len(X.indices), len(X.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("X is malformed: indptr must rise from 0 to the number of stored entries")
    stored = int(starts[-1])
    short = X.indices.dtype == np.int32 and max(stored, *shape) < 2**31
    columns = np.require(X.indices[:stored], np.int32 if short else np.int64, ["C", "A"])
    checked = from_parts(
        np.ascontiguousarray(as_floats("X", X.data[:stored])), columns, starts, shape
    )
    threads = within_quota(threads, stored)
    outside, unordered = kernels.inspect_indices(kernel_rows(checked), threads)
    if outside:
        entry = int(np.argmax((columns < 0) | (columns >= shape[1])))
        raise ValueError(
            f"X is malformed: its indices hold {columns[entry]} for row {row_of(checked, entry)}, "
            f"outside the {shape[1]} columns"
        )
    if unordered:
        checked = from_parts(checked.data.astype(np.float64), columns.copy(), starts.copy(), shape)
        checked.sum_duplicates()
        if X.dtype == bool:  # True twice is True, as in the dense twin
            checked.data.clip(max=1, out=checked.data)
    return checked


def row_of(X: Any, entry: int) -> int:
    return int(np.searchsorted(X.indptr, entry, side="right")) - 1


def stack(matrices: list[Any]) -> Any:
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(X) for X in matrices], format="csr")
