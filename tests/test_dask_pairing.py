"""Dask's rows keep their own targets and weights, in whatever order a computation yields them."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cluster import two_workers
from numpy.testing import assert_allclose, assert_array_equal
from reference import problem

import gdfast
from gdfast import GDClassifier, GDRegressor

X, y = problem("softmax", 120, 2)
weights = 1.0 + np.arange(120) % 3
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": weights, "key": range(120)})
TABLE["label"] = np.array(["ant", "bee", "cat"])[y.astype(int)]
EXPECTED = gdfast.fit(X, y, sample_weight=weights)


def reordered(part):
    order = np.random.default_rng().permutation(len(part))
    return part.iloc[order].reset_index(drop=True) if hasattr(part, "iloc") else part[order]


def merged():
    left, right = TABLE[["key", "a", "y"]], TABLE.drop(columns=["a", "y"])
    return dd.from_pandas(left, 3).merge(dd.from_pandas(right, 3), on="key")


def columns(table):
    return table[["a", "b"]], table["y"], table["w"]


def unordered(kind):
    if kind == "merge":
        return columns(merged())
    if kind == "frame":
        return columns(dd.from_pandas(TABLE, 3).map_partitions(reordered))
    table = da.from_array(np.c_[X, y, weights], (40, 4)).map_blocks(reordered, dtype=float)
    if kind == "recut":
        return table[:, :2], table[:, 2].rechunk(25), table[:, 3].rechunk(70)
    return table[:, :2], table[:, 2], table[:, 3]


kinds = pytest.mark.parametrize("kind", ["array", "recut", "frame", "merge"])


@kinds
def test_every_entry_point_keeps_the_pairs(kind):
    lazy_X, lazy_y, lazy_weights = rows = unordered(kind)
    result = gdfast.fit(lazy_X, lazy_y, sample_weight=lazy_weights, validation=rows)
    assert result.feature_names == (("a", "b") if kind in ("frame", "merge") else None)
    assert_allclose(result.coef, EXPECTED.coef)
    assert_allclose(result.history.validation_loss[-1], EXPECTED.loss)
    model = GDRegressor().fit(*rows)
    assert_allclose(model.score(*rows), GDRegressor().fit(X, y, weights).score(X, y, weights))
    objective = gdfast.Objective(lazy_X, lazy_y, sample_weight=lazy_weights)
    assert_allclose(objective.value_and_grad([*result.coef, result.intercept])[0], EXPECTED.loss)
    step = {"method": "batch", "learning_rate": 0.1}
    streams = [GDRegressor(**step).partial_fit(*data) for data in (rows, (X, y, weights))]
    assert_allclose(streams[0].coef_, streams[1].coef_)


@pytest.mark.parametrize(
    ("kind", "loss"), [("array", "squared_hinge"), ("recut", "logistic"), ("frame", "logistic")]
)
def test_the_classifier_keeps_the_pairs(kind, loss):
    settings = {"loss": loss, "l2": 0.1, "class_weight": "balanced"}
    model = GDClassifier(**settings).fit(*unordered(kind))
    expected = GDClassifier(**settings).fit(X, y, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_allclose(model.score(*unordered(kind)), expected.score(X, y, weights))


def test_text_labels_after_a_merge_on_a_cluster():
    expected = GDClassifier(l2=0.1).fit(TABLE[["a", "b"]], TABLE["label"])
    with two_workers():
        table = merged()
        model = GDClassifier(l2=0.1).fit(table[["a", "b"]], table["label"])
        with pytest.raises(ValueError, match="cannot be paired"):
            gdfast.fit(table[["a", "b"]].to_dask_array(), table["y"].to_dask_array())
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


def test_predictions_are_lazy():
    model = GDClassifier().fit(TABLE[["a", "b"]], TABLE["label"])
    frame = dd.from_pandas(TABLE[["a", "b"]], 3)
    for method in model.predict, model.predict_proba, model.result_.predict:
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
            lazy = method(frame)
        assert_array_equal(lazy.compute(), method(TABLE[["a", "b"]]))
        with pytest.raises(ValueError, match="same order"):
            method(frame[["b", "a"]])
    with pytest.raises(ValueError, match="X must be 2-D"):
        EXPECTED.predict(frame["a"])


def test_rows_in_a_fixed_order_pair_with_any_form():
    frame = dd.from_pandas(TABLE, 3)
    filtered = dd.from_pandas(pd.concat([TABLE.assign(w=0), TABLE], ignore_index=True), 5)
    for lazy_X, lazy_y, lazy_weights in [
        (frame[["a", "b"]], y.tolist(), TABLE["w"]),
        (frame[["a", "b"]], dd.from_pandas(TABLE["y"], 7), da.from_array(weights, 50)),
        dask.persist(*columns(frame)),
        columns(filtered[filtered["w"] > 0]),
        (X, frame["y"], frame["w"]),
        (xr.DataArray(X).chunk(50), xr.DataArray(y).chunk(50), xr.DataArray(weights)),
    ]:
        assert_allclose(gdfast.fit(lazy_X, lazy_y, sample_weight=lazy_weights).coef, EXPECTED.coef)


def test_what_cannot_be_paired_is_refused():
    lazy_X, lazy_y, _ = columns(merged())
    frame = dd.from_pandas(TABLE, 3)
    for pair in [
        (lazy_X.to_dask_array(), lazy_y.to_dask_array()),
        (lazy_X.persist(), lazy_y.persist()),
        (lazy_X, y),
        (X, lazy_y),
        (frame[["a", "b"]], TABLE["y"][::-1]),
        (frame[["a", "b"]], frame["y"].map_partitions(lambda part: part[::-1])),
    ]:
        with pytest.raises(ValueError, match=r"cannot be paired.*one Dask frame"):
            gdfast.fit(*pair)
