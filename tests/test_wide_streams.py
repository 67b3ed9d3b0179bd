"""Sparse chunks that use few of their columns must give what the same dense chunks do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import gdfast
from gdfast import GDClassifier, GDRegressor
from gdfast.schedules import InverseScaling

COLUMNS, ROWS, CHUNKS = 2**14 + 3, 40, 8


def chunks(classes=0):
    """Rare columns on many scales, a common one far from zero, and one that stops being common."""
    rng = np.random.default_rng(0)
    used, scales = rng.choice(COLUMNS - 1, 400, replace=False), 10 ** rng.uniform(-2, 2, 400)
    coef = rng.standard_normal(400) / scales
    for number in range(CHUNKS):
        values = rng.uniform(0.5, 1.5, (ROWS, 400)) * (rng.random((ROWS, 400)) < 0.02) * scales
        values[:, 0] = rng.normal(5, 1, ROWS) * scales[0]
        values[:, 1] = rng.normal(0, 1, ROWS) * scales[1] * (number < 2)
        X, y = np.zeros((ROWS, COLUMNS)), (values - values.mean(0)) @ coef
        X[:, used] = values
        yield X, np.digitize(y, [-1, 1][: classes - 1]) if classes else y


def learnt(model, store, classes=0):
    keywords = {"classes": np.arange(classes)} if classes else {}
    for number, (X, y) in enumerate(chunks(classes)):
        model.partial_fit(store(number, X), y, **keywords)
    return model


def sparse(number, X):
    return csr_array(X)


def assert_same(model, expected):
    assert_allclose(model.coef_, expected.coef_, rtol=1e-7, atol=1e-12)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-7, atol=1e-12)
    assert_allclose(model.result_.loss, expected.result_.loss, rtol=1e-7)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"l2": 0.05},
        {"l1": 0.01, "l2": 0.01},
        {"l2": 0.05, "fit_intercept": False},
        {"method": "stochastic", "l2": 0.05, "average": True},
        {"method": "stochastic", "l2": 0.05, "scale": False},
        {"method": "stochastic", "l2": 0.05, "learning_rate": InverseScaling(0.02)},
    ],
    ids=str,
)
def test_a_regressor(settings):
    expected = learnt(GDRegressor(random_state=0, **settings), lambda number, X: X)
    model = learnt(GDRegressor(random_state=0, **settings), sparse)
    assert model._streams[0].counted is not None, "the narrow path was not taken"
    assert_same(model, expected)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("logistic", 3), ("hinge", 3)])
def test_a_classifier(loss, classes):
    expected = learnt(GDClassifier(loss=loss, random_state=0), lambda number, X: X, classes)
    assert_same(learnt(GDClassifier(loss=loss, random_state=0), sparse, classes), expected)


def test_storage_may_change_between_chunks():
    def mixed(number, X):
        X = csr_array(X) if number % 4 < 3 else X
        if number == 2:
            X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
        return X

    expected = learnt(GDRegressor(l2=0.05, random_state=0), sparse)
    assert_same(learnt(GDRegressor(l2=0.05, random_state=0), mixed), expected)


def test_an_empty_chunk_only_decays():
    model = learnt(GDRegressor(l2=0.05, random_state=0), sparse)
    expected = pickle.loads(pickle.dumps(model)).partial_fit(np.zeros((3, COLUMNS)), np.ones(3))
    assert_same(model.partial_fit(csr_array((3, COLUMNS)), np.ones(3)), expected)


def test_pickling_changes_no_bit_and_earlier_answers_stay():
    plain, pickled, answers = GDRegressor(random_state=0), GDRegressor(random_state=0), []
    for X, y in chunks():
        answers.append((plain.partial_fit(csr_array(X), y).coef_, plain.coef_.copy()))
        pickled = pickle.loads(pickle.dumps(pickled.partial_fit(csr_array(X), y)))
    assert_array_equal(plain.coef_, pickled.coef_)
    for kept, copied in answers:
        assert_array_equal(kept, copied)


def test_a_refused_chunk_changes_nothing_and_names_the_callers_column():
    model = learnt(GDRegressor(method="stochastic", learning_rate=0.01, shuffle=False), sparse)
    (X, y), coef = next(chunks()), model.coef_
    twin = pickle.loads(pickle.dumps(model))
    spoilt = X.copy()
    spoilt[3, COLUMNS - 1] = np.nan
    with pytest.raises(ValueError, match=f"row 3, column {COLUMNS - 1}"):
        model.partial_fit(csr_array(spoilt), y)
    with pytest.raises(gdfast.DivergenceError):
        model.set_params(learning_rate=50.0).partial_fit(csr_array(X), y)
    assert model.coef_ is coef
    model.set_params(learning_rate=0.01).partial_fit(csr_array(X), y)
    assert_same(model, twin.partial_fit(csr_array(X), y))
