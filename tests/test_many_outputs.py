"""Many classes and outputs: the packed products, the shared factor, and one against the rest."""

import dask.array as da
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from test_design import traced

import gdfast
from gdfast import GDClassifier


def embeddings(n=6000, d=48, k=24):
    """Uneven classes, under correlated noise and off centre."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, k + 1)
    y = np.append(np.arange(k), rng.choice(k, n - k, p=shares / shares.sum()))
    mixing = rng.standard_normal((d, d)) / np.arange(1, d + 1)[:, None]
    X = (rng.standard_normal((n, d)) + rng.normal(0, 0.6, (k, d))[y]) @ mixing + 1
    return X.astype(np.float32), y


def lowest(X, y, l2, **keywords):
    peer = LogisticRegression(C=1 / (len(y) * l2), solver="newton-cholesky", tol=1e-12, **keywords)
    peer.fit(X.astype(float), y)
    return reference.cost(X.astype(float), y, peer.coef_, peer.intercept_, "softmax", l2)[0]


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_classes_share_a_factor_and_float64_gives_the_verdict(fit_intercept, caplog):
    X, y = embeddings()
    cost = {"loss": "softmax", "l2": 1e-4}
    result, records = traced(caplog, X, y, fit_intercept=fit_intercept, **cost)
    assert result.converged and result.n_epochs < 75
    assert {record["preconditioner"] for record in records[:50]} == {"Shared"}
    assert sum("float64" in record["events"] for record in records) == 1
    assert result.loss == pytest.approx(
        reference.cost_of(result, X.astype(float), y, **cost), 1e-13
    )
    assert result.loss == pytest.approx(lowest(X, y, 1e-4, fit_intercept=fit_intercept), 1e-8)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_beyond_float32_keep_to_float64(unit):
    X, y = embeddings()
    result = gdfast.fit(X.astype(float) * unit, y, loss="softmax", l2=1e-4 * unit**2)
    assert result.converged
    assert result.loss == pytest.approx(gdfast.fit(X, y, loss="softmax", l2=1e-4).loss, 1e-8)


def test_many_classes_give_the_same_in_chunks_and_on_any_threads():
    X, y = embeddings()
    cost = {"loss": "softmax", "l2": 1e-3}
    whole = gdfast.fit(X, y, n_jobs=2, **cost)
    assert_array_equal(whole.coef, gdfast.fit(X, y, n_jobs=1, **cost).coef)
    chunks = list(zip(np.array_split(X, 7), np.array_split(y, 7), strict=True))
    assert gdfast.fit_chunks(lambda: chunks, **cost).loss == pytest.approx(whole.loss, 1e-8)


def separately(X, y, **keywords):
    return [gdfast.fit(X, y == code, l2=1e-4, **keywords) for code in range(y.max() + 1)]


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("method", ["batch", "stochastic", "minibatch"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_shared_reads_take_each_class_s_own_steps(loss, method, store):
    X, y = reference.problem("softmax", 200, 80, density=0.05, k=11)
    run = {"loss": loss, "method": method, "learning_rate": 0.01, "max_epochs": 3, "tol": None}
    run |= {"random_state": 0, "average": True, "scale": False}
    model = GDClassifier(**run).fit(store(X), y)
    each = separately(X, y, **run)
    assert_allclose(model.coef_, [result.coef for result in each], atol=1e-12)
    assert model.result_.loss == pytest.approx(sum(result.loss for result in each))
    assert model.result_.loss_name == loss


@pytest.mark.parametrize("store", [np.asarray, csr_array])
def test_a_gradient_method_against_the_rest_is_checked_class_by_class(store):
    X, y = reference.problem("softmax", 200)
    model = GDClassifier(loss="squared_hinge", method="batch").fit(store(X), y)
    least = sum(reference.minimum(X, y == code, "squared_hinge", 1e-4) for code in range(3))
    assert model.result_.converged
    assert model.result_.loss == pytest.approx(least, 1e-7)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_one_against_the_rest_shares_its_reads_of_dask(loss):
    X, y = reference.problem("softmax", 900, k=6)
    reads = []
    lazy = da.from_array(X, (900, 5)).map_blocks(lambda part: reads.append(1) or part, meta=X[:0])
    model = GDClassifier(loss=loss).fit(lazy, da.from_array(y, 900))
    shared = len(reads)
    reads.clear()
    each = [gdfast.fit(lazy, da.from_array(y == c, 900), loss=loss, l2=1e-4) for c in range(6)]
    assert model.result_.converged
    assert model.result_.loss == pytest.approx(sum(result.loss for result in each), 2e-5)
    assert shared < len(reads) / 2
