"""The oracle: each definition in the docs as plain NumPy, sharing no code with gdfast."""

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit, logsumexp, softmax

from gdfast.losses import Huber, Quantile

SMOOTH = ["squared", "logistic", "softmax", "poisson", "squared_hinge", Huber(0.7)]
KINKED = ["hinge", Quantile(0.3)]
LOSSES = SMOOTH + KINKED
METHODS = ["auto", "batch", "stochastic", "minibatch"]


def dense(X):
    return X.toarray().astype(float) if scipy.sparse.issparse(X) else np.asarray(X, float)


def terms(loss, z, y):
    """Each row's loss, and its slope for each of the k scores in z."""
    if loss == "softmax":
        truth = np.eye(z.shape[1])[y.astype(int)]
        return logsumexp(z - (z * truth).sum(1)[:, None], axis=1), softmax(z, axis=1) - truth
    y = np.asarray(y, float).reshape(z.shape)
    r, t = y - z, np.where(y > 0, 1.0, -1.0)
    if loss == "squared":
        value, slope = r**2 / 2, -r
    elif loss == "logistic":
        value, slope = np.logaddexp(0, -t * z), -t * expit(-t * z)
    elif loss == "poisson":
        value, slope = np.exp(z) - y * z, np.exp(z) - y
    elif loss == "hinge":
        value, slope = np.maximum(0, 1 - t * z), -t * (t * z < 1)
    elif loss == "squared_hinge":
        value, slope = np.maximum(0, 1 - t * z) ** 2, -2 * t * np.maximum(0, 1 - t * z)
    elif isinstance(loss, Huber):
        delta = loss.delta
        value = np.where(abs(r) <= delta, r**2 / 2, delta * (abs(r) - delta / 2))
        slope = -r.clip(-delta, delta)
    else:
        value = np.maximum(loss.q * r, (loss.q - 1) * r)
        slope = (1 - loss.q) * (r < 0) - loss.q * (r > 0)
    return value.sum(axis=1), slope


def cost(X, y, coef, intercept, loss="squared", l2=0.0, l1=0.0, sample_weight=None, **_):
    """(J, its gradient in coef without the L1 part, its gradient in the intercept)"""
    coef = np.atleast_2d(coef)
    s = np.ones(X.shape[0]) if sample_weight is None else np.asarray(sample_weight, float)
    value, slope = terms(loss, X @ coef.T + intercept, y)
    slope = slope * (s / s.sum())[:, None]
    total = s @ value / s.sum() + l2 / 2 * (coef**2).sum() + l1 * abs(coef).sum()
    return total, (X.T @ slope).T + l2 * coef, slope.sum(axis=0)


def cost_of(result, X, y, **keywords):
    return cost(X, y, result.coef, result.intercept, **keywords)[0]


def outputs(y, loss):
    return max(int(y.max()) + 1, 2) if loss == "softmax" else y.reshape(len(y), -1).shape[1]


def iterates(X, y, rate, batch_size, epochs, loss="squared", l2=0.0, sample_weight=None, rule=None):
    """The (k, d + 1) parameters after each step, over the rows in order."""
    X, n = np.column_stack([dense(X), np.ones(len(y))]), len(y)
    s = np.ones(n) if sample_weight is None else sample_weight / sample_weight.mean()
    theta, path = np.zeros((outputs(y, loss), X.shape[1])), []
    for start in list(range(0, n, batch_size)) * epochs:
        rows = slice(start, start + batch_size)
        slope = terms(loss, X[rows] @ theta.T, y[rows])[1] * s[rows, None]
        gradient = slope.T @ X[rows] / len(slope)
        gradient[:, :-1] += l2 * theta[:, :-1]
        step = rate(len(path)) if callable(rate) else rate
        theta = theta - step * (gradient if rule is None else rule(gradient))
        path.append(theta)
    return np.array(path)


def rule(optimizer):
    """The papers' recurrences, as a function from each gradient to the direction of its step."""
    name, o, m, v, t = type(optimizer).__name__, optimizer, 0.0, 0.0, 0

    def direction(g):
        nonlocal m, v, t
        t += 1
        if name == "Momentum":
            m = o.momentum * m + g
            return g + o.momentum * m if o.nesterov else m
        if name == "Adam":
            m, v = o.beta1 * m + (1 - o.beta1) * g, o.beta2 * v + (1 - o.beta2) * g**2
            return m / (1 - o.beta1**t) / (np.sqrt(v / (1 - o.beta2**t)) + o.eps)
        v = v + g**2 if name == "AdaGrad" else o.decay * v + (1 - o.decay) * g**2
        return g / (np.sqrt(v) + o.eps)

    return direction


def standardised(X, sample_weight=None):
    """(the varying columns at mean 0 and variance 1, their former scales)"""
    X = dense(X)
    X = X[:, np.ptp(X if sample_weight is None else X[sample_weight > 0], axis=0) > 0]
    X = X - X[0]
    X = X - np.average(X, axis=0, weights=sample_weight) if X.size else X
    scale = np.sqrt(np.average(X**2, axis=0, weights=sample_weight)) if X.size else np.ones(0)
    return X / scale, scale


def least_squares(X, y, l2=0.0, sample_weight=None):
    """The lowest squared cost, by SVD."""
    Z, scale = standardised(X, sample_weight)
    s = np.ones(len(y)) if sample_weight is None else sample_weight
    root, y = np.sqrt(s / s.sum()), y - np.average(y, weights=s)
    A = np.vstack([root[:, None] * Z, np.diag(np.sqrt(l2) / scale)])
    A /= np.linalg.norm(A, axis=0)
    b = np.append(root * y, np.zeros(len(scale)))
    residual = b - A @ np.linalg.lstsq(A, b, rcond=1e-12)[0] if A.size else b
    return residual @ residual / 2


def logistic(X, y, l2):
    """The lowest logistic cost, by damped Newton steps on all the rows."""
    Z, scale = standardised(X)
    Z, penalty = np.column_stack([Z, np.ones(len(y))]), np.append(l2 / scale**2, 0)

    def value(w):
        return terms("logistic", (Z @ w)[:, None], y)[0].mean() + penalty @ w**2 / 2

    w = np.zeros(Z.shape[1])
    for _ in range(500):
        z, now, length = Z @ w, value(w), 1.0
        gradient = Z.T @ terms("logistic", z[:, None], y)[1][:, 0] / len(y) + penalty * w
        hessian = (Z.T * (expit(z) * expit(-z))) @ Z / len(y) + np.diag(penalty)
        size = np.sqrt(hessian.diagonal())
        step = (
            np.linalg.lstsq(hessian / size / size[:, None], gradient / size, rcond=1e-15)[0] / size
        )
        if gradient @ step < 1e-14 * now:
            break
        while value(w - length * step) > now and length > 1e-12:
            length /= 2
        w = w - length * step
    return value(w)


def minimum(X, y, loss, l2=0.0, l1=0.0, sample_weight=None):
    """The lowest cost of a smooth loss, by SciPy; L1 by splitting each coefficient in two."""
    Z, scale = standardised(X, sample_weight)
    k, d = outputs(y, loss), len(scale)

    def split_cost(v):
        up, down = v[: 2 * k * d].reshape(2, k, d)
        w = up - down
        value, slope, level = cost(Z, y, w, v[2 * k * d :], loss, sample_weight=sample_weight)
        value += l2 / 2 * ((w / scale) ** 2).sum() + l1 * ((up + down) / scale).sum()
        slope = slope + l2 * w / scale**2
        return value, np.concatenate(
            [(l1 / scale + slope).ravel(), (l1 / scale - slope).ravel(), level]
        )

    v, bounds = np.zeros(2 * k * d + k), [(0, None)] * (2 * k * d) + [(None, None)] * k
    options = {"ftol": 0, "gtol": 1e-13, "maxiter": 20_000, "maxfun": 40_000, "maxcor": 50}
    for _ in range(3):
        found = scipy.optimize.minimize(
            split_cost, v, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        v = found.x
    return found.fun


def linear_programme(X, y, loss, l1=0.0):
    """The lowest hinge or quantile cost, exactly."""
    (Z, scale), n = standardised(X), len(y)
    signed, identity = np.column_stack([Z, -Z, np.ones(n), -np.ones(n)]), scipy.sparse.eye(n)
    prices = np.concatenate([l1 / scale, l1 / scale, [0, 0]])
    if loss == "hinge":
        signed, y, above, below = np.where(y > 0, 1, -1)[:, None] * signed, np.ones(n), 1, 0
    else:
        above, below = loss.q, 1 - loss.q
    prices = np.concatenate([prices, np.full(n, above / n), np.full(n, below / n)])
    rows = scipy.sparse.hstack([signed, identity, -identity])
    return scipy.optimize.linprog(prices, A_eq=rows, b_eq=y).fun


def problem(loss="squared", n=60, d=5, seed=0, density=1.0, k=3):
    """Noisy (X, y) on a scale where a rate of 0.05 is stable."""
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(0.3, 1, (n, d))
        * (rng.random((n, d)) < density)
        / np.sqrt(max(d * density / 4, 1))
    )
    scores = X @ rng.normal(0, 0.5, (d, k)) + rng.normal(0, 1, (n, k))
    if loss == "softmax":
        return X, np.append(k - 1, scores[1:].argmax(axis=1))
    if loss in ("logistic", "hinge", "squared_hinge"):
        return X, (scores[:, 0] > 0).astype(float)
    if loss == "poisson":
        return X, rng.poisson(np.exp(scores[:, 0] / 3 + 0.5)).astype(float)
    return X, scores[:, 0] + 1


def parameters(result):
    """(k, d + 1)"""
    return np.column_stack([np.atleast_2d(result.coef), np.atleast_1d(result.intercept)])
