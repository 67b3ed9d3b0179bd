"""Inputs that break descent elsewhere, for every method."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import cost_of, parameters, problem

import gdfast

methods = pytest.mark.parametrize("method", reference.METHODS)
EXCESS = {"auto": 1e-10, "batch": 1e-8, "stochastic": 1e-4, "minibatch": 1e-4}


def fit(X, y, method="auto", **keywords):
    return gdfast.fit(X, y, method=method, random_state=0, **keywords)


def assert_exact(X, y, method):
    result = fit(X, y, method)
    lowest, X = reference.least_squares(X, y), reference.dense(X)
    assert result.converged
    assert cost_of(result, X, y) - lowest <= EXCESS[method] * lowest + 1e-16 * np.mean(y**2.0)
    return result


@methods
@pytest.mark.parametrize("y_unit", [1, 1e15, 1e-4])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_wild_units(store, y_unit, method):
    X, y = problem()
    units = np.array([1e-17, 1e-5, 1, 1e9, 1e20])
    result = assert_exact(store(X * units), y * y_unit, method)
    assert_allclose(result.coef * units / y_unit, fit(X, y, method).coef, atol=1e-6)


@methods
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (3000, np.float32)])
def test_a_mean_far_above_the_spread(offset, dtype, store, method):
    X, y = problem()
    X = (X + offset).astype(dtype)
    near = fit(X.astype(float) - offset, y, method)
    assert_allclose(fit(store(X), y, method).coef, near.coef, atol=1e-7)


@methods
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_constant_columns_get_no_coefficient(store, method):
    X, y = problem()
    X = np.column_stack([np.ones(60), X, np.full(60, 0.1), np.zeros(60)])
    assert_array_equal(assert_exact(store(X), y, method).coef[[0, -2, -1]], 0)
    own_ones = fit(store(X[:, :-2]), y, method, fit_intercept=False)
    assert own_ones.intercept == 0
    assert own_ones.loss <= (1 + EXCESS[method]) * reference.least_squares(X, y)


@methods
@pytest.mark.parametrize("kind", ["duplicate", "sum", "one-hot", "wide"])
def test_collinear_columns_get_moderate_coefficients(kind, method):
    X, y = problem(n=8, d=30) if kind == "wide" else problem()
    extra = {"sum": X[:, 0] + 3 * X[:, 1], "one-hot": np.eye(3)[np.arange(len(y)) % 3]}
    X = np.column_stack([X, extra.get(kind, X[:, 0])])
    assert abs(assert_exact(X, y, method).coef).max() < 10


@methods
@pytest.mark.parametrize(
    "kind", ["one row", "four rows", "one column", "constant y", "zeros", "perfect"]
)
def test_tiny_and_degenerate_problems(kind, method):
    X, y = problem(n={"one row": 1, "four rows": 4}.get(kind, 60), d=1 + (kind != "one column"))
    y = {"constant y": 0 * y + 3.3, "zeros": 0 * y, "perfect": X.sum(axis=1) + 1}.get(kind, y)
    assert_exact(X, y, method)


def test_raw_polynomial_features():
    x = np.linspace(1900, 2000, 300)
    y = np.sin(x / 15) + np.random.default_rng(0).normal(0, 0.1, 300)
    lowest = reference.least_squares((x[:, None] - 1950) ** np.arange(1, 5), y)
    X = x[:, None] ** np.arange(1, 5)
    assert_allclose(cost_of(fit(X, y), X, y), lowest, rtol=1e-7)


@methods
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_weights_are_counts(loss, method):
    X, y = problem(loss)
    counts, cost = np.arange(60) % 4, {"loss": loss, "l2": 0.01}
    X[counts == 0] = 1e9  # absent, so of no consequence
    weighted = fit(X, y, method, sample_weight=counts, **cost)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), method, **cost)
    assert_allclose(weighted.loss, repeated.loss, rtol=EXCESS[method])
    larger = fit(X, y, method, sample_weight=1000 * counts, **cost)
    assert_allclose(parameters(larger), parameters(weighted), atol=1e-7)


@methods
def test_rows_sorted_by_label(method):
    X, y = problem("logistic", 3000)
    order = np.argsort(y)
    result = fit(X[order], y[order], method, loss="logistic")
    assert_allclose(result.loss, reference.logistic(X, y, 0), rtol=EXCESS[method])


@methods
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_separable_classes(loss, method):
    X = problem()[0]
    y = (X[:, 0] + X[:, 1] > 0.5).astype(int)
    X[:, 0] += y
    with pytest.warns(gdfast.ConvergenceWarning, match="l2"):
        result = fit(X, y, method, loss=loss)
    assert not result.converged
    assert np.isfinite(result.coef).all()
    assert_array_equal(result.predict(X), y)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_huge_scores(loss):
    objective = gdfast.Objective([[1e4], [-1e4]], [0, 1], loss=loss, fit_intercept=False)
    value, gradient = objective.value_and_grad([1.0] if loss == "logistic" else [0.0, 1.0])
    assert value == 1e4
    assert_array_equal(abs(gradient), 1e4)


def scrambled(X):
    """Each entry split in two, and each row's entries in falling order."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    starts = 2 * np.searchsorted(rows, np.arange(len(X) + 1))
    return scipy.sparse.csr_matrix(
        ((X[rows, columns] / 2).repeat(2), columns.repeat(2), starts), X.shape
    )


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    moved = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[:] = X
    return moved


def nullable(X):
    return pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "boolean", 3: "int8"})


FORMS = {
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=-1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "unmasked": np.ma.masked_invalid,
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("i8", "u1", "f2", "f4", "g")},
    "pandas": pd.DataFrame,
    "pandas bool": lambda X: pd.DataFrame(X).astype({2: bool}),
    "pandas nullable": nullable,
    "polars": pl.DataFrame,
    "polars mixed": lambda X: pl.DataFrame(X).cast({"column_0": pl.Int8, "column_2": pl.Boolean}),
    "csr int": lambda X: scipy.sparse.csr_array(X.astype(int)),
    "csr scrambled": scrambled,
    **{
        name: getattr(scipy.sparse, f"{name}_array") for name in ("csc", "coo", "lil", "dok", "bsr")
    },
}


def whole_numbers():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, (70, 5)) * (rng.random((70, 5)) < 0.6)
    X[:, 2], X[::9] = X[:, 2] > 0, 0
    return X.astype(float), X.sum(axis=1) + rng.integers(0, 5, 70).astype(float)


@methods
@pytest.mark.parametrize("form", FORMS)
def test_unusual_forms_of_x(form, method):
    X, y = whole_numbers()
    unusual, run = FORMS[form](X), {"max_epochs": 3, "tol": None, "l2": 0.01}
    entries = unusual.data.copy() if form.startswith("csr") else None
    result, clean = fit(unusual, y, method, **run), fit(X, y, method, **run)
    assert_allclose(parameters(result), parameters(clean), atol=1e-11)
    assert_allclose(result.predict(unusual), clean.predict(X), atol=1e-10)
    assert_array_equal(reference.dense(unusual), X)
    if entries is not None:
        assert_array_equal(unusual.data, entries)


@methods
@pytest.mark.parametrize(
    "form",
    [
        read_only,
        unaligned,
        list,
        pd.Series,
        pl.Series,
        pd.DataFrame,
        np.int32,
        lambda y: y[:, None],
    ],
)
def test_unusual_forms_of_y_and_weights(form, method):
    X, y = whole_numbers()
    run = {"max_epochs": 3, "tol": None}
    result = fit(X, form(y), method, sample_weight=form(y), **run)
    assert result.coef.shape == (5,)
    assert_array_equal(result.coef, fit(X, y, method, sample_weight=y, **run).coef)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_the_three_spellings_of_two_classes(loss):
    X, y = problem(loss)
    zero_one, booleans, signs = (fit(X, labels, loss=loss) for labels in (y, y > 0, 2 * y - 1))
    assert_array_equal(zero_one.coef, booleans.coef)
    assert_array_equal(zero_one.coef, signs.coef)
    assert_array_equal(signs.predict(X), 2 * zero_one.predict(X) - 1)
