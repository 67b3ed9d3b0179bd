"""A frame of any library gives the answer of its array, at every entry point."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import gdfast
from gdfast._data.blocks import as_block

rng = np.random.default_rng(0)
COLUMNS = {
    "price": rng.integers(0, 999, 40) / 4,
    "column_names": rng.integers(0, 9, 40),
    "tocsr": rng.random(40) < 0.5,
}
X = np.column_stack(list(COLUMNS.values()))
y = X @ [1, 2, 3] + rng.normal(size=40)
DECIMALS = COLUMNS | {"price": [Decimal(f"{price:.2f}") for price in COLUMNS["price"]]}
TABLE = pd.DataFrame(COLUMNS)
FORMS = {
    "pandas": TABLE,
    "nullable": TABLE.convert_dtypes(),
    "pandas on arrow": pa.table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": pd.DataFrame(DECIMALS),
    "sparse": TABLE.astype(pd.SparseDtype(float, 0)),
    "partly sparse": TABLE.astype({"tocsr": pd.SparseDtype(bool), "price": "Float64"}),
    "sparse around 3": TABLE.astype({"column_names": pd.SparseDtype(int, 3)}),
    "polars": pl.DataFrame(COLUMNS),
    "polars decimals": pl.DataFrame(DECIMALS),
    "lazy": pl.LazyFrame(COLUMNS),
    "arrow": pa.table(DECIMALS),
    "batch": pa.record_batch(DECIMALS),
    "xarray": xr.DataArray(X),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_the_answer_of_the_array(form):
    frame = FORMS[form]
    expected = gdfast.fit(X, y).predict(X)
    result = gdfast.fit(frame, y)
    assert result.feature_names == (None if form == "xarray" else tuple(COLUMNS))
    for model in (
        result,
        gdfast.fit_chunks(lambda: [(frame, y)]),
        gdfast.GDRegressor().fit(frame, y),
    ):
        assert_allclose(model.predict(frame), expected)
    assert gdfast.GDRegressor().partial_fit(frame, y).partial_fit(frame, y).n_features_in_ == 3
    values = [gdfast.Objective(rows, y).value_and_grad(np.ones(4))[0] for rows in (frame, X)]
    assert_allclose(*values)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.Series, pa.array, xr.DataArray, pd.array])
def test_targets_and_weights_of_any_library(form):
    result = gdfast.fit(X, form(y), sample_weight=form(y * y))
    assert_allclose(result.coef, gdfast.fit(X, y, sample_weight=y * y).coef)


def test_a_float_frame_is_not_copied():
    frame = pd.DataFrame(X)
    assert np.shares_memory(as_block(frame, y, None, 1).X, frame.to_numpy())


def test_sparse_columns_stay_sparse_beside_a_dense_one():
    frame = pd.get_dummies(rng.integers(0, 400, 20_000), sparse=True)
    frame[400] = rng.normal(size=20_000)
    gdfast.fit(FORMS["partly sparse"], y)  # so that the imports are not counted
    tracemalloc.start()
    gdfast.fit(frame, frame[400], l2=1e-4).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * frame.size / 4


@pytest.mark.parametrize(
    ("message", "frame"),
    [
        ("NaN.*row 1.*'a'", pd.DataFrame({"a": pd.arrays.SparseArray([1, np.nan] * 20)})),
        ("NaN.*row 1.*'a'", pd.DataFrame({"a": [True, None] * 20}, dtype="boolean")),
        ("NaN.*row 1.*'a'", pd.DataFrame({"a": [1, pd.NA] * 20})),
        ("NaN.*row 1.*'a'", pa.table({"a": [True, None] * 20})),
        ("column 'a'", pa.table({"a": pa.array([1, 2] * 20).dictionary_encode()})),
        ("column 'a'", pd.DataFrame({"a": pd.to_timedelta(range(40))})),
        ("column 'a'", pd.DataFrame({"a": y + 1j})),
        ("column 'a'", pd.DataFrame({"a": [1, "2"] * 20})),
        ("column 'a'", pl.LazyFrame({"a": ["1", "2"] * 20})),
    ],
)
def test_columns_that_are_not_numbers(message, frame):
    with pytest.raises((TypeError, ValueError), match=message):
        gdfast.fit(frame, y)


def test_targets_from_a_query_of_their_own_are_refused():
    for fit in gdfast.fit, gdfast.GDClassifier().fit:
        with pytest.raises(TypeError, match="collect the whole table"):
            fit(FORMS["lazy"], FORMS["lazy"].select("tocsr"))
