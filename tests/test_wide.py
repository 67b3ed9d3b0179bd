"""Tables with many columns, where a fit works on a part of them or without a matrix."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.svm import SVC

import gdfast
from gdfast._data.sampling import correlation_of
from gdfast._data.sources.arrays import array_source

HASHED = 2**15


def hashed(classes=0):
    """(a narrow table, y, where its columns lie in the wide one, the wide one)"""
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 2, (300, 40)) * (rng.random((300, 40)) < 0.2)
    X[:, 3] = rng.normal(1e6, 1, 300)
    y = (X - X.mean(0)) @ rng.standard_normal(40) + rng.standard_normal(300)
    places, narrow = np.sort(rng.choice(HASHED, 40, replace=False)), csr_array(X)
    wide = csr_array((narrow.data, places[narrow.indices], narrow.indptr), (300, HASHED))
    return X, np.digitize(y, [-1, 1][: classes - 1]) if classes else y, places, wide


@pytest.mark.parametrize("method", ["auto", "batch", "stochastic", "minibatch"])
@pytest.mark.parametrize(("loss", "classes"), [("squared", 0), ("softmax", 3)])
def test_empty_columns_change_nothing(method, loss, classes):
    X, y, places, wide = hashed(classes)
    run = {"loss": loss, "l2": 0.01, "method": method, "random_state": 0, "record": "epoch"}
    run |= {"max_epochs": 4, "tol": None}
    result = gdfast.fit(wide, y, validation=(wide[:50], y[:50]), **run)
    expected = gdfast.fit(X, y, validation=(X[:50], y[:50]), **run)
    assert_allclose(result.coef[..., places], expected.coef, atol=1e-7)
    assert np.count_nonzero(result.coef) == np.count_nonzero(expected.coef)
    assert_allclose(result.history.validation_loss, expected.history.validation_loss, rtol=1e-6)
    assert result.history.params.shape == (4, result.coef.size + max(classes, 1))
    for rows in slice(0, 1), slice(None):
        scores = expected.decision_function(X[rows])
        assert_allclose(result.decision_function(wide[rows]), scores, atol=1e-5)


def test_a_start_in_an_empty_column_decays():
    _, y, places, wide = hashed()
    wide.data[:], empty, start = 1, places[0] + 1, np.zeros(HASHED)
    start[empty] = 1
    run = {"method": "batch", "scale": False, "learning_rate": 0.01, "max_epochs": 5, "tol": None}
    result = gdfast.fit(wide, y, l2=2.0, init=(start, 0.0), **run)
    assert result.coef[empty] == pytest.approx(0.98**5)


def test_bad_values_are_named_by_the_callers_columns():
    _, y, _, wide = hashed()
    result = gdfast.fit(wide, y)
    wide.data[0] = np.inf
    for call in lambda: gdfast.fit(wide, y), lambda: result.predict(wide[:2]):
        with pytest.raises(ValueError, match=f"row 0, column {wide.indices[0]}"):
            call()


def few_rows(seed=0, n=60, d=400):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X[:, 1:] += 0.8 * X[:, :-1]
    y = X[:, ::40] @ rng.standard_normal(d // 40) + rng.standard_normal(n)
    return X * 10 ** rng.uniform(-0.5, 0.5, d) + rng.uniform(-3, 3, d), y


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("l1", "l2"), [(1e3, 0), (1, 0), (0.05, 0), (0.3, 0.1), (0.003, 1)])
def test_l1_on_few_rows_has_scikit_learns_zeros(l1, l2, fit_intercept):
    X, y = few_rows()
    result = gdfast.fit(X, y, l1=l1, l2=l2, fit_intercept=fit_intercept)
    peer = ElasticNet(
        l1 + l2, l1_ratio=l1 / (l1 + l2), fit_intercept=fit_intercept, tol=1e-12, max_iter=10**6
    ).fit(X, y)
    assert result.converged and (np.diff(result.history.loss) < 1e-12).all()
    assert_array_equal(result.coef != 0, peer.coef_ != 0)
    assert_allclose(result.coef, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "poisson"])
def test_l1_on_few_rows_is_the_same_for_awkward_columns_and_sparse_rows(loss):
    """Sparse rows are solved with all their columns at once."""
    X, y = few_rows(1)
    X[:, 200:300], X[:, 7], X[:, 40] = X[:, :100], 5.0, X[:, 40] + 1e7
    cuts = {"logistic": [0], "softmax": [-1, 1], "poisson": [-3, -1, 0, 1, 3]}
    y = np.digitize(y, cuts[loss]) if loss in cuts else y
    cost = {"loss": loss, "l1": 0.1, "sample_weight": np.arange(60) % 3}
    result = gdfast.fit(np.asfortranarray(X), y, **cost)
    assert result.converged
    assert result.loss == pytest.approx(gdfast.fit(csr_array(X), y, **cost).loss, rel=1e-7)


@pytest.mark.parametrize("l2", [0, 1e-3])
def test_independent_columns_with_one_near_twin(l2):
    """The twin escapes the glance at the correlations, and the diagonal cannot see it."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 250))
    y = rng.random(4000) < 1 / (1 + np.exp(-X[:, :5].sum(axis=1)))
    X[:, 0] = X[:, 1] + 1e-4 * X[:, 0]
    for table, expected in (X, "none"), (X + X[:, 5:6], "any"):
        source = array_source(table, y, None, gdfast.losses.Logistic().summarise, 1)
        assert correlation_of(source) == expected
    result = gdfast.fit(X, y, loss="logistic", l2=l2)
    C = 1 / (4000 * l2) if l2 else np.inf
    peer = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(X, y)
    peer.coef, peer.intercept = peer.coef_[0], peer.intercept_[0]
    assert result.converged
    lowest = reference.cost_of(peer, X, y, loss="logistic", l2=l2)
    assert result.loss == pytest.approx(lowest, rel=1e-8)


def words(n=500, d=150):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.2, 0.6, (n, d)) * (rng.random((n, d)) < 0.05)
    X[:5] = 0
    return X, X @ rng.standard_normal(d) + 0.3 * rng.standard_normal(n), rng.integers(0, 4, n)


@pytest.mark.parametrize("weighted", [False, True])
def test_hinge_on_sparse_rows_reaches_libsvms_minimum(weighted):
    X, scores, weights = words()
    y, weights = scores > 0.5, weights + 1.0 if weighted else np.ones(len(X))
    cost = {"loss": "hinge", "l2": 1e-3, "sample_weight": weights}
    result = gdfast.fit(csr_array(X), y, tol=1e-7, **cost)
    peer = SVC(C=1e3 / weights.sum(), kernel="linear", tol=1e-9).fit(X, y, sample_weight=weights)
    peer.coef, peer.intercept = peer.coef_[0], peer.intercept_[0]
    assert result.converged and result.n_epochs < 60
    assert result.loss == pytest.approx(reference.cost_of(result, X, y, **cost), rel=1e-12)
    assert result.loss == pytest.approx(reference.cost_of(peer, X, y, **cost), rel=3e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["hinge", gdfast.losses.Quantile(0.8)], ids=str)
def test_kinks_on_sparse_rows_reach_the_dense_minimum(loss, fit_intercept):
    X, scores, weights = words()
    y = np.sign(scores) if loss == "hinge" else scores
    cost = {"loss": loss, "l2": 1e-3, "sample_weight": weights, "fit_intercept": fit_intercept}
    X = X.astype(np.float32)
    far = y + 1e6 * (fit_intercept and loss != "hinge")
    result = gdfast.fit(csr_array(X), far, **cost)
    assert result.converged
    assert result.loss == pytest.approx(gdfast.fit(X, y, tol=1e-7, **cost).loss, rel=1e-5)
    assert_array_equal(result.coef, gdfast.fit(csr_array(X), far, **cost).coef)


def test_another_method_takes_over_where_the_dual_stalls(monkeypatch):
    X, scores, _ = words()
    X[:, 0] = np.random.default_rng(1).normal(5e3, 1e3, len(X))
    expected = gdfast.fit(X, scores > 0, loss="hinge", l2=1e-3)
    monkeypatch.setattr("gdfast._solvers.dual_cd.STIFF", np.inf)
    result = gdfast.fit(csr_array(X), scores > 0, loss="hinge", l2=1e-3)
    assert result.converged and result.loss == pytest.approx(expected.loss, rel=1e-5)


@pytest.mark.parametrize("shape", [(2300, 2250), (2250, 2600)], ids=str)
def test_weighted_random_walks_past_the_widest_matrix(shape):
    rng, (n, d) = np.random.default_rng(0), shape
    X = rng.standard_normal(shape).cumsum(axis=1) * 10 ** rng.uniform(-1, 1, d)
    y, weights = X[:, 5] + rng.standard_normal(n), rng.uniform(0.5, 1.5, n)
    result = gdfast.fit(X, y, l2=1 / weights.sum(), sample_weight=weights, max_epochs=150)
    expected = Ridge().fit(X, y, sample_weight=weights)
    assert result.converged
    assert_allclose(result.predict(X), expected.predict(X), atol=1e-4)
