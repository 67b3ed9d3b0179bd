"""Streams on awkward data."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import d2_tweedie_score

import gdfast
from gdfast import GDRegressor
from gdfast.losses import Huber, Quantile
from gdfast.optimizers import Adam

robust = pytest.mark.parametrize("loss", [Huber(1.0), Quantile(0.5)], ids=str)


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


def linear_rows(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, X @ [1, 2, 3] + 100 + rng.normal(size=n)


@robust
@pytest.mark.parametrize("run", [{}, {"method": "stochastic", "optimizer": Adam()}], ids=str)
@pytest.mark.parametrize(("size", "n"), [(1, 1500), (3, 3000), (50, 5000)])
@pytest.mark.parametrize("wild", [[0], [1], [0, 1], [500], slice(0, None, 10)], ids=str)
def test_wild_targets_set_neither_start_nor_rate(loss, run, size, n, wild):
    X, y = linear_rows(n)
    y[wild] += 1e12
    model = streamed(X, y, size, loss=loss, **run)
    assert model.coef_ == pytest.approx([1, 2, 3], abs=0.25)
    assert model.intercept_ == pytest.approx(100, abs=0.5)


@robust
def test_a_wild_first_row_does_not_undo_a_fit(loss):
    X, y = linear_rows(1000)
    model = GDRegressor(loss=loss, random_state=0).fit(X, y)
    y[0] = 1e12
    for row in range(100):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert model.coef_ == pytest.approx([1, 2, 3], abs=0.2)


@robust
@pytest.mark.parametrize("size", [1, 20])
def test_the_loss_of_a_stream_counts_its_wild_targets(loss, size):
    X, y = linear_rows(20)
    y[-1] = 1e12
    slope = loss.row_loss().high
    assert streamed(X, y, size, loss=loss).result_.loss == pytest.approx(slope * 1e12 / size)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_high_quantile_of_targets_that_are_mostly_zero(size, unit):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (4000, 1))
    y = unit * X[:, 0] * (rng.random(4000) < 0.3)
    model = streamed(X, y, size, loss=Quantile(0.9))
    assert model.coef_ / unit == pytest.approx([1], abs=0.15)


def test_pickling_keeps_a_robust_stream_as_it_was():
    X, y = linear_rows(80)
    y[:2] += 1e12
    model = GDRegressor(loss=Quantile(), random_state=0)
    for row in range(80):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[row : row + 1], y[row : row + 1])))
    assert (model.coef_ == streamed(X, y, 1, loss=Quantile()).coef_).all()


def test_a_robust_stream_stored_without_its_spread_goes_on():
    X, y = linear_rows(2000)
    state = streamed(X[:100], y[:100], 50, loss=Quantile()).__getstate__()
    del state["_streams"][0]["spread"], state["_streams"][0]["votes"]
    model = GDRegressor()
    model.__setstate__(state)
    assert model.partial_fit(X, y).coef_ == pytest.approx([1, 2, 3], abs=0.15)


def test_a_plateau_ignores_the_constant_of_large_counts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = rng.poisson(1e6 * np.exp(X @ [0.01, 0.02]))
    start = (np.zeros(2), np.log(1e6))
    rate = gdfast.schedules.ReduceOnPlateau(1e-10)
    model = GDRegressor(loss="poisson", method="stochastic", learning_rate=rate, init=start)
    for _ in range(400):
        model.partial_fit(X, y)
    assert model.coef_ == pytest.approx([0.01, 0.02], rel=0.05)
