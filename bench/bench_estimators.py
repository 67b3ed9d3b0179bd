"""The scikit-learn interface, and `minimize`."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.optimize
from cases import Shape, Text, nbytes, race, raw, standard
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier

import gdfast

BOTH = ["gdfast", "scikit-learn"]
CHUNKS = [Shape(256, 10), Shape(256, 100), Shape(256, 1000)]
CHUNKS += [Text(256, 50_000, 60), Text(256, 2**20, 60)]


@race(CHUNKS, BOTH, quick=["256 x 100"])
def test_regressor_partial_fit(measure, case, library):
    X, y, _ = standard(case)
    model = gdfast.GDRegressor() if library == "gdfast" else SGDRegressor(eta0=1e-3)
    measure(lambda: model.partial_fit(X, y))


@race(CHUNKS, BOTH)
def test_classifier_partial_fit(measure, case, library):
    X, y, _ = standard(case)
    labels = (y > np.median(y)).astype(int)
    model = gdfast.GDClassifier() if library == "gdfast" else SGDClassifier(loss="log_loss")
    model.partial_fit(X, labels, classes=[0, 1])
    measure(lambda: model.partial_fit(X, labels))


@race(
    [
        Shape(1, 50),
        Shape(1_000_000, 50),
        Shape(1_000_000, 7, "fortran"),
        Text(200_000, 50_000, 60),
        Text(2, 2**20, 60),
    ],
    BOTH,
    quick=["1 x 50", "1,000,000 x 50"],
)
def test_predict(measure, case, library):
    X, y, _ = standard(case)
    model = gdfast.GDRegressor(l2=1e-3) if library == "gdfast" else SGDRegressor()
    model.fit(X[:1000], y[:1000])
    measure(lambda: model.predict(X), data_bytes=nbytes(X))


@race([Shape(1000, 8), Shape(300_000, 60)], BOTH, quick=["300,000 x 60"])
def test_frame_fit(measure, case, library):
    X, y, _ = raw(case)
    frame = pd.DataFrame({f"x{j}": column for j, column in enumerate(X.T)}).copy()
    model = gdfast.GDRegressor(l2=1 / len(y)) if library == "gdfast" else Ridge()
    measure(lambda: model.fit(frame, y), data_bytes=nbytes(X))


@race([2, 100], ["gdfast", "SciPy L-BFGS-B"], quick=["2"])
def test_rosenbrock(measure, case, library):
    def cost(x):
        bend, slack = x[1:] - x[:-1] ** 2, 1 - x[:-1]
        gradient = np.zeros(case)
        gradient[:-1] = -400 * x[:-1] * bend - 2 * slack
        gradient[1:] += 200 * bend
        return 100 * (bend @ bend) + slack @ slack, gradient

    start = np.resize([-1.2, 1.0], case)
    call = partial(gdfast.minimize, cost, start)
    if library != "gdfast":
        to_rounding = {"method": "L-BFGS-B", "options": {"ftol": 0, "gtol": 1e-12}}
        call = partial(scipy.optimize.minimize, cost, start, jac=True, **to_rounding)
    measure(call, lambda result: cost(result.x)[0])


@race(["digits"], BOTH, quick=["digits"])
def test_neural_network(measure, case, library):
    """The error is the share of held-out digits that are misread."""
    example = runpy.run_path(Path(__file__).parents[1] / "docs/examples/neural_network.py")
    X, held_out, y, answers = example["digits"]()
    model = MLPClassifier(
        example["HIDDEN"],
        batch_size=example["BATCH_SIZE"],
        learning_rate_init=example["RATE"],
        max_iter=example["EPOCHS"],
        n_iter_no_change=example["EPOCHS"],
        random_state=0,
    )
    train = example["train"] if library == "gdfast" else lambda X, y: model.fit(X, y).predict
    measure(lambda: train(X, y), lambda predict: np.mean(predict(held_out) != answers))
