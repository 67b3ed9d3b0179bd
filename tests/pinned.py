"""Varied problems for the default solver, each as (X, y, the keywords of `fit`)."""

import numpy as np
import real_data
import scipy.sparse
from scipy.special import expit
from sklearn import datasets

from gdfast.losses import Huber, Quantile


def correlated(n, d):
    """Columns in units from 0.01 to 1,000, off centre, and scores of spread 2."""
    rng = np.random.default_rng(n + d)
    X = rng.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] += 0.9 * X[:, j - 1]
    scores = X @ rng.standard_normal(d)
    return (X + rng.uniform(-5, 5, d)) * 10 ** rng.uniform(-2, 3, d), 2 * scores / scores.std()


def independent(n, d):
    rng = np.random.default_rng(n + d)
    X = rng.standard_normal((n, d))
    return X, 2 * X @ rng.standard_normal(d) / np.sqrt(d)


def words(n, d, per_row=30):
    """Sparse rows of length 1, whose columns are used as unevenly as words are."""
    rng = np.random.default_rng(n + d)
    columns = (10 * (1 + d / 10) ** rng.random(n * per_row) - 10).astype(np.int32)
    values = rng.uniform(0.5, 1.5, n * per_row) / np.sqrt(per_row)
    X = scipy.sparse.coo_array((values, (np.arange(n).repeat(per_row), columns)), (n, d)).tocsr()
    return X, 3 * (X @ rng.standard_normal(d))


def generated(make, n, d, loss="squared", **keywords):
    def build():
        X, scores = make(n, d)
        rng = np.random.default_rng(0)
        y = scores + rng.standard_normal(n)
        if loss in ("logistic", "hinge", "squared_hinge"):
            y = rng.random(n) < expit(scores)
        elif loss == "softmax":
            y = np.digitize(y, [-2, -0.5, 0.5, 2])
        elif loss == "poisson":
            y = rng.poisson(np.exp(scores / 4 + 1))
        return X, y, {"loss": loss, **keywords}

    return build


def real(load, **keywords):
    return lambda: (*load(), keywords)


def diabetes():
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def cancer():
    return datasets.load_breast_cancer(return_X_y=True)


def digits():
    return datasets.load_digits(return_X_y=True)


def wine():
    return datasets.load_wine(return_X_y=True)


def dear_diamonds():
    X, price = real_data.diamonds(2)
    return X, price > np.median(price)


def doctor_visits():
    return real_data.table("COUNT", "rwm5yr", "docvis")


PROBLEMS = {
    "diabetes": real(diabetes),
    "diabetes, lasso": real(diabetes, l1=1.0),
    "diabetes, Huber": real(diabetes, loss=Huber(5.0)),
    "diabetes, quantile": real(diabetes, loss=Quantile(0.8)),
    "cancer, logistic": real(cancer, loss="logistic", l2=1e-4),
    "cancer, logistic with L1": real(cancer, loss="logistic", l1=1e-3),
    "cancer, hinge": real(cancer, loss="hinge", l2=1e-3),
    "cancer, squared hinge": real(cancer, loss="squared_hinge", l2=1e-3),
    "wine, softmax with L1": real(wine, loss="softmax", l1=1e-2),
    "digits, softmax": real(digits, loss="softmax", l2=1e-3),
    "diamonds": real(real_data.diamonds),
    "diamonds, logistic": real(dear_diamonds, loss="logistic", l2=1e-5),
    "doctor visits, Poisson": real(doctor_visits, loss="poisson", l2=1e-5),
    "tall": generated(correlated, 200_000, 40),
    "tall, lasso": generated(correlated, 100_000, 60, l1=0.05),
    "tall, logistic": generated(correlated, 200_000, 40, "logistic"),
    "tall, Poisson": generated(correlated, 200_000, 20, "poisson"),
    "tall, softmax": generated(correlated, 50_000, 20, "softmax", l2=1e-5),
    "tall, Huber": generated(correlated, 100_000, 20, Huber(1.0)),
    "tall, median": generated(correlated, 100_000, 10, Quantile(0.5)),
    "tall, hinge": generated(independent, 50_000, 40, "hinge", l2=2e-5),
    "independent, logistic": generated(independent, 10_000, 400, "logistic", l2=1e-4),
    "square, ridge": generated(correlated, 2600, 2200, l2=4e-4),
    "wide, ridge": generated(correlated, 200, 3000, l2=5e-3),
    "wide, logistic": generated(independent, 200, 3000, "logistic", l2=5e-3),
    "wide, lasso": generated(independent, 200, 2000, l1=0.05),
    "words, ridge": generated(words, 20_000, 10_000, l2=5e-5),
    "words, logistic": generated(words, 20_000, 10_000, "logistic", l2=5e-5),
    "words, logistic with L1": generated(words, 20_000, 10_000, "logistic", l1=1e-4),
    "words, softmax": generated(words, 10_000, 5000, "softmax", l2=1e-4),
    "words, hinge": generated(words, 10_000, 10_000, "hinge", l2=1e-4),
    "hashed, logistic": generated(words, 3000, 2**20, "logistic", l2=3e-4),
}
