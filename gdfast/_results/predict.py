"""Scores, labels and probabilities of a linear model on new rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import as_features
from gdfast._data.frames import collected, column_names, is_frame
from gdfast._data.partitions import is_dask, whole_rows
from gdfast._data.sources.dask import aligned
from gdfast._data.validation import needs_slabs, rows_per_slab
from gdfast._threads import thread_count
from gdfast._types import Array, Matrix
from gdfast.losses import Loss

ROWS_WORTH_THREADS = 64  # asking how many cores there are takes as long as scoring these


class Model(NamedTuple):
    coef: Array  # (d,) or (k, d)
    intercept: Any
    loss: Loss
    negative_label: int = 0
    names: tuple[str, ...] | None = None


Link: TypeAlias = Callable[[Model, Array], Array]


def scores(model: Model, z: Array) -> Array:
    return z[:, 0] if z.shape[1] == 1 else z


def targets(model: Model, z: Array) -> Array:
    return model.loss.predict(z, model.negative_label)


def probabilities(model: Model, z: Array) -> Array:
    return kernels.class_probabilities(z, False)


def log_probabilities(model: Model, z: Array) -> Array:
    return kernels.class_probabilities(z, True)


def predict(model: Model, X: Matrix, link: Link, n_jobs: int | None = None) -> Any:
    if type(X) is not np.ndarray:
        X = collected(X)
        require_same_names(model.names, column_names(X))
        if is_dask(X):
            return _predict_lazily(model, whole_rows("X", X), link)
    if needs_slabs(X) and len(X):
        step = rows_per_slab(X)
        starts = range(0, len(X), step)
        return np.concatenate([_predict(model, link, n_jobs, X[i : i + step], i) for i in starts])
    return _predict(model, link, n_jobs, X)


def require_same_names(fitted: tuple[str, ...] | None, given: tuple[str, ...] | None) -> None:
    if fitted and given and fitted != given:
        different = sorted(set(fitted) ^ set(given))
        raise ValueError(
            "X must have the columns of the fit, in the same order: "
            + (f"{different[:5]} are not in both" if different else f"start with {fitted[:5]}")
        )


def _require_width(model: Model, d: int) -> None:
    if d != model.coef.shape[-1]:
        raise ValueError(f"X has {d} columns, but the fit had {model.coef.shape[-1]}")


def _predict(model: Model, link: Link, n_jobs: int | None, X: Matrix, first_row: int = 0) -> Array:
    make_block, features = as_features(X, 1, first_row)
    _require_width(model, features.shape[1])
    threads = thread_count(n_jobs) if features.shape[0] > ROWS_WORTH_THREADS else 1
    block = make_block(features, threads=threads, first_row=first_row, names=model.names)
    z = block.scores(model.coef.reshape(-1, block.d), model.intercept)
    if not math.isfinite(z.sum()):
        block.require_finite()
    return link(model, z)


def _predict_partition(model: Model, link: Link, X: Matrix) -> Array:
    return _predict(aligned(model), link, 1, X)


def _predict_lazily(model: Model, X: Any, link: Link) -> Any:
    _require_width(model, X.shape[1])
    empty = link(model, np.empty((0, len(np.atleast_2d(model.coef)))))
    task = partial(_predict_partition, model, link)
    if is_frame(X):
        return X.map_partitions(task, meta=empty)
    return X.map_blocks(
        task,
        drop_axis=1 if empty.ndim == 1 else None,
        chunks=(X.chunks[0], *empty.shape[1:]),
        meta=empty,
    )
