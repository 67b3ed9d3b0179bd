"""The ways to hand the same rows to gdfast."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import gdfast


def _dense(X):
    return X.toarray() if sp.issparse(X) else X


def c_order(X, y, keywords):
    return gdfast.fit(np.ascontiguousarray(_dense(X)), y, **keywords)


def fortran_order(X, y, keywords):
    return gdfast.fit(np.asfortranarray(_dense(X)), y, **keywords)


def float32(X, y, keywords):
    """The problem's values are already rounded, so this changes none."""
    return gdfast.fit(X.astype(np.float32), y, **keywords)


def csr(X, y, keywords):
    return gdfast.fit(sp.csr_array(X), y, **keywords)


def chunks(X, y, keywords):
    keywords = dict(keywords)
    weights = keywords.pop("sample_weight", None)
    arrays = (X, y) if weights is None else (X, y, weights)
    size = len(y) // 3 + 1
    parts = [tuple(a[i : i + size] for a in arrays) for i in range(0, len(y), size)]
    return gdfast.fit_chunks(lambda: iter(parts), **keywords)


def memmap(X, y, keywords):
    swapped = np.dtype(float).newbyteorder()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "X"
        _dense(X).astype(swapped).tofile(path)
        return gdfast.fit(np.memmap(path, swapped, "r", shape=X.shape), y, **keywords)


def dask_array(X, y, keywords):
    import dask
    import dask.array as da

    def lazy(array):
        return da.from_array(array, chunks=(len(y) // 2 + 1, *array.shape[1:]))

    if "sample_weight" in keywords:
        keywords = {**keywords, "sample_weight": lazy(keywords["sample_weight"])}
    with dask.config.set(scheduler="synchronous"):
        return gdfast.fit(lazy(_dense(X)), lazy(y), **keywords)


# name: (how often, function)
STORAGES = {
    "C": (36, c_order),
    "Fortran": (13, fortran_order),
    "float32": (13, float32),
    "CSR": (22, csr),
    "chunks": (10, chunks),
    "memmap": (5, memmap),
    "Dask": (1, dask_array),
}
SPARSE_STORAGES = ("CSR", "float32", "chunks")
