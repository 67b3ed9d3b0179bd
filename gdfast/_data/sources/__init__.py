"""Where the blocks of a pass come from."""

from typing import Any

from gdfast._data.partitions import is_dask
from gdfast._data.sources.arrays import array_source
from gdfast._data.sources.base import Source, Summarise
from gdfast._data.sources.dask import DaskSource
from gdfast._threads import thread_count
from gdfast._types import Matrix


def open_source(X: Matrix, y: Any, weights: Any, summarise: Summarise, n_jobs: Any) -> Source:
    if is_dask(X):  # whose own threads or processes already fill the cores
        return DaskSource(X, y, weights, summarise, thread_count(1 if n_jobs is None else n_jobs))
    return array_source(X, y, weights, summarise, thread_count(n_jobs))
