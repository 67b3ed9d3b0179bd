"""Problems on which a descent slows down far from the minimum, or a constant hides the rest."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.metrics import log_loss
from sklearn.svm import SVC

import gdfast
from gdfast.losses import Huber, Quantile

FILL_VALUE = 9.97e36  # netCDF's


@pytest.fixture
def rng():
    return np.random.default_rng(12)


def opening_and_closing(rng, n):
    """Two timestamps, and the same span in columns that are well apart."""
    opened = 1.7e9 + rng.uniform(0, 5e7, n)
    closed = opened + rng.gamma(2, 0.3, n)
    return np.c_[opened, closed], np.c_[(opened - 1.7e9) / 5e7, closed - opened]


def classes_of(rng, scores):
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def test_twins_beside_more_levels_than_a_matrix_holds(rng):
    levels, repeats = 2200, 6
    level = np.repeat(np.arange(levels), repeats)
    twins, apart = opening_and_closing(rng, len(level))
    y = rng.normal(size=levels)[level] + 3 * apart[:, 1] + rng.normal(size=len(level))
    grouped = np.c_[apart, y].reshape(levels, repeats, 3)
    within = (grouped - grouped.mean(axis=1, keepdims=True)).reshape(-1, 3)
    least = np.linalg.lstsq(within[:, :2], within[:, 2])[1][0] / (2 * len(y))

    result = gdfast.fit(sparse.hstack([sparse.eye_array(levels).tocsr()[level], twins]), y)
    assert result.converged
    assert result.loss == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("l1", [0, 1e-9])
def test_twins_under_softmax(rng, l1):
    twins, apart = opening_and_closing(rng, 900)
    y = classes_of(rng, apart @ [[1, 0, -1, 0], [-2, 0, 1, 2]])
    peer = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cg").fit(apart, y)

    result = gdfast.fit(twins, y, loss="softmax", l1=l1)
    assert result.converged
    assert result.loss == pytest.approx(log_loss(y, peer.predict_proba(apart)), rel=1e-6)


@pytest.mark.parametrize("tol", ["auto", 1e-2])
@pytest.mark.parametrize("fill", [1e9, 1e17, FILL_VALUE])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_fill_value_on_the_right_side_is_as_good_as_absent(rng, loss, fill, tol):
    X = rng.normal(size=(300, 2))
    slopes = np.array([[-1, 1, 0], [0.5, 0, -0.5]])
    y = classes_of(rng, X @ slopes[:, : 2 if loss == "logistic" else 3])
    filled = np.r_[X, [[fill, 0]]], np.r_[y, 1]
    least = reference.minimum(X, y, loss) * 300 / 301

    result = gdfast.fit(*filled, loss=loss, tol=tol)
    assert result.converged
    assert result.loss == pytest.approx(least, rel=1e-7 if tol == "auto" else tol)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, "chunks"])
def test_a_fill_value_on_the_wrong_side_ties_two_classes(rng, store):
    X = rng.normal(size=(400, 1))
    y = classes_of(rng, X * [-2, 1, 2])
    tied = np.array([-0.5, 0.25, 0.25])  # the middle class may be no lower than the last

    def cost(theta):
        coef = theta[0] * tied[:, None]
        return reference.cost(X, y, coef, theta[1:], loss="softmax")[0] * 400 / 401

    least = optimize.minimize(cost, np.zeros(4), tol=1e-12).fun
    filled, labels = np.r_[X, [[FILL_VALUE]]], np.r_[y, 1]
    if store == "chunks":
        chunks = [(filled[:250], labels[:250]), (filled[250:], labels[250:])]
        result = gdfast.fit_chunks(lambda: chunks, loss="softmax")
    else:
        result = gdfast.fit(store(filled), labels, loss="softmax")
    assert result.converged
    assert result.loss == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("wild", [1e5, -1e12, 1e30])
@pytest.mark.parametrize("q", [0.2, 0.5])
def test_small_quantile_fit_is_the_vertex_however_wild_a_target(rng, q, wild):
    X = rng.normal(size=(61, 3))
    y = X @ [1, -2, 0.5] + rng.standard_t(3, 61)
    y[7] = np.sign(wild) * 100
    vertex = QuantileRegressor(quantile=q, alpha=0).fit(X, y).coef_
    y[7] = wild

    result = gdfast.fit(X, y, loss=Quantile(q))
    assert result.converged
    assert_allclose(result.coef, vertex, atol=1e-8)
    true_cost = reference.cost(X, y, result.coef, result.intercept, loss=Quantile(q))[0]
    assert result.loss == pytest.approx(true_cost, rel=1e-12)


def test_huber_fit_does_not_depend_on_how_wild_a_target_is(rng):
    X = rng.normal(size=(30_000, 4))
    y = X.sum(axis=1) + rng.normal(size=30_000)
    fits = []
    for y[11] in (1e3, 1e15):
        fits.append(gdfast.fit(X, y, loss=Huber(1.0)))
    assert fits[1].converged
    assert_allclose(fits[1].coef, fits[0].coef, atol=3e-4)


def test_poisson_fits_a_small_count_beside_huge_ones(rng):
    group = np.arange(60_000) % 12
    y = rng.poisson(np.geomspace(0.5, 1e10, 12)[group])
    result = gdfast.fit(np.eye(12)[group], y, loss="poisson", fit_intercept=False)
    assert result.converged
    assert_allclose(np.exp(result.coef), np.bincount(group, y) / 5000, rtol=1e-3)


def test_separable_hinge_on_a_wide_raw_table(rng):
    X = rng.normal(500, 300, (70, 400))
    y = rng.random(70) < 0.4
    peer = SVC(kernel="linear", C=1e6, tol=1e-10).fit(X, y)
    result = gdfast.fit(X, y, loss="hinge", l2=1e-3)
    assert result.converged
    assert result.loss == pytest.approx(1e-3 / 2 * (peer.coef_**2).sum(), rel=1e-3, abs=0)


def test_separable_hinge_without_a_penalty_costs_nothing(rng):
    result = gdfast.fit(rng.normal(size=(12, 30)), np.arange(12) % 2, loss="hinge")
    assert result.converged
    assert result.loss == 0


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("unit", [1e3, 1e5])
def test_hard_margin_is_the_same_in_any_unit(rng, loss, unit):
    X = rng.normal(size=(50, 300))
    y = rng.random(50) < 0.5
    peer = SVC(kernel="linear", C=1e6, tol=1e-10).fit(X, y)
    result = gdfast.fit(unit * X, y, loss=loss, l2=1e-3)
    assert result.converged
    assert result.loss == pytest.approx(1e-3 / 2 * (peer.coef_**2).sum() / unit**2, rel=1e-4, abs=0)


def test_ridge_on_a_wide_raw_table(rng):
    X = rng.gamma(1, size=(40, 900)) * 10 ** rng.uniform(1, 5, 900)
    y = rng.normal(size=40)
    exact = Ridge(40 * 1e-3, solver="svd").fit(X, y).coef_
    result = gdfast.fit(X, y, l2=1e-3)
    assert result.converged
    assert result.n_epochs < 60
    assert np.linalg.norm(result.coef - exact) < 1e-4 * np.linalg.norm(exact)


def test_l1_with_outliers_in_x_takes_few_passes(rng):
    X = rng.standard_t(1.5, (2000, 12))
    y = X[:, :4].sum(axis=1) + rng.logistic(size=2000) > 0
    X[[5, 6], [1, 9]] = 1e10
    result = gdfast.fit(X, y, loss="logistic", l1=1e-3)
    assert result.converged
    assert result.n_epochs < 200


@pytest.mark.parametrize("method", ["auto", "batch", "minibatch"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "poisson"])
def test_gap_bounds_the_excess(loss, method):
    X, y = reference.problem(loss)
    least = reference.minimum(X, y, loss, l2=0.01)
    result = gdfast.fit(X, y, loss=loss, l2=0.01, method=method, tol=1e-3, random_state=0)
    assert result.converged
    assert result.loss - least - 1e-12 <= result.gap < 2e-3


def test_gap_of_a_run_that_was_cut_short_claims_nothing():
    X, y = reference.problem("logistic")
    with pytest.warns(gdfast.ConvergenceWarning):
        result = gdfast.fit(X, y, loss="logistic", max_epochs=1)
    assert result.gap >= result.loss - reference.minimum(X, y, "logistic")


def test_gap_of_one_against_the_rest_is_the_sum():
    X, y = reference.problem("softmax")
    model = gdfast.GDClassifier(loss="hinge", l2=0.1).fit(X, y)
    parts = [gdfast.fit(X, y == label, loss="hinge", l2=0.1) for label in range(3)]
    assert model.result_.gap == pytest.approx(sum(part.gap for part in parts))
