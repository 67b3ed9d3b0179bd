"""The estimators stop early on a share of their rows, or on rows that a Pipeline transforms."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import problem
from scipy.sparse import coo_array
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gdfast
from gdfast import GDClassifier, GDRegressor
from gdfast._sklearn.holdout import split
from gdfast.losses import as_loss

X, y = problem("softmax", 200, 3)
weights = np.arange(200) % 4.0
NAMES = list("abc")


def held_out_losses(model):
    return model.result_.history.validation_loss


@pytest.mark.parametrize("make", [GDRegressor, GDClassifier])
def test_a_pipeline_transforms_the_held_out_rows(make):
    raw = 1e3 * X + 5e4
    scaled = StandardScaler().fit(raw[:150]).transform(raw)
    expected = make().fit(scaled[:150], y[:150], X_val=scaled[150:], y_val=y[150:])
    with sklearn.config_context(enable_metadata_routing=True):
        model = make().set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(raw[:150], y[:150], X_val=raw[150:], y_val=y[150:])
    assert_allclose(held_out_losses(model), held_out_losses(expected))


def test_own_rows_with_weights_take_the_shares_place():
    model = GDRegressor(validation=0.5)
    model.fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:], sample_weight_val=weights[150:])
    expected = gdfast.fit(X[:150], y[:150], validation=(X[150:], y[150:], weights[150:]))
    assert_array_equal(held_out_losses(model), expected.history.validation_loss)


def test_lazy_held_out_rows_for_each_class():
    model = GDClassifier(loss="squared_hinge", l2=0.1, class_weight={0: 3})
    expected = model.fit(X, y, X_val=X[:50], y_val=y[:50]).coef_
    model.fit(X, y, X_val=da.from_array(X[:50], 20), y_val=da.from_array(y[:50], 20))
    assert_allclose(model.coef_, expected)


@pytest.mark.parametrize("make", [GDRegressor, GDClassifier])
@pytest.mark.parametrize("form", ["list", "sparse", "pandas", "lazy", "arrow", "memmap"])
def test_the_same_share_of_every_kind_of_x(make, form, tmp_path):
    np.save(tmp_path / "X.npy", X)
    rows = {
        "list": X.tolist(),
        "sparse": coo_array(X),
        "pandas": pd.DataFrame(X, np.arange(200)[::-1], NAMES),
        "lazy": pl.LazyFrame(X, NAMES),
        "arrow": pa.table(list(X.T), NAMES),
        "memmap": np.load(tmp_path / "X.npy", "r"),
    }[form]
    model, expected, other = (
        make(validation=0.25, l2=0.1, random_state=seed).fit(data, y, weights)
        for data, seed in ((rows, 0), (X, 0), (X, 1))
    )
    assert_allclose(held_out_losses(model)[-1], held_out_losses(expected)[-1], rtol=1e-4)
    assert abs(held_out_losses(model)[-1] - held_out_losses(other)[-1]) > 1e-3
    has_names = form in ("pandas", "lazy", "arrow")
    assert model.result_.feature_names == (tuple(NAMES) if has_names else None)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_each_class_gives_its_share_and_keeps_a_row(share):
    codes = np.repeat([0, 1, 2], [160, 39, 1])
    numbers = np.arange(200.0)
    fitted, held = split((numbers[:, None], codes, numbers + 1), share, as_loss("softmax"), 0)
    assert_array_equal(np.sort(np.append(fitted[0], held[0])), numbers)
    for rows, labels, row_weights in fitted, held:
        assert_array_equal(labels[:, 0], codes[rows[:, 0].astype(int)])
        assert_array_equal(row_weights, rows[:, 0] + 1)
    counts = np.bincount(held[1][:, 0].astype(int), minlength=3)
    assert_allclose(counts, share * np.bincount(codes), atol=1)
    assert counts[2] == 0


@pytest.mark.parametrize(
    ("message", "validation", "data"),
    [
        ("X_val=A, y_val=b.*transform_input", (X, y), {}),
        ("validation must be in", 1, {}),
        ("holds out none", 0.001, {}),
        ("Dask.*X_val", 0.1, {"X": da.from_array(X)}),
        ("NaN.*row 199", 0.1, {"X": np.vstack([X[1:], [np.nan] * 3])}),
        ("both X_val and y_val", None, {"X_val": X}),
        ("validation has 2 columns", None, {"X_val": X[:, :2], "y_val": y}),
    ],
)
@pytest.mark.parametrize("make", [GDRegressor, GDClassifier])
def test_refusals(make, message, validation, data):
    with pytest.raises((TypeError, ValueError), match=message):
        make(validation=validation).fit(**{"X": X, "y": y, **data})


def test_a_stored_estimator_with_rows_in_its_parameter_still_predicts():
    model = GDRegressor().fit(X, y).set_params(validation=(X, y))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
