"""Habits from other libraries get a pointer to our way, and the manual's translations hold."""

import copy
import dataclasses
import inspect
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import problem
from sklearn import exceptions
from sklearn.base import clone
from sklearn.linear_model import SGDRegressor

import gdfast
from gdfast import GDClassifier, GDRegressor
from gdfast.optimizers import AdaGrad, Adam, Momentum, RMSProp

X, y = problem()


@pytest.mark.parametrize("rule", [Momentum, AdaGrad, RMSProp, Adam])
def test_a_rate_given_to_an_optimizer(rule):
    for rate in (0.1, 0.01, np.float32(3e-4)):
        with pytest.raises(ValueError, match="learning_rate"):
            rule(rate)
    for name in ("lr", "learning_rate"):
        with pytest.raises(TypeError, match="as learning_rate to fit"):
            rule(**{name: 0.01})


@pytest.mark.parametrize(
    "rule", [Adam(0.9, 0.999), Adam(0, 0.9), Adam(beta1=0.01), Momentum(0.5), AdaGrad(1e-6)]
)
def test_settings_that_are_meant_survive_copying(rule):
    assert pickle.loads(pickle.dumps(rule)) == copy.copy(rule) == dataclasses.replace(rule) == rule
    assert clone(GDRegressor(optimizer=rule)).optimizer == rule


@pytest.mark.parametrize(
    ("theirs", "ours"), [("alpha", "l2"), ("C", "l2"), ("max_iter", "max_epochs"), ("eta0", "rate")]
)
def test_scikit_learns_keywords(theirs, ours):
    for call in (
        lambda **keywords: gdfast.fit(X, y, **keywords),
        lambda **keywords: gdfast.fit_chunks(list, **keywords),
        GDRegressor,
        GDClassifier,
        GDRegressor().set_params,
    ):
        with pytest.raises((TypeError, ValueError), match=f"'{theirs}'.*{ours}"):
            call(**{theirs: 1})


def test_a_subclass_may_use_those_names_and_signatures_show_ours():
    class Mine(GDRegressor):
        def __init__(self, alpha=0.0):
            self.alpha = alpha

    assert Mine(alpha=1).set_params(alpha=2).alpha == 2
    assert "l2" in inspect.signature(GDRegressor).parameters
    assert "beta1" in inspect.signature(Adam).parameters


def test_scikit_learns_values():
    with pytest.raises(ValueError, match='Use loss="logistic"'):
        GDClassifier(loss="log_loss").fit(X, y > 0)
    with pytest.raises(ValueError, match="ReduceOnPlateau"):
        gdfast.fit(X, y, learning_rate="adaptive")


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("labels", [["cat", "dog"], [1, 2]])
def test_other_labels_point_to_the_classifier(form, labels):
    with pytest.raises((TypeError, ValueError), match="GDClassifier"):
        gdfast.fit(X, form(labels * 30), loss="logistic")


@pytest.mark.parametrize("category", [gdfast.ConvergenceWarning, exceptions.ConvergenceWarning])
def test_either_filter_matches_an_estimators_warning(category):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", category)
        with pytest.raises(category):
            GDRegressor(method="batch", max_epochs=1).fit(X, y)
    with pytest.warns(gdfast.ConvergenceWarning) as caught:
        gdfast.fit(X, y, method="batch", max_epochs=1)
    assert caught[0].category is gdfast.ConvergenceWarning


def test_the_manuals_adaptive_row_runs():
    page = (Path(__file__).parents[1] / "docs/scikit-learn.md").read_text()
    keywords = re.search(r'"adaptive"` \| `(.*)`', page)[1]
    names = {"eta0": 0.01, **vars(gdfast.schedules)}
    assert GDRegressor(tol=None, **eval(f"dict({keywords})", names)).fit(X, y).score(X, y) > 0.5


def test_sgds_alpha_is_divided_by_the_mean_weight():
    weights = 1.0 + np.arange(60) % 7
    peer = SGDRegressor(alpha=1, eta0=1e-3, max_iter=5000, tol=None, random_state=0)
    ours = GDRegressor(l2=1 / weights.mean())
    assert_allclose(
        ours.fit(X, y, weights).coef_, peer.fit(X, y, sample_weight=weights).coef_, atol=5e-3
    )
