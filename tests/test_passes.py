"""The default solver's passes on varied problems. Lower a figure when the solver improves."""

import pytest
from pinned import PROBLEMS

import gdfast

PASSES = {
    "diabetes": 2,
    "diabetes, lasso": 2,
    "diabetes, Huber": 16,
    "diabetes, quantile": 107,
    "cancer, logistic": 13,
    "cancer, logistic with L1": 12,
    "cancer, hinge": 18,
    "cancer, squared hinge": 13,
    "wine, softmax with L1": 23,
    "digits, softmax": 58,
    "diamonds": 6,
    "diamonds, logistic": 32,
    "doctor visits, Poisson": 15,
    "tall": 4,
    "tall, lasso": 7,
    "tall, logistic": 5,
    "tall, Poisson": 4,
    "tall, softmax": 25,
    "tall, Huber": 5,
    "tall, median": 16,
    "tall, hinge": 16,
    "independent, logistic": 11,
    "square, ridge": 17,
    "wide, ridge": 6,
    "wide, logistic": 35,
    "wide, lasso": 7,
    "words, ridge": 14,
    "words, logistic": 10,
    "words, logistic with L1": 15,
    "words, softmax": 12,
    "words, hinge": 8,
    "hashed, logistic": 19,
}
ROUNDING = 2  # passes that another instruction set's last bits can add


@pytest.mark.parametrize("name", PROBLEMS)
def test_passes_stay_within_a_tenth(name):
    X, y, keywords = PROBLEMS[name]()
    result = gdfast.fit(X, y, **keywords)
    assert result.converged
    assert result.n_epochs <= max(1.1 * PASSES[name], PASSES[name] + ROUNDING)
