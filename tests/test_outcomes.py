"""How a run ends, and what it keeps."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import cost_of, parameters, problem
from scipy.special import softmax

import gdfast
from gdfast._solvers.convergence import Termination
from gdfast._solvers.sgd.loop import ConvergenceCheck
from gdfast._solvers.trace import Epoch

methods = pytest.mark.parametrize("method", reference.METHODS)
textbook = pytest.mark.parametrize("method", reference.METHODS[1:])


@pytest.mark.parametrize("tol", ["auto", None])
@pytest.mark.parametrize("epochs", [100, 2000])
def test_a_rate_just_above_the_stable_limit(epochs, tol):
    X, y = problem()
    ones = np.column_stack([X, np.ones(60)])
    rate = 2.04 / np.linalg.eigvalsh(ones.T @ ones / 60).max()
    with pytest.raises(gdfast.DivergenceError) as caught:
        gdfast.fit(
            X, y, method="batch", learning_rate=rate, scale=False, max_epochs=epochs, tol=tol
        )
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert (result.converged, result.stop_reason) == (False, "diverged")
    assert np.isfinite(result.history.loss).all()


@textbook
@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("scale", [True, False])
def test_divergence_names_a_rate_that_works(scale, loss, method):
    X, y = problem(loss)
    run = {"loss": loss, "method": method, "scale": scale, "random_state": 0}
    with pytest.raises(gdfast.DivergenceError, match="too large") as caught:
        gdfast.fit(100 * X, y, learning_rate=50.0, **run)
    rate = caught.value.safe_rate
    assert f"{rate:g}" in str(caught.value)
    assert np.isfinite(caught.value.result.coef).all()
    retried = gdfast.fit(100 * X, y, learning_rate=rate, tol=None, max_epochs=50, **run)
    assert retried.loss < reference.cost(X, y, np.zeros(5), 0, loss)[0]


@textbook
def test_a_tiny_rate_is_not_convergence(method):
    with pytest.warns(gdfast.ConvergenceWarning, match="too small") as caught:
        result = gdfast.fit(*problem(), method=method, learning_rate=1e-9, max_epochs=50)
    assert not result.converged
    assert caught[0].filename == __file__


def test_a_rate_too_large_to_settle_is_named():
    with pytest.warns(gdfast.ConvergenceWarning, match="too large for the cost to settle"):
        gdfast.fit(
            *problem(), method="stochastic", learning_rate=0.1, max_epochs=50, random_state=0
        )


@methods
def test_the_epoch_limit(method):
    X, y = problem("logistic")
    with pytest.warns(gdfast.ConvergenceWarning, match="max_epochs"):
        result = gdfast.fit(X, y, loss="logistic", method=method, max_epochs=2, random_state=0)
    assert (result.converged, result.stop_reason, result.n_epochs) == (False, "max_epochs", 2)
    unchecked = gdfast.fit(X, y, loss="logistic", method=method, max_epochs=300, tol=None)
    assert (unchecked.converged, unchecked.n_epochs, len(unchecked.history.loss)) == (
        False,
        300,
        300,
    )


@pytest.mark.parametrize(("loss", "label"), [("logistic", 1), ("softmax", 0), ("poisson", 0)])
def test_targets_that_an_intercept_fits_for_ever(loss, label):
    with pytest.warns(gdfast.ConvergenceWarning, match="no finite minimum"):
        result = gdfast.fit(problem()[0], np.full(60, label), loss=loss, l2=0.1)
    assert_allclose(result.predict(problem()[0]), label, atol=0.01)


@methods
def test_a_callback_sees_each_epoch_and_may_stop(method):
    X, y = problem("logistic")
    seen = []

    def callback(so_far):
        seen.append((so_far.n_epochs, so_far.loss - cost_of(so_far, X, y, loss="logistic")))
        return so_far.n_epochs == 3

    result = gdfast.fit(X, y, loss="logistic", method=method, callback=callback, tol=1e-12)
    assert_allclose(seen, [(1, 0), (2, 0), (3, 0)], atol=1e-12)
    assert (result.converged, result.stop_reason, result.n_epochs) == (False, "callback", 3)


@methods
@pytest.mark.parametrize("d", [5, 19, 40])
def test_recorded_parameters_are_in_the_callers_units(d, method):
    X, y = problem(d=d)
    X = X * 50 + 1e4
    result = gdfast.fit(X, y, method=method, record="epoch", max_epochs=5, tol=None)
    costs = [reference.cost(X, y, theta[:-1], theta[-1])[0] for theta in result.history.params]
    assert_allclose(result.history.loss, costs, rtol=1e-9)
    assert_array_equal(result.history.params[-1], parameters(result)[0])


@methods
def test_init_from_a_result_or_a_pair(method):
    X, y = problem()
    X = np.column_stack([X + 1e4, np.full(60, 2.0)])
    best = gdfast.fit(X, y)
    pair = np.append(best.coef[:-1], 5.0), best.intercept - 10
    rate = {} if method == "auto" else {"learning_rate": 1e-9}
    for init in (best, pair):
        result = gdfast.fit(X, y, method=method, init=init, **rate)
        assert result.n_epochs <= 2
        assert_allclose(result.predict(X), best.predict(X), atol=1e-7)


def test_a_far_init_still_lands():
    X, y = problem("logistic")
    result = gdfast.fit(X, y, loss="logistic", init=(np.full(5, 1e4), 0))
    assert_allclose(result.loss, reference.logistic(X, y, 0), rtol=1e-10)


@methods
def test_validation_returns_the_best_epoch(method):
    X, y = problem("logistic", n=140, d=35)
    held_out, run = (X[70:], y[70:]), {"loss": "logistic", "l2": 1e-6, "random_state": 0}
    result = gdfast.fit(X[:70], y[:70], method=method, validation=held_out, **run)
    losses = result.history.validation_loss
    assert result.stop_reason == "validation"
    assert losses.argmin() < len(losses) - 1
    assert_allclose(cost_of(result, *held_out, loss="logistic"), losses.min(), rtol=1e-12)


def test_predictions_are_in_the_units_of_y():
    for loss in ("poisson", "logistic", "softmax"):
        X, y = problem(loss)
        result = gdfast.fit(X, y, loss=loss)
        scores = X @ result.coef.T + result.intercept
        assert_allclose(result.decision_function(X), scores, atol=1e-12)
        if loss == "poisson":
            assert_allclose(result.predict(X), np.exp(scores))
            continue
        chances = softmax(scores if loss == "softmax" else np.outer(scores, [0, 1]), axis=1)
        assert_allclose(result.predict_proba(X), chances)
        assert_array_equal(result.predict(X), chances.argmax(axis=1))


def test_repr_is_one_short_line():
    text = repr(gdfast.fit(*problem(d=500, n=600)))
    assert text.startswith("Result(converged=True")
    assert len(text) < 150


def test_progress_draws_a_bar(capsys):
    gdfast.fit(*problem(), method="stochastic", max_epochs=7, tol=None, progress=True)
    assert "7/7" in capsys.readouterr().err


@textbook
@pytest.mark.parametrize(
    "schedule",
    [
        gdfast.schedules.Linear(0.02, 10),
        gdfast.schedules.Cosine(0.02, 10, final=1e-12),
        gdfast.schedules.Exponential(0.02, 0.5),
        gdfast.schedules.Step(0.02, 2, 0.1),
        gdfast.schedules.InverseScaling(0.02, 3),
        gdfast.schedules.Warmup(gdfast.schedules.Linear(0.02, 10), 3),
        lambda step: 0.02 * (step < 5),
    ],
)
def test_a_schedule_that_ran_down_is_named(method, schedule):
    with pytest.warns(gdfast.ConvergenceWarning, match="schedule ended .* fell from 0.02 to"):
        gdfast.fit(*problem(), method=method, learning_rate=schedule, max_epochs=50)


def test_divergence_names_the_highest_rate_of_a_schedule():
    schedule = gdfast.schedules.Linear(50.0, 20)
    with pytest.raises(gdfast.DivergenceError, match="rate 50 is too large"):
        gdfast.fit(*problem(), method="stochastic", learning_rate=schedule)


@pytest.mark.parametrize("method", ["auto", "batch", "stochastic", "minibatch"])
@pytest.mark.parametrize("run", [{}, {"l2": 0.1}, {"l1": 0.1}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize(
    ("loss", "cause"),
    [("logistic", "one class"), ("softmax", "one class"), ("poisson", "only zeros")],
)
def test_targets_that_leave_no_minimum_are_named(method, run, loss, cause):
    X = np.random.default_rng(0).uniform(1, 2, (100, 3))
    with pytest.warns(gdfast.ConvergenceWarning, match=cause) as caught:
        result = gdfast.fit(X, np.zeros(100), loss=loss, method=method, random_state=0, **run)
    assert result.stop_reason == "no_minimum"
    assert "l2" not in str(caught[0].message)


@textbook
@pytest.mark.parametrize("rate", ["auto", 1e-6])
@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
def test_the_gap_of_a_textbook_method_is_its_excess(method, rate):
    X, y = problem()
    result = gdfast.fit(X, y, method=method, learning_rate=rate, max_epochs=500, random_state=0)
    excess = result.loss - gdfast.fit(X, y).loss
    assert excess - 1e-14 <= result.gap <= excess + 1e-4 * result.loss


def test_a_loose_probe_grants_no_verdict():
    def probe(params, convergence):
        yield Epoch(params, 1.0, Termination("converged", gap=0.01))

    assert ConvergenceCheck(probe, 1e-4).confirm(np.zeros(1), 1.0, 1.0, 0.0) is None


def with_wild_targets(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = X @ [1, 2, 3] + rng.normal(size=1000)
    y[::10] = size
    return X, y


@textbook
@pytest.mark.parametrize("loss", [gdfast.losses.Huber(), gdfast.losses.Quantile()], ids=str)
@pytest.mark.parametrize(
    "run",
    [
        {},
        {"optimizer": gdfast.optimizers.Adam()},
        {"learning_rate": gdfast.schedules.ReduceOnPlateau(0.05, threshold=1e-3)},
    ],
    ids=str,
)
def test_how_wild_a_target_is_changes_no_step(method, loss, run):
    run = {"loss": loss, "method": method, "tol": None, "max_epochs": 40, "random_state": 0, **run}
    mild, wild = (gdfast.fit(*with_wild_targets(size), **run) for size in (1e3, 1e15))
    assert wild.coef == pytest.approx(mild.coef, rel=1e-6)
    assert wild.loss > 1e13


def test_wild_targets_hide_no_divergence():
    run = {"method": "stochastic", "learning_rate": 1e3, "max_epochs": 5, "random_state": 0}
    with pytest.raises(gdfast.DivergenceError):
        gdfast.fit(*with_wild_targets(1e12), loss=gdfast.losses.Huber(), **run)


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
def test_a_tiny_penalised_cost_is_not_taken_for_a_perfect_fit():
    X = np.random.default_rng(0).normal(2e9, 7e5, (100, 9))
    cost = {"loss": "softmax", "l1": 1e-6, "fit_intercept": False}
    result = gdfast.fit(X, np.zeros(100), method="batch", **cost)
    lowest = gdfast.fit(X, np.zeros(100), **cost).loss
    assert not result.converged or result.loss <= lowest * (1 + 2e-8)


@textbook
def test_separable_classes_are_named_before_the_steps_show_it(method):
    X = np.random.default_rng(0).normal(size=(500, 3))
    run = {"method": method, "learning_rate": 0.01, "max_epochs": 100, "random_state": 0}
    with pytest.warns(gdfast.ConvergenceWarning, match="separable"):
        assert gdfast.fit(X, X[:, 0] > 0, loss="logistic", **run).stop_reason == "no_minimum"
