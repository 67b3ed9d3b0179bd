import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdfast
from gdfast.schedules import (
    Constant,
    Cosine,
    Exponential,
    InverseScaling,
    Linear,
    ReduceOnPlateau,
    Step,
    Warmup,
)

FORMULAS = {
    Constant(0.2): lambda t: 0.2,
    InverseScaling(0.2, 0.25): lambda t: 0.2 / (1 + t) ** 0.25,
    Step(0.2, 3, 0.1): lambda t: 0.2 * 0.1 ** (t // 3),
    Exponential(0.2, 0.9): lambda t: 0.2 * 0.9**t,
    Linear(0.2, 8, 0.04): lambda t: max(0.2 - 0.02 * t, 0.04),
    Cosine(0.2, 8): lambda t: 0.1 + 0.1 * math.cos(math.pi * min(t / 8, 1)),
    Warmup(Exponential(0.2, 0.9), 4): lambda t: 0.05 * (t + 1) if t < 4 else 0.2 * 0.9 ** (t - 4),
    Warmup(0.2, 2): lambda t: min(0.1 * (t + 1), 0.2),
}


def rates_used(schedule, epochs):
    """Each step moves the intercept by the rate, since the quantile's slope is constant."""
    result = gdfast.fit(
        np.zeros((4, 1)),
        np.full(4, 1e6),
        loss=gdfast.losses.Quantile(0.5),
        method="stochastic",
        learning_rate=schedule,
        max_epochs=epochs,
        tol=None,
        record="step",
    )
    return 2 * np.diff(result.history.params[:, -1], prepend=0)


@pytest.mark.parametrize("schedule", FORMULAS, ids=repr)
def test_schedules_are_their_formulas(schedule):
    expected = [FORMULAS[schedule](t) for t in range(12)]
    assert_allclose([schedule(t) for t in range(12)], expected, atol=1e-15)
    assert_allclose(rates_used(pickle.loads(pickle.dumps(schedule)), 3), expected, atol=1e-14)


def test_a_function_is_called_with_each_step_number():
    assert_allclose(rates_used(lambda step: [3, 1, 4, 1][step], 1), [3, 1, 4, 1])


@pytest.mark.parametrize("wrap", [lambda schedule: schedule, lambda schedule: Warmup(schedule, 1)])
def test_a_plateau_cuts_the_rate(wrap):
    schedule = wrap(ReduceOnPlateau(0.8, factor=0.5, patience=2))
    for _ in range(2):  # it keeps no state between runs
        assert_allclose(rates_used(schedule, 7)[::4], [0.8, 0.8, 0.8, 0.4, 0.4, 0.2, 0.2])
