"""Generated cases against the reference. GDFAST_CASES sets how many each property gets."""

import os
import warnings

import numpy as np
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import LOSSES, SMOOTH, parameters, problem
from test_kernels import STORAGE

import gdfast

seeded = settings(
    max_examples=int(os.environ.get("GDFAST_CASES", "150")),
    derandomize=True,
    deadline=None,
    database=None,
)


@st.composite
def cases(draw, losses=LOSSES):
    """(X in float64, the same values in some storage, y, the keywords of a cost)"""
    loss, n, d = draw(st.sampled_from(losses)), draw(st.integers(1, 90)), draw(st.integers(1, 40))
    seed, density = draw(st.integers(0, 10**6)), draw(st.sampled_from([0.02, 0.3, 1.0]))
    X, y = problem(loss, n, d, seed, density, k=draw(st.integers(2, 9)))
    X = X.astype(draw(st.sampled_from([np.float32, np.float64])))
    cost = {"loss": loss, "l2": draw(st.sampled_from([1e-3, 0.1, 3.0])), "sample_weight": None}
    if draw(st.booleans()):
        cost["sample_weight"] = np.append(1.0, np.random.default_rng(seed).integers(0, 4, n - 1))
    return X.astype(float), draw(st.sampled_from(STORAGE))(X), y, cost


def fit(X, y, **cost):
    """The fit, or None where an intercept can lower the cost for ever."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no finite minimum")
        result = gdfast.fit(X, y, **cost)
    return result if result.converged else None


@seeded
@given(cases(), st.data())
def test_gradients_on_any_rows(case, data):
    X, stored, y, cost = case
    rows = [0, *data.draw(st.lists(st.integers(0, len(y) - 1), max_size=80))]
    theta = np.random.default_rng(0).normal(
        0, 0.4, (reference.outputs(y, cost["loss"]), X.shape[1] + 1)
    )
    value, gradient = gdfast.Objective(stored, y, **cost).value_and_grad(theta, rows)
    if cost["sample_weight"] is not None:
        cost["sample_weight"] = cost["sample_weight"][rows]
    expected = reference.cost(X[rows], y[rows], theta[:, :-1], theta[:, -1], **cost)
    assert_allclose(value, expected[0], rtol=1e-11, atol=1e-13)
    assert_allclose(gradient, np.column_stack(expected[1:]), rtol=1e-11, atol=1e-12)


@seeded
@given(cases(), st.integers(1, 100), st.booleans())
def test_textbook_iterates(case, batch_size, average):
    X, stored, y, cost = case
    run = {"scale": False, "shuffle": False, "tol": None, "max_epochs": 2, "average": average}
    result = gdfast.fit(
        stored, y, method="minibatch", batch_size=batch_size, learning_rate=0.002, **run, **cost
    )
    path = reference.iterates(X, y, 0.002, batch_size, 2, **cost)
    assert_allclose(parameters(result), path.mean(axis=0) if average else path[-1], atol=1e-11)


@seeded
@given(cases(SMOOTH), st.sampled_from([0, 0.003, 0.1]))
def test_the_default_meets_the_optimality_conditions(case, l1):
    X, stored, y, cost = case
    if result := fit(stored, y, l1=l1, **cost):
        _, slope, level = reference.cost(X, y, result.coef, result.intercept, **cost)
        coef = np.atleast_2d(result.coef)
        assert_allclose(
            np.where(coef, slope + l1 * np.sign(coef), slope - slope.clip(-l1, l1)), 0, atol=1e-6
        )
        assert_allclose(level, 0, atol=1e-6)
    else:
        assert (
            len(np.unique(y if cost["sample_weight"] is None else y[cost["sample_weight"] > 0]))
            == 1
        )


@seeded
@given(cases(), st.integers(-12, 12))
def test_units_row_order_repeats_and_storage_leave_the_minimum_alone(case, exponent):
    X, stored, y, cost = case
    counts = (
        np.ones(len(y), int) if cost["sample_weight"] is None else cost["sample_weight"].astype(int)
    )
    rows = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(counts))
    unit = 10.0**exponent
    one = fit(stored, y, **cost)
    other = fit(X[rows] * unit, y[rows], loss=cost["loss"], l2=cost["l2"] * unit**2)
    assert (one is None) == (other is None)
    if one:
        assert_allclose(
            one.loss, other.loss, rtol=1e-8 if cost["loss"] in SMOOTH else 2e-5, atol=1e-13
        )


@seeded
@given(cases(), st.sampled_from(reference.METHODS[1:]), st.sampled_from([0, 0.01]))
def test_automatic_steps_are_the_same_in_any_storage(case, method, l1):
    X, stored, y, cost = case
    run = {"method": method, "max_epochs": 2, "tol": None, "random_state": 0, "l1": l1, **cost}
    one, other = gdfast.fit(stored, y, **run), gdfast.fit(X, y, **run)
    assert np.isfinite(parameters(one)).all()
    if cost["loss"] in SMOOTH:  # rounding can put a row on either side of a kink
        assert_allclose(one.loss, other.loss, rtol=1e-7, atol=1e-12)
