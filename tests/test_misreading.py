"""Input that could be taken for something else is read rightly, or refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gdfast
from gdfast import GDClassifier, GDRegressor

X = np.random.default_rng(0).integers(1, 9, (40, 2))
y = X @ [1.0, 2.0]
ENTRIES = {
    "fit": lambda X, y, w: gdfast.fit(X, y, sample_weight=w),
    "chunks": lambda X, y, w: gdfast.fit_chunks(lambda: [(X, y, w)]),
    "validation": lambda *rows: gdfast.fit(X, y, validation=rows),
    "Objective": lambda X, y, w: gdfast.Objective(X, y, sample_weight=w),
    "regressor": lambda X, y, w: GDRegressor().fit(X, y, w),
    "stream": lambda X, y, w: GDRegressor().partial_fit(X, y, w),
    "classifier": lambda X, y, w: GDClassifier(class_weight="balanced").fit(X, y > 12, w),
    "classifier's stream": lambda X, y, w: GDClassifier().partial_fit(X, y > 12, [False, True], w),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_the_same_labels_in_another_order(entry):
    frame, series = pd.DataFrame(X), pd.Series(y)
    for rows in (frame, series[::-1], None), (frame, y, series[::-1]), (X, series, series[::-1]):
        with pytest.raises(ValueError, match="same index labels in another order"):
            ENTRIES[entry](*rows)
    ENTRIES[entry](frame[::-1], series[::-1], series.set_axis(range(100, 140)))


@pytest.mark.parametrize(
    "form",
    [np.array, np.ndarray.tolist, pd.DataFrame, pl.DataFrame, scipy.sparse.csr_array, "arrow"],
)
def test_large_integers_are_refused_only_where_rounding_matters(form):
    if form == "arrow":
        form = lambda X: pa.table({"a": X[:, 0].astype(float), "b": X[:, 1]})  # noqa: E731
    with pytest.raises(ValueError, match=r"above 2\*\*53 in column 1"):
        gdfast.fit(form(X + np.array([0, 2**60])), y)
    nanoseconds = X * [1, 10**15] + [0, 17 * 10**17 + 1]
    result = gdfast.fit(form(nanoseconds), y)
    assert_allclose(result.predict(form(nanoseconds)), y)


@pytest.mark.parametrize(
    ("message", "targets"), [("y has integers", X[:, 0] - 2**61), ("too small", y * 1e-170)]
)
def test_targets_that_float64_cannot_fit(message, targets):
    with pytest.raises(ValueError, match=message):
        gdfast.fit(X, targets)


@pytest.mark.parametrize("item", [np.timedelta64("NaT"), np.datetime64(5, "ns"), np.complex64(1j)])
@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_objects_that_only_convert_to_numbers(form, item):
    objects = X.astype(object)
    objects[3, 1] = item
    with pytest.raises((TypeError, ValueError), match="column 1"):
        gdfast.fit(form(objects), y)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_repeated_booleans_count_once(form):
    parts = np.ones(4, bool), [0, 0, 1, 2], [0, 3, 4, 4]
    matrix = scipy.sparse.csc_array(parts) if form == "csc" else scipy.sparse.csr_array(parts)
    matrix = matrix.tocoo() if form == "coo" else matrix
    values = [
        gdfast.Objective(rows, [1, 2, 3]).value_and_grad(np.ones(4))[0]
        for rows in (matrix, matrix.toarray())
    ]
    assert_allclose(*values)


def test_an_objective_outlives_the_tidying_of_its_matrix():
    matrix = scipy.sparse.csr_array(X.astype(float))
    matrix.data[::5] = 0
    objective = gdfast.Objective(matrix, y)
    before = objective.value_and_grad(np.ones(3))[0]
    matrix.eliminate_zeros()
    assert objective.value_and_grad(np.ones(3))[0] == before
