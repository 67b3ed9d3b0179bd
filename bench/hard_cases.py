"""Problems that are large both ways, have many classes or kinks, or are barely penalised."""

from typing import NamedTuple

import numpy as np
import real_data
from scipy.fft import dct
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.datasets import load_digits
from solvers import Problem


def _power_law(rng, X):
    """Singular values like j^-0.9, in directions that mix all the columns."""
    X *= rng.permutation(X.shape[1]).clip(1).astype(np.float32) ** -0.9
    X = dct(X, norm="ortho", overwrite_x=True, workers=-1)
    X /= X[:100].std()
    return X


def _random_features(rng, X):
    """Of a Gaussian kernel on 15 inputs."""
    d = X.shape[1]
    angles = X[:, :15] @ rng.normal(0, 0.3, (15, d)) + rng.uniform(0, 2 * np.pi, d)
    return np.sqrt(2 / d) * np.cos(angles)


def _factors(rng, X):
    return X / 2 + rng.standard_normal((len(X), 60)) @ rng.normal(0, 0.12, (60, X.shape[1]))


COLUMNS = {
    "power law": _power_law,
    "random features": _random_features,
    "random walks": lambda rng, X: X.cumsum(axis=1) / np.float32(np.sqrt(X.shape[1])),
    "raw neighbours": lambda rng, X: lfilter([1], [1, -0.9], X),
    "raw factors": _factors,
}


class Table(NamedTuple):
    columns: str
    n: int
    d: int
    dtype: str
    l2: float

    def __str__(self):
        return f"{self.columns}, {self.n:,} x {self.d:,} {self.dtype}, l2={self.l2:g}"

    def problem(self, loss):
        rng = np.random.default_rng(self.n + self.d)
        X = COLUMNS[self.columns](rng, rng.standard_normal((self.n, self.d), np.float32))
        scores = X @ rng.standard_normal(self.d).astype(X.dtype)
        scores = 2 * (scores - scores.mean()) / scores.std()
        y = scores + rng.standard_normal(self.n)
        if loss == "logistic":
            y = rng.random(self.n) < expit(scores)
        if self.columns.startswith("raw"):
            X = (X + rng.uniform(-5, 5, self.d)) * 10 ** rng.uniform(-2, 3, self.d)
        return Problem(
            np.ascontiguousarray(X, self.dtype), y.astype(self.dtype), None, loss, self.l2
        )


class Embeddings(NamedTuple):
    """Class means under noise with a falling spectrum, off centre."""

    n: int
    d: int
    k: int
    form: str  # any of: normalised, uneven
    l2: float

    def __str__(self):
        return f"{self.n:,} x {self.d:,}, {self.k:,} classes, {self.form}, l2={self.l2:g}"

    def problem(self, loss):
        n, d, k = self[:3]
        rng = np.random.default_rng(n + d + k)
        shares = np.arange(1.0, k + 1) ** (-0.8 if "uneven" in self.form else 0)
        y = np.append(np.arange(k), rng.choice(k, n - k, p=shares / shares.sum()))
        sizes = np.arange(1.0, d + 1) ** -0.5
        mixing = sizes[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
        X = (rng.standard_normal((n, d)) + rng.normal(0, 4.5 / np.sqrt(d), (k, d))[y]) @ mixing
        X = X / X.std() + rng.normal(0, 0.7, d)
        if "normalised" in self.form:
            X /= np.linalg.norm(X, axis=1, keepdims=True)
        return Problem(X.astype(np.float32), y, None, loss, self.l2)


class Walks(NamedTuple):
    share: float  # of the least L1 penalty that zeroes every coefficient

    def __str__(self):
        return f"200 x 1,500 random walks, l1 at {self.share:g} of its largest"

    def problem(self, loss):
        rng = np.random.default_rng(7)
        X = rng.standard_normal((200, 1500)).cumsum(axis=1)
        y = X[:, rng.choice(1500, 8)] @ rng.standard_normal(8) + 3 * rng.standard_normal(200)
        largest = np.abs(X.T @ (y - y.mean())).max() / 200
        return Problem(X, y, None, loss, 0.0, self.share * largest)


def _halves(X, y):
    return X, (y < 10).astype(float)


REAL = {
    "digits": lambda: load_digits(return_X_y=True),
    "digits / 16": lambda: (load_digits().data / 16, load_digits().target),
    "news20": real_data.news20,
    "news20 in halves": lambda: _halves(*real_data.news20()),
    "news20 counts in halves": lambda: _halves(*real_data.news20(counts=True)),
    "flights with tail numbers": real_data.flights_with_tails,
}


class Real(NamedTuple):
    name: str
    loss: str
    l2: float = 0.0
    l1: float = 0.0

    def __str__(self):
        return f"{self.name}, {self.loss}, l2={self.l2:g}" + f", l1={self.l1:g}" * bool(self.l1)

    def problem(self, loss):
        return Problem(*REAL[self.name](), None, self.loss, self.l2, self.l1)
