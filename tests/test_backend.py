"""`Objective`, and the optimizers on a caller's arrays."""

import tracemalloc

import numpy as np
import pytest
import reference
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from reference import LOSSES, problem
from scipy.sparse import csr_array

import gdfast
from gdfast.optimizers import Adam, Momentum


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, csr_array])
@pytest.mark.parametrize("loss", [*LOSSES, "several"], ids=str)
def test_derivatives_agree_with_finite_differences(loss, store, fit_intercept):
    X, y = problem(loss)
    if loss == "several":
        loss, y = "squared", np.column_stack([y, y * y])
    cost = {
        "l2": 0.1,
        "l1": 0.05,
        "sample_weight": np.arange(60) % 3,
        "fit_intercept": fit_intercept,
    }
    objective = gdfast.Objective(store(X), y, loss=loss, **cost)
    theta, along = np.random.default_rng(1).normal(0, 0.5, (2, objective.n_params))
    above, below = (objective.value_and_grad(theta + step * along) for step in (1e-6, -1e-6))
    assert_allclose(objective.value_and_grad(theta)[1] @ along, (above[0] - below[0]) / 2e-6, 1e-6)
    assert_allclose(objective.hessp(theta, along), (above[1] - below[1]) / 2e-6, atol=1e-7)


def test_flat_parameters_are_the_coefficients_then_the_intercepts():
    X, y = problem("softmax")
    result = gdfast.fit(X, y, loss="softmax", l2=0.1)
    theta = np.append(result.coef, result.intercept)
    value, gradient = gdfast.Objective(X, y, **result.cost_keywords()).value_and_grad(theta)
    assert_allclose(value, result.loss)
    assert abs(gradient).max() < 1e-9


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, csr_array])
@pytest.mark.parametrize("rows", [[59, 3, 3], np.uint8([7]), slice(5, 50, 2), np.arange(60) > 40])
def test_rows_out_and_step(rows, store):
    X, y = problem()
    weights, theta, out = np.arange(60) + 1.0, np.linspace(-1, 1, 6), np.empty(6)
    objective = gdfast.Objective(store(X), y, l2=0.1, sample_weight=weights)
    expected = reference.cost(
        X[rows], y[rows], theta[:-1], theta[-1], l2=0.1, sample_weight=weights[rows]
    )
    value, gradient = objective.value_and_grad(theta, rows=rows, out=out)
    assert gradient is out
    assert_allclose([value, *out], [expected[0], *np.append(*expected[1:])], atol=1e-13)
    for stepped in (theta.copy(), theta.astype(np.float32), theta.repeat(2)[::2]):
        objective.step(stepped, 0.3, rows=rows)
        assert_allclose(stepped, theta - 0.3 * out, atol=10 * np.finfo(stepped.dtype).eps)


def test_steps_with_l1_reach_the_exact_zeros():
    X, y = problem()
    objective, theta = gdfast.Objective(X, y, l1=0.2), np.zeros(6)
    for _ in range(500):
        objective.step(theta, 0.3)
    assert (theta == 0).any()
    assert_allclose(objective.value_and_grad(theta)[0], reference.minimum(X, y, "squared", l1=0.2))


def test_under_scipy():
    X, y = problem("logistic")
    objective = gdfast.Objective(X, y, loss="logistic", l2=1e-4)
    found = scipy.optimize.minimize(
        objective.value_and_grad, np.zeros(6), jac=True, hessp=objective.hessp, method="trust-ncg"
    )
    assert_allclose(found.fun, reference.logistic(X, y, 1e-4), rtol=1e-7)


def test_objective_refuses_what_a_kernel_must_not_see():
    objective, theta = gdfast.Objective(*problem()), np.zeros(6)
    frozen = np.broadcast_to(0.0, 6)
    for message, keywords in {
        "rows holds 60": {"rows": [0, 60]},
        "rows holds -1": {"rows": [-1]},
        "rows must be row numbers": {"rows": [0.5]},
        "rows must be 1-D": {"rows": []},
        "out must have shape": {"out": np.zeros(5)},
        "out is written in place, so": {"out": [0.0] * 6},
        "out is written in place, but": {"out": frozen},
        "out must not share": {"out": theta},
        "theta must hold 6": {"theta": theta[1:]},
        "theta contains NaN": {"theta": theta * np.nan},
    }.items():
        with pytest.raises((ValueError, TypeError, IndexError), match=message):
            objective.value_and_grad(**{"theta": theta, **keywords})
    with pytest.raises(ValueError, match="read-only"):
        objective.step(frozen, 0.1)
    with pytest.raises(ValueError, match="learning_rate"):
        objective.step(theta, np.nan)
    with pytest.raises(ValueError, match="direction must hold 6"):
        objective.hessp(theta, np.zeros(7))


def test_weight_decay_is_decoupled():
    params, adam = np.array([2.0, -4.0]), Adam(weight_decay=0.1)
    adam.step(params, [100.0, 0.0], adam.init(params), learning_rate=0.5)
    assert_allclose(params, [2 * 0.95 - 0.5, -4 * 0.95])


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, np.float16, lambda a: a.repeat(2, 1)[:, ::2], lambda a: a.astype(">f8")],
)
def test_any_float_array_is_updated_in_place(form):
    gradient = np.arange(12.0).reshape(3, 4)
    params, momentum = form(np.ones((3, 4))), Momentum(0.5)
    state = momentum.init(params)
    for _ in range(2):
        momentum.step(params, gradient, state, 0.25)
    assert_array_equal(params, 1 - 0.625 * gradient)


def test_an_optimizer_refuses_mismatched_arrays():
    params, adam = np.zeros(4), Adam()
    for message, arguments in {
        "grads must have shape": (params, np.zeros(5), adam.init(params), 0.1),
        "for other parameters": (params, params, adam.init(np.zeros(3)), 0.1),
        "another optimizer": (params, params, Momentum().init(params), 0.1),
        "state must come from init": (params, params, None, 0.1),
        "array of floats": (np.zeros(4, int), params, adam.init(params), 0.1),
        "learning_rate must be in": (params, params, adam.init(params), np.inf),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            adam.step(*arguments)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", [*reference.METHODS, "Objective"])
def test_x_is_never_copied(method, dtype):
    X, y = problem(n=100_000, d=60)
    X = (X + 500).astype(dtype)
    tracemalloc.start()
    if method == "Objective":
        gdfast.Objective(X, y).value_and_grad(np.zeros(61))
    else:
        gdfast.fit(X, y, method=method, max_epochs=3, tol=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * X.nbytes
