import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import real_data
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import problem
from scipy.sparse import csr_array
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdfast
from gdfast import GDClassifier, GDRegressor


@parametrize_with_checks([GDRegressor(), GDClassifier()])
@pytest.mark.filterwarnings("ignore:.*no finite minimum")  # one check leaves a single class
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def threads_in_worker(estimator, X, y):
    return gdfast.build_info()["threads"]


def test_a_parallel_search_shares_the_cores():
    search = GridSearchCV(
        GDRegressor(), {"l2": [0.1, 1]}, n_jobs=2, scoring=threads_in_worker, cv=2
    )
    threads = search.fit(*problem()).cv_results_["mean_test_score"]
    assert threads.max() <= max(gdfast.build_info()["threads"] // 2, 1)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 5}])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_classifier_is_logistic_regression(classes, class_weight):
    X, y = load_wine(return_X_y=True)
    y = np.array(list("cab"))[y % classes]
    ours = GDClassifier(l2=0.01, class_weight=class_weight).fit(X, y)
    total = len(y) + 4 * (y == "a").sum() * isinstance(class_weight, dict)
    peer = LogisticRegression(
        C=100 / total, class_weight=class_weight, solver="newton-cholesky", tol=1e-12
    )
    peer.fit(X, y)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-7)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), peer.predict(X))
    logs = ours.predict_log_proba(1e4 * X)
    assert np.isfinite(logs).all()
    assert logs.min() < -1e4


def test_hinge_fits_each_class_against_the_rest():
    X, y = problem("softmax", 200)
    model = GDClassifier(loss="hinge").fit(X, y)
    assert not hasattr(model, "predict_proba")
    assert_array_equal(model.coef_[2], gdfast.fit(X, y == 2, loss="hinge", l2=1e-4).coef)
    assert_array_equal(model.result_.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "model", [GDRegressor(), GDClassifier(), GDClassifier(loss="squared_hinge")]
)
def test_warm_start(model):
    X, y = problem("softmax", 200)
    assert model.set_params(warm_start=True, tol=1e-8).fit(X, y).n_iter_ > 1
    assert model.fit(X, y).n_iter_ <= 1 + 9 * (model.loss != "squared")
    assert np.ptp(model.result_.history.loss) < 1e-3


@pytest.mark.parametrize("change", ["assigned", "in place", "intercept"])
@pytest.mark.parametrize("then", ["fit", "partial_fit"])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("loss", "classes"), [("squared", 3), ("logistic", 2), ("softmax", 2), ("hinge", 3)]
)
def test_changed_parameters_are_the_start(loss, classes, first, then, change):
    X, y = problem("softmax")
    y = y % classes
    make = GDRegressor if loss == "squared" else GDClassifier
    model = make(loss=loss, method="stochastic", learning_rate=1e-9, max_epochs=1, tol=None)
    named = {"classes": range(classes)} if (make, first) == (GDClassifier, "partial_fit") else {}
    getattr(model.set_params(warm_start=True), first)(X, y, **named)
    wanted = np.arange(model.coef_.size).reshape(model.coef_.shape) % 4.0
    if change == "assigned":
        model.coef_ = wanted.tolist()
    elif change == "in place":
        model.coef_[...] = wanted
    else:
        model.intercept_ += np.arange(len(model.intercept_)) + 1
    before = np.append(model.coef_, model.intercept_)
    getattr(model, then)(X, y)
    assert_allclose(np.append(model.coef_, model.intercept_), before, atol=1e-5)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_coefficients_assigned_before_any_fit(call):
    run = {"method": "batch", "learning_rate": 1e-9, "max_epochs": 1, "tol": None}
    model = GDRegressor(warm_start=True, **run)
    model.coef_ = np.arange(5.0)
    assert_allclose(getattr(model, call)(*problem()).coef_, np.arange(5), atol=1e-6)
    model.coef_[0] = np.nan
    with pytest.raises(ValueError, match="coef_ contains NaN"):
        getattr(model, call)(*problem())


def test_validation_labels_are_encoded_too():
    X, y = problem("logistic", 140, 35)
    y = np.where(y, "yes", "no")
    model = GDClassifier().fit(X[:70], y[:70], X_val=X[70:], y_val=y[70:])
    assert model.result_.stop_reason == "validation"


@pytest.mark.parametrize(
    "frame",
    [lambda X, names: pd.DataFrame(X, columns=names), lambda X, names: pl.DataFrame(X, names)],
)
def test_columns_in_another_order_are_refused(frame):
    X, y = problem(d=3)
    model = GDRegressor().fit(frame(X, list("abc")), y)
    assert list(model.feature_names_in_) == list("abc")
    for call in (model.predict, lambda X: model.partial_fit(X, y)):
        with pytest.raises(ValueError, match="same order"):
            call(frame(X, list("cba")))
    with pytest.raises(ValueError, match="same order"):
        GDRegressor().fit(pd.DataFrame(X), y).predict(pd.DataFrame(X)[[2, 1, 0]])


def streamed(model, X, y, chunks, **keywords):
    for rows in chunks:
        model.partial_fit(X[rows], y[rows], **keywords)
    return model


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("load", [real_data.diamonds, real_data.flights])
def test_one_pass_over_raw_chunks(load, store):
    X, y = load()
    chunks = np.array_split(np.random.default_rng(0).permutation(len(y)), 100)
    model = streamed(GDRegressor(random_state=0), store(X), y, chunks)
    assert model.score(X, y) > 1 - 2 * reference.least_squares(X, y) / y.var() - 0.01


@pytest.mark.parametrize("method", ["auto", "minibatch"])
@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
def test_an_awkward_start_to_a_stream(loss, method):
    X, y = problem(loss, 20_000)
    X[:300, 0], X[:300, 1] = 0.5, 1e-6 * X[:300, 1]  # constant at first, and narrow at first
    X = X * [1e-3, 1, 1e3, 1e6, 10] + [0, 0, 1e6, 0, 0]
    one_class = np.flatnonzero(y[:300] == y[0])
    chunks = [[0], one_class, *np.array_split(np.arange(20_000), 200)]
    if loss in ("logistic", "softmax", "hinge", "squared_hinge"):
        model = streamed(
            GDClassifier(loss=loss, l2=0, method=method, random_state=0),
            X,
            y,
            chunks,
            classes=np.unique(y),
        )
    else:
        model = streamed(GDRegressor(loss=loss, method=method, random_state=0), X, y, chunks)
    lowest, constant = (gdfast.fit(Z, y, loss=loss).loss for Z in (X, 0 * X))
    assert reference.cost_of(model.result_, X, y, loss=loss) - lowest < 0.03 * (constant - lowest)


def test_a_stream_with_textbook_settings_is_one_epoch():
    X, y = problem()
    run = {"method": "stochastic", "scale": False, "shuffle": False, "average": True}
    run |= {
        "learning_rate": gdfast.schedules.InverseScaling(0.05),
        "optimizer": gdfast.optimizers.Adam(),
    }
    model = streamed(GDRegressor(**run), X, y, np.array_split(np.arange(60), 7))
    assert_allclose(model.coef_, gdfast.fit(X, y, max_epochs=1, tol=None, **run).coef, atol=1e-12)


def test_partial_fit_goes_on_from_fit():
    X, y = problem(n=5000)
    model = GDRegressor(random_state=0).fit(X[:4990], y[:4990])
    before = model.coef_
    assert 0 < abs(model.partial_fit(X[4990:], y[4990:]).coef_ - before).max() < 0.02


def test_a_refused_chunk_changes_nothing():
    X, y = problem("logistic")
    model = GDClassifier(random_state=0).partial_fit(X, y, classes=[0, 1])
    before = pickle.dumps(model)
    for message, chunk in {
        "NaN": (X * np.nan, y),
        "label": (X, y + 1),
        "4 features": (X[:, :4], y),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
    assert pickle.dumps(model) == before
    with pytest.raises(gdfast.DivergenceError):
        GDRegressor(method="stochastic", learning_rate=10.0).partial_fit(X, y)
