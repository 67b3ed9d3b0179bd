"""Five epochs through `fit`, with its checks, shuffling and cost history counted."""

import loops
import numpy as np
import pytest
from cases import Shape, Text, nbytes, race, standard
from sklearn.linear_model import SGDRegressor

import gdfast
from gdfast import optimizers, schedules

EPOCHS = 5
SIZES = [(2_000_000, 10), (500_000, 100), (50_000, 1000), (10_000, 10), (10_000, 50), (1000, 1000)]
SHAPES = [Shape(*size, form) for form in ("", "float32") for size in SIZES]
TEXTS = [Text(500_000, 50_000, 60), Text(500_000, 200_000, 8), Text(20_000, 30_000, 400)]


def run_gdfast(X, y, **keywords):
    def call():
        result = gdfast.fit(X, y, max_epochs=EPOCHS, tol=None, random_state=0, **keywords)
        return result.coef, result.intercept

    return call


def excess(X, y, **cost):
    """How far (coef, intercept) is above the minimum, relative to it."""
    objective, lowest = gdfast.Objective(X, y, **cost), gdfast.fit(X, y, **cost).loss
    return lambda answer: objective.value_and_grad(np.append(*answer))[0] / lowest - 1


def stochastic(measure, case, library, l2):
    X, y, weights = standard(case)
    rate = 0.05 if isinstance(case, Text) else 0.05 / case.columns
    cost = {"l2": l2, "sample_weight": weights}
    if library == "gdfast":
        call = run_gdfast(X, y, method="stochastic", learning_rate=rate, scale=False, **cost)
    elif library == "gdfast default":
        call = run_gdfast(X, y, method="stochastic", **cost)
    elif library == "Numba":
        if weights is not None:
            pytest.skip("written without weights")
        call = lambda: loops.numba_loops()[1](X, y, rate, EPOCHS)  # noqa: E731
    else:
        model = SGDRegressor(
            alpha=l2, learning_rate="constant", eta0=rate, max_iter=EPOCHS, tol=None, random_state=0
        )
        call = lambda: (model.fit(X, y, sample_weight=weights).coef_, model.intercept_)  # noqa: E731
    measure(call, excess(X, y, **cost), nbytes(X))


@race(
    [*SHAPES, Shape(200_000, 33, "fortran"), Shape(200_000, 33, "weighted")],
    ["gdfast", "gdfast default", "SGDRegressor", "Numba"],
    quick=["10,000 x 50"],
)
def test_stochastic(measure, case, library):
    stochastic(measure, case, library, l2=1e-4 * (case.columns >= case.rows))


@race(TEXTS, ["gdfast", "gdfast default", "SGDRegressor"], quick=[str(TEXTS[2])])
def test_sparse_stochastic(measure, case, library):
    stochastic(measure, case, library, l2=1e-5)


def minibatch(measure, shape, batch_size, library):
    X, y, _ = standard(shape)
    rate = 0.05 * min(batch_size / shape.columns, 4.0)
    keywords = {"method": "minibatch", "batch_size": batch_size}
    if library == "gdfast":
        call = run_gdfast(X, y, learning_rate=rate, scale=False, **keywords)
    elif library == "gdfast default":
        call = run_gdfast(X, y, **keywords)
    elif library == "NumPy":
        call = lambda: loops.numpy_epochs(X, y, rate, batch_size, EPOCHS)  # noqa: E731
    else:
        call = loops.jax_epochs(X, y, rate, batch_size, EPOCHS)
    measure(call, excess(X, y, l2=1e-4 * (shape.columns >= shape.rows)), nbytes(X))


@race(SHAPES, ["gdfast", "gdfast default", "NumPy", "JAX"], quick=["10,000 x 50"])
def test_batch_32(measure, case, library):
    minibatch(measure, case, 32, library)


@race([2, 7, 256, 4096], ["gdfast", "NumPy", "JAX"], quick=["256"])
def test_batch_size(measure, case, library):
    minibatch(measure, Shape(100_000, 43), case, library)


@race(["Momentum", "AdaGrad", "RMSProp", "Adam"], ["gdfast", "NumPy"], quick=["Adam"])
def test_optimizer(measure, case, library):
    X, y, _ = standard(Shape(50_000, 43))
    rate = 0.1 if case == "AdaGrad" else 1e-3
    if library == "gdfast":
        keywords = {"optimizer": getattr(optimizers, case)(), "learning_rate": rate}
        call = run_gdfast(X, y, method="minibatch", scale=False, **keywords)
    else:
        call = lambda: loops.numpy_epochs(X, y, rate, 32, EPOCHS, loops.numpy_rule(case, rate, 44))  # noqa: E731
    measure(call, excess(X, y))


SCHEDULES = {
    "InverseScaling": schedules.InverseScaling(0.01, 0.25),
    "Step": schedules.Step(0.003, 100_000),
    "Exponential": schedules.Exponential(0.003, 0.99999),
    "Linear": schedules.Linear(0.003, 500_000),
    "Cosine": schedules.Cosine(0.003, 500_000),
    "Warmup": schedules.Warmup(schedules.InverseScaling(0.01, 0.25), 1000),
    "ReduceOnPlateau": schedules.ReduceOnPlateau(0.0003),
    "function": lambda step: 0.01 / (1 + step) ** 0.25,
}


@race(SCHEDULES, ["gdfast", "SGDRegressor"], quick=["InverseScaling"])
def test_schedule(measure, case, library):
    """The peer runs its default schedule, the one most like all of these."""
    X, y, _ = standard(Shape(100_000, 43))
    call = run_gdfast(X, y, method="stochastic", scale=False, learning_rate=SCHEDULES[case])
    if library == "SGDRegressor":
        model = SGDRegressor(alpha=0, max_iter=EPOCHS, tol=None, random_state=0)
        call = lambda: (model.fit(X, y).coef_, model.intercept_)  # noqa: E731
    measure(call, excess(X, y))
