"""Each loss from its definition, on (n, k) arrays of float64 or long double.

A row's value is 0 at a perfect fit, so no constant loosens a tolerance that is relative to it.
"""

import numpy as np
from scipy.special import expit, softmax

import gdfast


class Loss:
    """Smooth losses define `slope` and `curvature`; the others define `kink`."""

    keyword = None  # what gdfast calls it
    kind = "real"  # or "classes" or "counts"
    outputs = 1
    is_kinked = False  # gdfast's default tolerance is looser for these
    is_robust = False  # a wild target adds only a constant
    kink = None
    margin = None  # for losses that approach 0 as every row's margin grows
    distance = None  # between fitted means; never more than the excess cost of the row

    def __init__(self, rng):
        """Losses with a parameter draw it here."""

    def __str__(self):
        return str(self.keyword)

    def draw(self, rng, scores):
        return scores + rng.choice([0.01, 0.3, 1, 1]) * rng.normal(size=scores.shape)

    def encoded(self, y):
        """The targets as the other methods take them."""
        return y.reshape(len(y), -1)

    def start(self, y):
        """A constant score near the best one."""
        return np.median(y, axis=0) if self.kind == "real" else 0.0

    def change(self, z, base, y):
        """Each row's value at z, less its value at the scores `base`."""
        return self.value(z, y) - self.value(base, y)

    def predicted(self, result, X):
        return result.predict(X).reshape(X.shape[0], -1)


class Squared(Loss):
    keyword = "squared"

    def value(self, z, y):
        return ((z - y) ** 2).sum(axis=1) / 2

    def slope(self, z, y):
        return z - y

    def curvature(self, z, y):
        return np.ones_like(z)

    def mean(self, z):
        return z

    def distance(self, mean, other):
        return self.value(mean, other)


class SeveralOutputs(Squared):
    def __init__(self, rng):
        self.outputs = int(rng.integers(2, 5))

    def __str__(self):
        return f"squared x{self.outputs}"


class TwoClasses(Loss):
    kind = "classes"

    def draw(self, rng, scores):
        return (rng.random(scores.shape) < expit(scores)).astype(float)

    def encoded(self, y):
        return 2 * y[:, None] - 1


class Logistic(TwoClasses):
    keyword = "logistic"

    def value(self, z, y):
        return np.logaddexp(0, -y * z)[:, 0]

    def slope(self, z, y):
        return -y * expit(-y * z)

    def curvature(self, z, y):
        return expit(z) * expit(-z)

    def margin(self, z, y):
        return (y * z)[:, 0]

    def mean(self, z):
        return expit(z)

    def predicted(self, result, X):
        return result.predict_proba(X)[:, 1:]

    def distance(self, mean, other):
        return 2 * (mean - other)[:, 0] ** 2  # Pinsker's inequality


class Softmax(Loss):
    keyword = "softmax"
    kind = "classes"

    def __init__(self, rng):
        self.outputs = int(rng.choice([3, 3, 4, 6]))

    def __str__(self):
        return f"softmax x{self.outputs}"

    def draw(self, rng, scores):
        labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        return np.unique(labels, return_inverse=True)[1][:, None]

    def encoded(self, y):
        return np.eye(max(y.max() + 1, 2), dtype=bool)[y]

    def value(self, z, y):
        return np.logaddexp.reduce(z - z[y][:, None], axis=1)

    def slope(self, z, y):
        wrong = np.where(y, 0, softmax(z, axis=1))  # 1 - p would cancel
        return wrong - y * wrong.sum(axis=1, keepdims=True)

    def curvature(self, z, y):
        """(n, k, k), since the classes interact."""
        p = softmax(z, axis=1)
        identity = np.eye(z.shape[1])
        between = p[:, :, None] * p[:, None, :] * (1 - identity)
        return between.sum(axis=2)[:, :, None] * identity - between

    def margin(self, z, y):
        return z[y] - np.where(y, -np.inf, z).max(axis=1)

    def mean(self, z):
        return softmax(z, axis=1)

    def predicted(self, result, X):
        return result.predict_proba(X)

    def distance(self, mean, other):
        return abs(mean - other).sum(axis=1) ** 2 / 2  # Pinsker's inequality


class Poisson(Loss):
    keyword = "poisson"
    kind = "counts"

    def draw(self, rng, scores):
        return rng.poisson(np.exp(np.minimum(scores, 28))).astype(float)

    def start(self, y):
        return np.log(y.mean() + 1e-3)

    def value(self, z, y):
        error = z - np.log(np.where(y > 0, y, 1).astype(z.dtype))
        return np.where(y > 0, y * (np.expm1(error) - error), np.exp(z))[:, 0]

    def slope(self, z, y):
        return np.exp(z) - y

    def curvature(self, z, y):
        return np.exp(z)

    def margin(self, z, y):
        return np.where(y > 0, -np.inf, -z)[:, 0]

    def mean(self, z):
        return np.exp(z)

    def distance(self, mean, other):
        return (np.sqrt(mean) - np.sqrt(other))[:, 0] ** 2  # Hellinger's


class SquaredHinge(TwoClasses):
    keyword = "squared_hinge"

    def value(self, z, y):
        return np.maximum(1 - y * z, 0)[:, 0] ** 2

    def slope(self, z, y):
        return -2 * y * np.maximum(1 - y * z, 0)

    def curvature(self, z, y):
        return 2.0 * (y * z < 1)


class Hinge(TwoClasses):
    keyword = "hinge"
    is_kinked = True

    def value(self, z, y):
        return np.maximum(1 - y * z, 0)[:, 0]

    def kink(self, y):
        """(the slope below y, the slope above it, half the width of a parabola between them)"""
        return np.minimum(-y, 0), np.maximum(-y, 0), 0.0


class Robust(Loss):
    is_robust = True
    delta = 0.0
    q = 0.5

    def change(self, z, base, y):
        # Beyond both scores a target adds the same to both values, and would swamp the difference.
        y = np.clip(y, np.minimum(z, base) - self.delta, np.maximum(z, base) + self.delta)
        return super().change(z, base, y)


class Huber(Robust):
    def __init__(self, rng):
        self.delta = float(rng.choice([0.01, 0.3, 1, 1.35, 10]))
        self.keyword = gdfast.losses.Huber(self.delta)

    def value(self, z, y):
        size = abs(z - y)[:, 0]
        inner = np.minimum(size, self.delta)
        return inner * (size - inner / 2)

    def kink(self, y):
        return -self.delta, self.delta, self.delta


class Quantile(Robust):
    is_kinked = True

    def __init__(self, rng):
        self.q = float(rng.choice([0.05, 0.25, 0.5, 0.5, 0.5, 0.75, 0.9]))
        self.keyword = gdfast.losses.Quantile(self.q)

    def value(self, z, y):
        return np.maximum(self.q * (y - z), (1 - self.q) * (z - y))[:, 0]

    def kink(self, y):
        return -self.q, 1 - self.q, 0.0


# name: (how often, class)
LOSSES = {
    "squared": (14, Squared),
    "several outputs": (5, SeveralOutputs),
    "logistic": (18, Logistic),
    "softmax": (10, Softmax),
    "poisson": (15, Poisson),
    "hinge": (9, Hinge),
    "squared_hinge": (8, SquaredHinge),
    "huber": (10, Huber),
    "quantile": (11, Quantile),
}
