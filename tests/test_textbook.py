"""Batch, stochastic and mini-batch descent, and `gradient_descent`."""

import warnings

import numpy as np
import pytest
import real_data
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINKED, LOSSES, cost_of, parameters, problem
from scipy.sparse import csr_array
from sklearn.linear_model import SGDRegressor

import gdfast
from gdfast import optimizers

methods = pytest.mark.parametrize("method", reference.METHODS[1:])


def fit_quietly(*data, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gdfast.ConvergenceWarning)
        return gdfast.fit(*data, random_state=0, **keywords)


def test_stochastic_descent_is_that_of_scikit_learn():
    X, y = problem()
    peer = SGDRegressor(alpha=0.1, learning_rate="constant", shuffle=False, max_iter=4, tol=None)
    peer.fit(X, y)
    textbook = {"scale": False, "shuffle": False, "tol": None, "max_epochs": 4}
    result = gdfast.fit(X, y, method="stochastic", learning_rate=peer.eta0, l2=0.1, **textbook)
    assert_allclose(parameters(result)[0], np.append(peer.coef_, peer.intercept_), atol=1e-12)


@methods
def test_raw_tables_with_nothing_tuned(method):
    gaps = [
        2 * (fit_quietly(X, y, method=method).loss - reference.least_squares(X, y)) / y.var()
        for _, X, _, y in real_data.tables(100, most_rows=2000)
    ]
    assert len(gaps) == 100
    assert np.mean(np.array(gaps) < 0.01) >= 0.95
    assert max(gaps) < 1


@pytest.mark.parametrize(
    ("method", "batch_size"), [("batch", 60), ("stochastic", 1), ("minibatch", 32)]
)
def test_scaling_is_descent_on_standardised_columns(method, batch_size):
    X, y = problem()
    X = X * [1e-6, 1, 1e9, 3, 0.1] + [0, 1e5, 0, -2, 1]
    result = gdfast.fit(
        X, y, method=method, learning_rate=0.02, shuffle=False, tol=None, max_epochs=3
    )
    Z, scale = reference.standardised(X)
    theta = reference.iterates(Z, y, 0.02, batch_size, 3)[-1, 0]
    assert_allclose(result.coef * scale, theta[:-1], atol=1e-9)
    assert_allclose(result.predict(X), Z @ theta[:-1] + theta[-1], atol=1e-9)


@methods
@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_every_loss_reaches_its_minimum(loss, store, method):
    X, y = problem(loss, 200, 6, density=0.5)
    cost = {"loss": loss, "l2": 0.01, "sample_weight": 1.0 + np.arange(200) % 3}
    result = fit_quietly(store(X * 10 ** np.arange(6.0)), y, method=method, **cost)
    lowest = gdfast.fit(X * 10 ** np.arange(6.0), y, **cost).loss
    scale = lowest
    if loss == "poisson":  # half the deviance
        scale -= np.average(y - y * np.log(y + 1e-300), weights=cost["sample_weight"])
    assert result.loss - lowest <= (1e-3 if loss in KINKED else 1e-4) * scale


@methods
@pytest.mark.parametrize("optimizer", [None, optimizers.Momentum(), optimizers.Adam()], ids=str)
@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_l1_gives_the_exact_zeros(store, optimizer, method):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 80)) * (rng.random((600, 80)) < 0.1)
    y = X[:, :4] @ [3, -3, 4, 5] + rng.normal(0, 0.1, 600)
    result = fit_quietly(store(X), y, l1=0.1, method=method, optimizer=optimizer, max_epochs=600)
    assert_array_equal(np.flatnonzero(result.coef), [0, 1, 2, 3])
    assert result.loss < 1.001 * reference.minimum(X, y, "squared", l1=0.1)


@methods
@pytest.mark.parametrize("name", ["Momentum", "AdaGrad", "RMSProp", "Adam"])
def test_optimizers_at_the_automatic_rate(name, method):
    X, y = problem(n=300)
    X, y = X * 10 ** np.arange(5.0), 1e4 * y
    result = fit_quietly(X, y, method=method, optimizer=getattr(optimizers, name)(), tol=1e-4)
    assert result.loss < 1.002 * reference.least_squares(X, y)


@methods
@pytest.mark.parametrize("trouble", ["outlying row", "large weight", "heavy tails", "unscaled"])
def test_the_automatic_rate_is_safe(trouble, method):
    X, y = problem(n=2000)
    weights = np.ones(2000)
    if trouble == "outlying row":
        X[7] *= 300
    elif trouble == "large weight":
        weights[7] = 1e4
    elif trouble == "heavy tails":
        X = np.random.default_rng(0).standard_cauchy(X.shape)
    else:
        X *= 30
    scale = trouble != "unscaled"
    result = fit_quietly(X, y, method=method, sample_weight=weights, scale=scale, max_epochs=3000)
    constant = reference.least_squares(X[:, :0], y, sample_weight=weights)
    assert result.history.loss.max() < 3 * constant
    assert result.loss - reference.least_squares(X, y, sample_weight=weights) < 0.02 * constant


def test_batch_descent_never_raises_the_cost():
    X, y = problem("poisson")
    assert (np.diff(gdfast.fit(X, y, loss="poisson", method="batch").history.loss) <= 0).all()


@pytest.mark.parametrize("method", ["stochastic", "minibatch"])
def test_a_large_run_is_the_same_on_any_thread_count(method):
    X, y = problem(n=80_000, d=20)
    run = {"method": method, "max_epochs": 4, "tol": None, "record": "epoch"}
    one, two = (gdfast.fit(X, y, random_state=5, n_jobs=n, **run) for n in (1, 2))
    assert_array_equal(one.history.params, two.history.params)
    costs = [reference.cost(X, y, theta[:-1], theta[-1])[0] for theta in two.history.params]
    assert_allclose(two.history.loss, costs, rtol=1e-12)
    from_generator = gdfast.fit(X, y, random_state=np.random.default_rng(5), **run)
    assert_array_equal(from_generator.coef, one.coef)
    assert (gdfast.fit(X, y, random_state=6, **run).coef != one.coef).any()


def test_each_epoch_visits_every_row_once_in_a_fresh_order():
    run = {"learning_rate": 0.5, "scale": False, "fit_intercept": False, "tol": None}
    result = gdfast.fit(
        np.eye(30), np.ones(30), method="stochastic", max_epochs=2, record="step", **run
    )
    moves = np.diff(np.vstack([result.history.start, result.history.params]), axis=0)
    first, second = moves.argmax(axis=1).reshape(2, 30)
    assert sorted(first) == sorted(second) == list(range(30))
    assert (first != second).any()


@pytest.mark.parametrize("n", [100, 50_000])
@pytest.mark.parametrize("as_columns", [False, True])
def test_gradient_descent_is_the_formula(n, as_columns):
    x, y = problem(n=n, d=3)
    x[:, 0], theta = 1, np.array([1.0, -2, 3])
    if as_columns:
        y, theta = y[:, None], theta[:, None]
    expected, given = theta, theta.copy()
    for _ in range(40):
        expected = expected - 0.1 / n * x.T @ (x @ expected - y)
    found = gdfast.gradient_descent(x, y, theta, 0.1, 40)
    assert found.shape == theta.shape
    assert_allclose(found, expected, atol=1e-12)
    assert_array_equal(theta, given)
    assert gdfast.gradient_descent(x, y, theta, 0.1, 0) is not theta


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_many_steps_on_many_rows_are_the_formula_too(dtype):
    """They are taken on a triangle of d + 1 rows, which twin and empty columns must not upset."""
    x, y = problem(n=3000, d=5)
    x[:, 0], x[:, 1], x[:, 2] = 1, 0, x[:, 3]
    x, theta = x.astype(dtype), np.arange(5.0)
    expected, exact = theta, x.astype(float)
    for _ in range(500):
        expected = expected - 0.002 / 3000 * exact.T @ (exact @ expected - y)
    assert_allclose(gdfast.gradient_descent(x, y, theta, 0.002, 500), expected, atol=1e-12)
    with pytest.raises(gdfast.DivergenceError) as caught:
        gdfast.gradient_descent(x, y, theta, 5.0, 5000)
    assert np.isfinite(gdfast.gradient_descent(x, y, theta, caught.value.safe_rate, 5000)).all()


def test_gradient_descent_diverges_aloud_and_names_a_rate_that_works():
    x, y = problem()
    with pytest.raises(gdfast.DivergenceError) as caught:
        gdfast.gradient_descent(x, y, np.zeros(5), 5.0, 30)
    theta = gdfast.gradient_descent(x, y, np.zeros(5), caught.value.safe_rate, 500)
    assert_allclose(theta, np.linalg.lstsq(x, y, rcond=None)[0], atol=1e-8)
    with pytest.raises(ValueError, match="theta has shape"):
        gdfast.gradient_descent(x, y, np.zeros(4), 0.1, 1)


@methods
def test_result_loss_is_the_cost_of_the_returned_parameters(method):
    X, y = problem()
    result = fit_quietly(X + 1000, y, method=method, l2=0.1, max_epochs=7)
    assert_allclose(result.loss, cost_of(result, X + 1000, y, l2=0.1), rtol=1e-9)


@pytest.mark.parametrize("method", ["batch", "stochastic", "minibatch"])
@pytest.mark.parametrize("loss", ["hinge", gdfast.losses.Quantile(0.3)], ids=str)
def test_l1_zeros_are_exact_at_a_kink(method, loss):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(500, 20))
    y = X[:, :3] @ [1, -2, 1] + rng.normal(size=500)
    y = y > 0 if loss == "hinge" else y
    is_zero = abs(gdfast.fit(X, y, loss=loss, l1=0.01, tol=1e-10).coef) < 1e-8
    result = gdfast.fit(X, y, loss=loss, l1=0.01, method=method, random_state=0)
    assert is_zero.any()
    assert not result.coef[is_zero].any()
