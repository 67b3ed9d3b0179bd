"""Streams on awkward data."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import d2_tweedie_score

import gdfast
from gdfast import GDRegressor


def streamed(X, y, size, **settings):
    model = GDRegressor(random_state=0, **settings)
    for first in range(0, len(y), size):
        model.partial_fit(X[first : first + size], y[first : first + size])
    return model


def skewed_counts(seed, effect=0.7, level=2, n=20_000):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, 3))
    return np.c_[np.exp(Z[:, 0]), Z[:, 1:]], rng.poisson(np.exp(Z @ [effect, -0.7, 0.3] + level))


def shortfall(model, X, y):
    best = gdfast.fit(X, y, loss="poisson")
    scores = [d2_tweedie_score(y, fitted.predict(X), power=1) for fitted in (best, model)]
    return scores[0] - scores[1]


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("method", ["auto", "minibatch"])
@pytest.mark.parametrize(("effect", "level"), [(0.7, 2), (0.7, 15), (0.7, -1), (-0.7, 2)])
def test_poisson_with_a_skewed_column(store, method, effect, level):
    X, y = skewed_counts(4, effect, level)
    assert shortfall(streamed(store(X), y, 500, loss="poisson", method=method), X, y) < 0.1


def test_poisson_with_a_skewed_column_row_by_row():
    X, y = skewed_counts(4, n=3000)
    assert shortfall(streamed(X, y, 1, loss="poisson"), X, y) < 0.1


def test_poisson_with_a_skewed_column_among_many_empty_ones():
    X, y = skewed_counts(4)
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((len(y), 2**16))]).tocsr()
    narrow = streamed(X, y, 500, loss="poisson")
    assert streamed(wide, y, 500, loss="poisson").coef_[:3] == pytest.approx(narrow.coef_)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("method", ["stochastic", "minibatch"])
def test_poisson_with_a_skewed_column_in_fit(store, method):
    X, y = skewed_counts(4)
    run = {"method": method, "max_epochs": 30, "tol": None, "random_state": 0}
    assert shortfall(gdfast.fit(store(X), y, loss="poisson", **run), X, y) < 0.1
