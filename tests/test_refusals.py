"""Bad input gets an error that names its cause, and reaches no kernel."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
import scipy.sparse
from reference import problem

import gdfast
from gdfast import losses, optimizers, schedules

X, y = problem(n=20, d=3)
ENTRIES = {
    **{method: {"method": method} for method in reference.METHODS},
    "unscaled": {"method": "stochastic", "scale": False, "learning_rate": 0.01, "tol": None},
}


def with_entry(array, place, value, dtype=float):
    changed = np.array(array, dtype)
    changed[place] = value
    return changed


def spoilt(part, place, value, form="csr"):
    matrix = scipy.sparse.csr_array(X).asformat(form)
    getattr(matrix, part)[place] = value
    return matrix


BAD_DATA = {
    "X contains NaN.*row 7, column 2": {"X": with_entry(X, (7, 2), np.nan)},
    "X contains infinity at row 19, column 0": {"X": with_entry(X, (19, 0), -np.inf, "f4")},
    "X contains NaN.*row 0, column 1": {"X": spoilt("data", 1, np.nan)},
    "X contains NaN.*row 3": {"X": with_entry(X, 3, np.nan), "sample_weight": np.arange(20) != 3},
    "X contains NaN.*row 2, column 1 .'b'": {
        "X": pd.DataFrame(with_entry(X, (2, 1), np.nan), columns=list("abc")).astype("Float64")
    },
    "X contains NaN.*row 1": {"X": pl.DataFrame({"a": [1, None] * 10})},
    "X contains a masked value at row 4, column 1": {"X": np.ma.masked_equal(X, X[4, 1])},
    "X has 'n/a' at row 5, column 1": {"X": with_entry(X, (5, 1), "n/a", object)},
    "X must hold real.*'n/a' at row 5": {"X": with_entry(X, (5, 1), "n/a", object).tolist()},
    "X must hold real.*column 'town'": {"X": pd.DataFrame({"a": y, "town": "Ely"})},
    "X must hold real.*column 'kind'": {"X": pd.DataFrame({"kind": [1, 2] * 10}, dtype="category")},
    "X must hold real.*column 'day'": {"X": pl.DataFrame({"day": ["Monday"] * 20})},
    "X must hold real.*Complex": {"X": X + 0j},
    "X must have the same length": {"X": [[1, 2], [3]]},
    "X must be 2-D": {"X": X[:, 0]},
    "X has no rows": {"X": X[:0], "y": y[:0]},
    "X has no columns": {"X": X[:, :0]},
    "X is malformed.*hold 3 for row 1": {"X": spoilt("indices", 5, 3)},
    "X is malformed.*hold -1": {"X": spoilt("indices", 0, -1)},
    "X is malformed.*hold 20": {"X": spoilt("indices", 0, 20, "csc")},
    "X is malformed.*outside": {"X": spoilt("col", 0, 10**6, "coo")},
    "X is malformed: indptr": {"X": spoilt("indptr", 3, 10**6)},
    "X is malformed: indptr must": {"X": spoilt("indptr", -1, 61)},
    "X has 20 rows, but y": {"y": y[1:]},
    "y contains NaN.*row 3": {"y": with_entry(y, 3, np.nan)},
    "y must be an array": {"y": None},
    "y must be one column": {"y": np.ones((20, 2)), "loss": "poisson"},
    "y must be all 0 or 1.*got 2 at row 2": {"y": np.arange(20), "loss": "logistic"},
    "y must be all 0 or 1.*got 0 at row 1": {"y": np.arange(20) % 3 - 1, "loss": "hinge"},
    "y must be non-negative.*row 0": {"y": np.arange(20) - 1, "loss": "poisson"},
    "y must be integers.*got 0.5 at row 1": {"y": np.arange(20) / 2, "loss": "softmax"},
    "y must be integers.*1e.09 at row 4": {"y": with_entry(0 * y, 4, 1e9), "loss": "softmax"},
    "sample_weight is negative.*row 6": {"sample_weight": with_entry(y * y, 6, -1)},
    "sample_weight contains infinity at row 6": {"sample_weight": with_entry(y * y, 6, np.inf)},
    "sample_weight has shape": {"sample_weight": np.ones(19)},
    "sample_weight must have a finite sum": {"sample_weight": np.zeros(20)},
    "l2 must be in": {"l2": -1},
    "l1 must be in": {"l1": np.nan},
    "loss must be one of": {"loss": "huber"},
    "fit_intercept must be": {"fit_intercept": "no"},
    "n_jobs must not be 0": {"n_jobs": 0},
}


@pytest.mark.parametrize("entry", [*ENTRIES, "Objective"])
@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data(message, entry):
    call = gdfast.Objective if entry == "Objective" else gdfast.fit
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"X": X, "y": y, **ENTRIES.get(entry, {}), **BAD_DATA[message]})


BAD_SETTINGS = {
    "method must be one of": {"method": "sgd"},
    'no learning_rate.*"batch", "stochastic" or "minibatch"': {"learning_rate": 0.1},
    'no optimizer.*"batch"': {"optimizer": optimizers.Adam()},
    'batch_size is for method="minibatch"': {"batch_size": 8},
    "batch_size must be at least 1": {"method": "minibatch", "batch_size": 0},
    "batch_size must be an integer": {"method": "minibatch", "batch_size": 2.5},
    "learning_rate must be in .0": {"method": "batch", "learning_rate": np.nan},
    "learning_rate must be in": {"method": "batch", "learning_rate": -0.1},
    'learning_rate must be "auto"': {"method": "batch", "learning_rate": "optimal"},
    "got nan at step 3": {"method": "batch", "learning_rate": lambda t: np.nan if t == 3 else 0.1},
    "optimizer must be an instance": {"method": "batch", "optimizer": "adam"},
    "tol must be in": {"tol": -1},
    "max_epochs must be at least 1": {"max_epochs": 0},
    "record must be one of": {"record": True},
    "record='step' would take": {
        "method": "stochastic",
        "record": "step",
        "tol": None,
        "max_epochs": 10**9,
    },
    "callback must be a function": {"callback": 3},
    "random_state must be": {"method": "stochastic", "random_state": "seed"},
    "init must be a Result": {"init": np.zeros(4)},
    "init must have a coef of shape .3,.": {"init": (np.zeros(4), 0)},
    "init contains NaN": {"init": (np.zeros(3), np.nan)},
    "init has an intercept": {"init": (np.zeros(3), 1), "fit_intercept": False},
    "validation must be": {"validation": X},
    "validation has 2 columns": {"validation": (X[:, :2], y)},
    "in validation: X contains NaN": {"validation": (X * np.nan, y)},
    "too large or too small to square in column 0": {"X": X * 1e200},
    "too large or too small": {"X": X * 1e-200},
    "the cost overflows": {"y": y * 1e200},
    "skips most labels": {"y": np.arange(20) * 3000, "loss": "softmax"},
    "coefficients would take": {"X": scipy.sparse.csr_array((20, 10**9))},
}


@pytest.mark.parametrize("message", BAD_SETTINGS)
def test_bad_settings(message):
    with pytest.raises((ValueError, TypeError), match=message):
        gdfast.fit(**{"X": X, "y": y, **BAD_SETTINGS[message]})


def test_a_nan_outside_the_sample_is_found():
    large, targets = problem(n=300_000, d=10)
    for row in (0, 123_457):
        with pytest.raises(ValueError, match=f"row {row}, column 4"):
            gdfast.fit(with_entry(large, (row, 4), np.nan), targets)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (losses.Huber, {"delta": 0}),
        (losses.Quantile, {"q": 1}),
        (optimizers.Momentum, {"momentum": 1}),
        (optimizers.AdaGrad, {"eps": 0}),
        (optimizers.RMSProp, {"decay": -0.1}),
        (optimizers.Adam, {"beta2": np.nan}),
        (schedules.InverseScaling, {"rate": 0.1, "power": -1}),
        (schedules.Step, {"rate": 0.1, "every": 0}),
        (schedules.Exponential, {"rate": 0.1, "decay": 1.1}),
        (schedules.Cosine, {"rate": 0.1, "steps": 0}),
        (schedules.ReduceOnPlateau, {"rate": 0.1, "factor": 1}),
    ],
)
def test_settings_out_of_range(make, settings):
    with pytest.raises(ValueError, match=f"{list(settings)[-1]} must be"):
        make(**settings)


def test_predict_checks_its_rows():
    result = gdfast.fit(pd.DataFrame(X, columns=list("abc")), y)
    for message, rows in {
        "X has 2 columns, but the fit had 3": X[:, :2],
        "NaN.*row 2": with_entry(X, (2, 0), np.nan),
        "same order": pd.DataFrame(X, columns=list("bac")),
        r"\['c', 'z'\] are not in both": pl.DataFrame(X, schema=list("abz")),
    }.items():
        with pytest.raises(ValueError, match=message):
            result.predict(rows)
    with pytest.raises(ValueError, match="no probabilities"):
        result.predict_proba(X)
