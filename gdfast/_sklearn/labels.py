"""A classifier's labels as codes and weights, in memory or partition by partition."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from gdfast._data.partitions import gathered, mapped
from gdfast._data.targets import as_weights
from gdfast._results.predict import Model
from gdfast._sklearn.holdout import Rows
from gdfast._types import Array


def flat(y: Any) -> Any:
    return y if type(y) is np.ndarray and y.ndim == 1 else mapped(_flat, y)


def _flat(first_row: int, y: Any) -> Array:
    return np.asarray(column_or_1d(y, warn=True))


def classes_in(y: Any) -> Array:
    found = gathered(_distinct, y)
    return found[0] if len(found) == 1 else np.unique(np.concatenate(found or [[]]))


def _distinct(first_row: int, y: Array) -> Array:
    if y.dtype.kind == "O" and all(type(label) is str for label in y):
        return np.array(sorted(set(y)), object)  # sorting every row's string outlasts the fit
    if y.dtype.kind not in "iubU":
        check_classification_targets(y)
    return np.unique(y)


def with_codes(name: str, classes: Array, rows: Rows) -> Rows:
    X, y, weights = rows
    return X, mapped(partial(_encoded, name, classes), flat(y)), weights


def _encoded(name: str, classes: Array, first_row: int, y: Array) -> Array:
    codes = np.searchsorted(classes, y)
    if (unknown := classes.take(codes, mode="clip") != y).any():
        row = int(unknown.argmax())
        raise ValueError(
            f"{name} has the label {y[row]!r} at row {first_row + row}, which is not in {classes}"
        )
    return codes


def against_rest(code: int, rows: Rows) -> Rows:
    X, codes, weights = rows
    return X, mapped(partial(_is_class, code), codes), weights


def _is_class(code: int, first_row: int, codes: Array) -> Array:
    return np.asarray(codes == code)


def class_factors(setting: Any, classes: Array, rows: Rows) -> Array:
    if isinstance(setting, str) and setting == "balanced":
        totals = np.sum(gathered(partial(_totals, len(classes)), *rows[1:]), axis=0)
        factors: Array = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        return factors
    return np.asarray(compute_class_weight(setting, classes=classes, y=classes))


def _totals(count: int, first_row: int, codes: Array, sample_weight: Any) -> Array:
    return np.bincount(codes, as_weights(sample_weight, len(codes), first_row), count)


def weighted(factors: Array, rows: Rows) -> Rows:
    X, codes, weights = rows
    return X, codes, mapped(partial(_weighted, factors), codes, weights)


def _weighted(factors: Array, first_row: int, codes: Array, sample_weight: Any) -> Array:
    weights = as_weights(sample_weight, len(codes), first_row)
    return np.asarray(factors[codes] if weights is None else factors[codes] * weights)


def predicted(classes: Array, model: Model, z: Array) -> Array:
    return classes.take((z[:, 0] > 0).view("i1") if z.shape[1] == 1 else z.argmax(1))
