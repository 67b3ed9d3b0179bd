"""Kinks, L1 on like columns and weak penalties: dual coordinate descent and interior points."""

import numpy as np
import pytest
import real_data
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, vstack
from sklearn.datasets import load_digits
from sklearn.linear_model import LassoLars
from sklearn.svm import SVC
from test_design import traced

import gdfast
from gdfast._solvers import auto
from gdfast._solvers.interior_point import columns
from gdfast._solvers.precondition import cost_model
from gdfast.losses import Huber, Quantile


def events(records):
    return {event for record in records for event in record["events"]}


def posts(n=400, d=900):
    """Word counts, in which thirty posts come twice with other targets."""
    rng = np.random.default_rng(0)
    X = csr_array(rng.poisson(6 / np.arange(1, d + 1) ** 0.9, (n - 30, d)).astype(float))
    X = vstack([X, X[:30]]).tocsr()
    return X, X @ rng.normal(0, 0.3, d) + rng.standard_normal(n)


@pytest.mark.parametrize("shape", [(150, 12), (60, 400)], ids=["by columns", "by rows"])
@pytest.mark.parametrize("cheap", [4e9, 0], ids=["all columns", "chosen columns"])
@pytest.mark.parametrize("loss", ["hinge", Quantile(0.3)], ids=str)
def test_interior_points_solve_the_linear_programme(loss, cheap, shape, caplog, monkeypatch):
    monkeypatch.setattr(columns, "CHEAP_MATRIX", cheap)
    monkeypatch.setattr(columns, "FIRST_COLUMNS", 20)
    X, y = reference.problem(loss, *shape)
    X *= np.geomspace(0.3, 30, shape[1])
    result, records = traced(caplog, X, y, loss=loss, l1=0.02)
    assert result.converged and result.n_epochs < 50 and events(records) == {"interior"}
    assert result.loss == pytest.approx(reference.linear_programme(X, y, loss, 0.02), 1e-8)
    assert 0 < np.count_nonzero(result.coef) < min(shape)


@pytest.mark.parametrize("code", [0, 8], ids=["separable", "overlapping"])
def test_hinge_on_raw_digits_reaches_libsvms_minimum(code):
    X, y = load_digits(return_X_y=True)
    weights = np.arange(len(y)) % 3
    cost = {"loss": "hinge", "l2": 1e-2, "sample_weight": weights}
    result = gdfast.fit(X, y == code, **cost)
    peer = SVC(kernel="linear", C=100 / weights.sum(), tol=1e-7)
    peer.fit(X[weights > 0], y[weights > 0] == code, weights[weights > 0])
    least = reference.cost(X, y == code, peer.coef_, peer.intercept_, **cost)[0]
    assert result.converged and result.n_epochs < 35
    assert least * (1 - 1e-3) < result.loss < least * (1 + 1e-5)


@pytest.mark.parametrize("loss", ["squared", "squared_hinge", Huber(0.5)], ids=str)
def test_interior_points_take_over_from_a_slow_descent(loss, caplog, monkeypatch):
    monkeypatch.setattr(auto, "SLOW_DESCENT", 1)
    X, y = reference.problem(loss, 200, 10)
    result, records = traced(caplog, X, y, loss=loss, l1=0.03, l2=1e-3)
    assert result.converged and "interior" in events(records[-1:])
    assert result.loss == pytest.approx(reference.minimum(X, y, loss, 1e-3, 0.03), 1e-8)


@pytest.mark.parametrize("share", [1e-2, 1e-4, 1e-6])
def test_the_lasso_on_random_walks_is_that_of_least_angle_regression(share):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 700)).cumsum(axis=1)
    y = X[:, ::90].sum(axis=1) + rng.standard_normal(100)
    l1 = share * np.abs(X.T @ (y - y.mean())).max() / 100
    result = gdfast.fit(X, y, l1=l1)
    peer = LassoLars(l1, max_iter=10**4).fit(X, y)
    assert result.converged and result.n_epochs < 45
    assert_array_equal(result.coef != 0, np.abs(peer.coef_) > 1e-12)
    assert_allclose(result.coef, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("loss", "l1"),
    [
        *((loss, 0) for loss in ("logistic", "softmax", "squared_hinge", "hinge", Huber(0.5))),
        ("hinge", 1e-5),
    ],
    ids=str,
)
def test_the_dual_lands_under_a_weak_ridge_despite_repeated_rows(
    loss, l1, fit_intercept, caplog, monkeypatch
):
    X, y = posts()
    y = y if isinstance(loss, Huber) else np.digitize(y, [-1, 0, 1] if loss == "softmax" else [0])
    cost = {"loss": loss, "l2": 1e-5, "l1": l1, "sample_weight": np.arange(400) % 7}
    expected = gdfast.fit(X.toarray(), y, fit_intercept=fit_intercept, **cost)
    monkeypatch.setattr(cost_model, "WIDEST_MATRIX", 100)
    result, records = traced(caplog, X, y, fit_intercept=fit_intercept, **cost)
    assert result.converged and events(records) <= {"dual sweep", "interior" if l1 else ""}
    assert result.loss == pytest.approx(reference.cost_of(result, X, y, **cost), 1e-10)
    assert result.loss == pytest.approx(expected.loss, 2e-5 if loss == "hinge" else 2e-8)


def test_a_wild_target_does_not_mislead_the_duals_bound():
    X, y = posts()
    y[3] = 1e5
    tame = gdfast.fit(X, y, loss=Quantile(0.5), l2=0.1)
    y[3] = 1e12
    wild = gdfast.fit(X, y, loss=Quantile(0.5), l2=0.1)
    assert wild.converged
    assert_allclose(wild.coef, tame.coef, atol=0.01)


@pytest.mark.parametrize("counts", [False, True], ids=["TF-IDF", "counts"])
@pytest.mark.parametrize(
    "cost",
    [
        {"loss": "squared_hinge", "l2": 1e-7},
        {"loss": "logistic", "l2": 1e-7},
        {"loss": "hinge", "l1": 1e-3},
        {"loss": "hinge", "l1": 1e-4, "l2": 1e-4},
    ],
    ids=str,
)
def test_news20_takes_few_epochs(cost, counts):
    X, y = real_data.news20(counts)
    assert gdfast.fit(X, y < 10, max_epochs=250, **cost).converged
