"""The default method lands on the minimum."""

import warnings

import numpy as np
import pytest
import real_data
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINKED, SMOOTH, cost_of, parameters, problem
from scipy.sparse import csr_array
from sklearn import datasets, linear_model
from sklearn.svm import SVC

import gdfast
from gdfast.losses import Huber, Quantile


def assert_lands(X, y, lowest, rtol=1e-8, **cost):
    result = gdfast.fit(X, y, **cost)
    reached = cost_of(result, X, y, **cost)
    assert result.converged
    assert reached - lowest <= rtol * abs(lowest) + 1e-22 * np.mean(np.square(y, dtype=float))
    assert_allclose(
        result.loss, reached, rtol=1e-6, atol=1e-22 * np.mean(np.square(y, dtype=float))
    )
    return result


def test_raw_tables():
    seen = 0
    for name, _, X, y in real_data.tables(220):
        print(name)
        assert_lands(X, y, reference.least_squares(X, y))
        labels = y > np.median(y) if y.max() > np.median(y) else y == y.max()
        assert_lands(X, labels, reference.logistic(X, labels, 1e-4), loss="logistic", l2=1e-4)
        seen += 1
    assert seen == 220


@pytest.mark.parametrize("load", [real_data.flights, lambda: real_data.diamonds(2)])
def test_large_raw_tables(load):
    X, y = load()
    lowest = reference.least_squares(X, y)
    assert assert_lands(X, y, lowest).n_epochs < 15
    assert_lands(csr_array(X), y, lowest)
    labels = y > np.quantile(y, 0.75)
    assert_lands(X, labels, reference.logistic(X, labels, 1e-6), loss="logistic", l2=1e-6)


@pytest.mark.parametrize("name", ["heart_scale", "a9a", "w8a"])
def test_libsvm_sets(name):
    X, y = real_data.libsvm(name)
    assert_lands(X, y, reference.least_squares(X, y))
    assert_lands(X, y, reference.logistic(X, y, 1e-5), loss="logistic", l2=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_news20_word_counts(loss):
    X, y = real_data.libsvm("news20.bz2")
    y, l2 = (y > 10).astype(float), 1e-2
    peer = linear_model.LogisticRegression(C=1 / (l2 * len(y)), solver="newton-cg", tol=1e-10)
    if loss == "squared":
        peer = linear_model.Ridge(l2 * len(y), solver="lsqr", tol=1e-12)
    peer.fit(X, y)
    lowest = reference.cost(X, y, peer.coef_, peer.intercept_, loss, l2)[0]
    assert_lands(X, y, lowest, loss=loss, l2=l2)


NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{i}" for i in range(1, 5))]


@pytest.mark.parametrize(
    ("name", "digits"), {**dict.fromkeys(NIST, 7), "Wampler5": 5, "Filip": 5}.items()
)
def test_certified_coefficients(name, digits):
    X, y, certified, has_intercept = real_data.nist(name)
    result = gdfast.fit(X, y, tol=0, fit_intercept=has_intercept)
    found = np.append([result.intercept] * has_intercept, result.coef)
    assert_allclose(found, certified, rtol=10.0**-digits)


def raw_problem(loss):
    if loss == "softmax":
        return datasets.load_wine(return_X_y=True)
    if loss in ("logistic", "hinge", "squared_hinge"):
        return datasets.load_breast_cancer(return_X_y=True)
    return datasets.load_diabetes(return_X_y=True, scaled=False)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(("l2", "l1"), [(1e-3, 0), (0, 1e-2), (1e-2, 1e-2)])
@pytest.mark.parametrize("loss", SMOOTH, ids=str)
def test_smooth_losses_with_weights_on_raw_data(loss, l2, l1, store):
    X, y = raw_problem(loss)
    cost = {"loss": loss, "l2": l2, "l1": l1, "sample_weight": np.arange(len(y)) % 4.0}
    assert_lands(store(X), y, reference.minimum(X, y, **cost), **cost)


@pytest.mark.parametrize("l1", [1e-4, 1e-2])
@pytest.mark.parametrize("loss", [*KINKED, Quantile(0.95)], ids=str)
def test_kinked_losses_against_linear_programming(loss, l1):
    X, y = raw_problem(loss)
    assert_lands(X, y, reference.linear_programme(X, y, loss, l1), rtol=2e-5, loss=loss, l1=l1)


def test_hinge_against_a_support_vector_machine():
    X, y = problem("hinge", 400, 8)
    peer = SVC(kernel="linear", C=1 / (0.01 * 400), tol=1e-9).fit(X, y)
    lowest = reference.cost(X, y, peer.coef_, peer.intercept_, "hinge", 0.01)[0]
    assert_lands(X, y, lowest, rtol=2e-5, loss="hinge", l2=0.01)


@pytest.mark.parametrize("loss", [*SMOOTH, Quantile(0.8)], ids=str)
def test_sampled_curvature_for_every_loss(loss):
    X, y = problem(loss, 150_000, 6)
    X *= np.geomspace(0.01, 100, 6)
    exact = gdfast.fit(X, y, loss=loss, l2=1e-6, tol=0 if loss in SMOOTH else 1e-7)
    gradient = np.column_stack(reference.cost(X, y, exact.coef, exact.intercept, loss, 1e-6)[1:])
    assert abs(gradient / np.append(X.std(axis=0), 1)).max() < (1e-9 if loss in SMOOTH else 1e-4)
    assert_lands(X, y, exact.loss, rtol=1e-8 if loss in SMOOTH else 1e-5, loss=loss, l2=1e-6)


@pytest.mark.parametrize(("l1", "l2"), [(0.5, 0), (5.0, 0), (50.0, 0), (5.0, 2.0)])
def test_the_zeros_of_the_elastic_net(l1, l2):
    X, y = raw_problem("squared")
    peer = linear_model.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-14, max_iter=10**6)
    peer.fit(X, y)
    result = gdfast.fit(X, y, l1=l1, l2=l2)
    assert_array_equal(result.coef == 0, peer.coef_ == 0)
    assert_allclose(result.coef, peer.coef_, rtol=1e-7)


@pytest.mark.parametrize(("n", "d", "density"), [(60, 400, 1), (400, 5000, 0.01), (60_000, 40, 1)])
def test_lasso_on_wide_sparse_and_tall_data(n, d, density):
    X, y = problem(n=n, d=d, density=density)
    X, l1 = csr_array(X) if density < 1 else X, 0.15 * abs(X.T @ (y - y.mean())).max() / n
    peer = linear_model.Lasso(l1, tol=1e-13, max_iter=10**5).fit(X, y)
    result = assert_lands(X, y, reference.cost(X, y, peer.coef_, peer.intercept_, l1=l1)[0], l1=l1)
    assert_array_equal(result.coef == 0, peer.coef_ == 0)


def test_poisson_and_softmax_against_scikit_learn():
    X, y = raw_problem("poisson")
    peer = linear_model.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(gdfast.fit(X, y, loss="poisson", l2=0.1).coef, peer.coef_, rtol=1e-7)
    X, y = datasets.load_digits(return_X_y=True)
    peer = linear_model.LogisticRegression(C=0.1, solver="newton-cholesky", tol=1e-10).fit(X, y)
    cost = {"loss": "softmax", "l2": 10 / len(y)}
    assert_lands(X, y, reference.cost(X, y, peer.coef_, peer.intercept_, **cost)[0], **cost)


@pytest.mark.parametrize("l1", [0, 3.0])
def test_several_outputs_are_the_separate_fits(l1):
    X, y = raw_problem("squared")
    Y = np.column_stack([y, np.sqrt(y), -3 * y + X[:, 0]])
    together = gdfast.fit(X, Y, l1=l1)
    apart = np.vstack([parameters(gdfast.fit(X, column, l1=l1)) for column in Y.T])
    assert_allclose(parameters(together), apart, rtol=1e-8)
    assert together.predict(X).shape == Y.shape


@pytest.mark.parametrize("l2", [0, 1e-6, 1.0])
@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_far_more_columns_than_rows(l2, store):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((40, 3000)) + 3 * rng.standard_normal((40, 1))) * rng.lognormal(
        0, 2, 3000
    )
    y, centred = rng.standard_normal(40), X - X.mean(axis=0)
    dual = np.linalg.lstsq(centred @ centred.T + 40 * l2 * np.eye(40), y - y.mean(), rcond=None)[0]
    coef = centred.T @ dual
    lowest = reference.cost(X, y, coef, y.mean() - X.mean(axis=0) @ coef, l2=l2)[0]
    assert_lands(store(X), y, lowest, l2=l2)


def test_a_million_sparse_columns():
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(3000), 20), rng.integers(0, 10**6, 60_000)
    X = scipy.sparse.coo_array((rng.random(60_000), places), (3000, 10**6))
    y = rng.random(3000) < 0.4
    result = gdfast.fit(X, y, loss="logistic", l2=1e-3)
    value, slope, level = reference.cost(
        X.tocsr(), y, result.coef, result.intercept, "logistic", 1e-3
    )
    assert result.converged
    assert ((slope**2).sum() + level**2) / 2e-3 < 1e-8 * value


def hidden_structure(kind, X, y):
    """Changes a few rows, in ways that a sample of the others cannot show."""
    row = len(y) // 3
    if kind == "category seen once":
        X[:, 0] = np.arange(len(y)) == row
    elif kind == "twins that differ once":
        X[:, 0] = X[:, 1]
        X[row, 0] += 1e-4
    elif kind == "constant but once":
        X[:, 0] = 7.0
        X[row, 0] = 7.001
    elif kind == "outlying row":
        X[row] *= 1e6
    elif kind == "heavy tails":
        X[:] = np.random.default_rng(0).standard_cauchy(X.shape) ** 3
    y[row] = 300


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize(
    "kind",
    [
        "category seen once",
        "twins that differ once",
        "constant but once",
        "outlying row",
        "heavy tails",
    ],
)
def test_convergence_survives_what_the_sample_misses(kind, store):
    X, y = problem(n=200_000, d=12)
    hidden_structure(kind, X, y)
    assert_lands(store(X), y, reference.least_squares(X, y))
    labels = y > 1
    assert_lands(store(X), labels, reference.logistic(X, labels, 1e-9), loss="logistic", l2=1e-9)


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_hundreds_of_categories_seen_once(store):
    X, y = problem("poisson", 40_000, 4)
    rare = np.random.default_rng(0).choice(len(y), 400, replace=False)
    category = np.zeros(len(y), int)
    category[rare], y[rare] = np.arange(1, 401), 1 + np.arange(400) % 30
    X = np.column_stack([X, np.eye(401)[category]])
    for loss in ("squared", "poisson"):
        fitted = gdfast.fit(store(X), y, loss=loss, tol=1e-12).predict(X[rare])
        assert_allclose(fitted, y[rare], rtol=1e-3)


def test_a_few_rows_with_all_the_weight():
    X, y = problem(n=200_000, d=12)
    weights = np.where(np.arange(len(y)) % 9973 == 5, 1e9, 0.0)
    for floor in (0, 1):
        lowest = reference.least_squares(X, y, sample_weight=weights + floor)
        assert_lands(X, y, lowest, sample_weight=weights + floor)


def test_an_outlier_does_not_pass_for_curvature():
    X, y = problem("logistic", 200, 1)
    lowest = reference.logistic(X, y, 0.0) * 200 / 201
    side = np.sign(np.corrcoef(X[:, 0], y)[0, 1])
    assert_lands(np.vstack([X, [1e11 * side]]), np.append(y, 1), lowest, loss="logistic", tol=1e-8)


def test_huber_with_a_tiny_delta_is_least_absolute_deviation():
    X, y = raw_problem("squared")
    lowest = 2e-6 * reference.linear_programme(X, y, Quantile(0.5))
    assert_lands(X, y, lowest, loss=Huber(1e-6))


def test_the_same_bits_on_every_call_and_thread_count():
    X, y = problem("logistic", 150_000, 20)
    fits = [gdfast.fit(X, y, loss="logistic", n_jobs=n) for n in (1, 2, 2)]
    assert len({parameters(result).tobytes() for result in fits}) == 1


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("method", reference.METHODS)
def test_converged_means_within_tol(method, tol):
    X, y = raw_problem("squared")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = gdfast.fit(X, y, method=method, tol=tol, max_epochs=2000, random_state=0)
    assert result.converged == (not caught)
    assert result.converged or tol < 1e-4
    assert not result.converged or cost_of(result, X, y) <= (1 + tol) * reference.least_squares(
        X, y
    )
