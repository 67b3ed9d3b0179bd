"""Generated data, and the way that a job names its cases."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit


def race(cases, libraries, quick=()):
    """Run each library on each case. Libraries vary fastest, so that a case's data is made once."""
    pairs = [
        pytest.param(
            case, library, id=f"{case}-{library}", marks=[pytest.mark.quick] * (str(case) in quick)
        )
        for case in cases
        for library in libraries
    ]
    return pytest.mark.parametrize(("case", "library"), pairs)


class Shape(NamedTuple):
    rows: int
    columns: int
    form: str = ""  # any of: float32, fortran, weighted, independent

    def __str__(self):
        return f"{self.rows:,} x {self.columns:,} {self.form}".strip()


class Text(NamedTuple):
    rows: int
    columns: int
    per_row: int

    def __str__(self):
        return f"CSR {self.rows:,} x {self.columns:,}, {self.per_row} a row"


def nbytes(X):
    return X.data.nbytes + X.indices.nbytes if scipy.sparse.issparse(X) else np.asarray(X).nbytes


@lru_cache(1)
def standard(case):
    """(X, y, weights) on a scale at which every library's SGD is stable."""
    rng = np.random.default_rng(0)
    if isinstance(case, Text):
        X = _words(rng, case)
        return X, X @ rng.standard_normal(case.columns) + rng.normal(0, 0.5, case.rows), None
    dtype = np.float32 if "float32" in case.form else np.float64
    X = rng.standard_normal((case.rows, case.columns), dtype)
    coef = (rng.standard_normal(case.columns) / np.sqrt(case.columns)).astype(dtype)
    return _formed(rng, case, X, X @ coef + 1 + rng.standard_normal(case.rows, dtype) / 2)


@lru_cache(1)
def raw(case, loss="squared"):
    """(X, y, weights) with correlated columns in units from 0.01 to 1,000, off centre.

    The form "independent" has standard normal columns, which suit the peers' simplest solvers.
    """
    rng, d = np.random.default_rng(1), case.columns
    if isinstance(case, Text):
        X = _words(rng, case)
        return X, _targets(rng, 3 * (X @ rng.standard_normal(d)), loss), None
    X = rng.standard_normal((case.rows, d))
    if "independent" in case.form:
        return X, _targets(rng, 2 * X @ rng.standard_normal(d) / np.sqrt(d), loss), None
    for j in range(1, d):
        X[:, j] += 0.9 * X[:, j - 1]
    scores = X @ rng.standard_normal(d)
    y = _targets(rng, 2 * scores / scores.std(), loss)
    X += rng.uniform(-5, 5, d)
    X *= 10 ** rng.uniform(-2, 3, d)
    dtype = np.float32 if "float32" in case.form else np.float64
    return _formed(rng, case, X.astype(dtype, copy=False), y.astype(dtype))


def _formed(rng, case, X, y):
    weights = rng.uniform(0.5, 1.5, len(y)).astype(X.dtype) if "weighted" in case.form else None
    return np.asfortranarray(X) if "fortran" in case.form else X, y, weights


def _targets(rng, scores, loss):
    if loss in ("logistic", "hinge"):
        return (rng.random(len(scores)) < expit(scores)).astype(float)
    if loss == "poisson":
        return rng.poisson(np.exp(scores / 4 + 1)).astype(float)
    return scores + rng.standard_normal(len(scores))


def _words(rng, case):
    """Rows of length 1 whose columns are used as unevenly as words are."""
    n, d, per_row = case
    columns = ((d + 10.0) / 10) ** rng.random(n * per_row) * 10 - 10
    starts = np.arange(0, n * per_row + 1, per_row, dtype=np.int32)
    values = rng.uniform(0.5, 1.5, n * per_row) / np.sqrt(per_row)
    X = scipy.sparse.csr_matrix((values, columns.astype(np.int32), starts), (n, d))
    X.sum_duplicates()
    return X
