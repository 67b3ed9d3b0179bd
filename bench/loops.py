"""Descent as people write it themselves: in NumPy, Numba and JAX."""

from functools import cache

import numpy as np
import pytest


def numpy_gradient(X, y, coef, intercept, weights=None):
    residual = X @ coef + intercept - y
    slope = residual if weights is None else weights * residual
    total = len(y) if weights is None else weights.sum()
    return 0.5 * (slope @ residual) / total, slope @ X / total, slope.sum() / total


def numpy_epochs(X, y, rate, batch_size, epochs, update=None):
    """`update(params, gradient, step)` replaces the plain step."""
    rng, params, step = np.random.default_rng(0), np.zeros(X.shape[1] + 1, X.dtype), 0
    coef, gradient = params[:-1], params.copy()
    for _ in range(epochs):
        order = rng.permutation(len(y))
        for start in range(0, len(y), batch_size):
            rows = order[start : start + batch_size]
            batch = X[rows]
            residual = batch @ coef + params[-1] - y[rows]
            if update is None:
                coef -= rate / len(rows) * (residual @ batch)
                params[-1] -= rate * residual.sum() / len(rows)
            else:
                gradient[:-1], gradient[-1] = residual @ batch, residual.sum()
                update(params, gradient / len(rows), step := step + 1)
    return coef, params[-1]


def numpy_rule(name, rate, size, dtype=np.float64):
    first, second = np.zeros((2, size), dtype)

    def update(params, gradient, step):
        nonlocal first, second
        if name == "Momentum":
            first *= 0.9
            first += gradient
            params -= rate * first
        elif name == "Adam":
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient * gradient - second)
            params -= rate / (1 - 0.9**step) * first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        else:
            second += gradient**2 if name == "AdaGrad" else 0.1 * (gradient**2 - second)
            params -= rate * gradient / (np.sqrt(second) + 1e-8)

    return update


@cache
def numba_loops():
    numba = pytest.importorskip("numba")

    @numba.njit(parallel=True, fastmath=True)
    def gradient(X, y, coef, intercept):
        (n, d), parts = X.shape, 2
        sums = np.zeros((parts, d + 16), X.dtype)
        for part in numba.prange(parts):
            mine, value, total = sums[part], 0.0, 0.0
            for i in range(part * n // parts, (part + 1) * n // parts):
                residual = intercept - y[i]
                for j in range(d):
                    residual += X[i, j] * coef[j]
                for j in range(d):
                    mine[j] += residual * X[i, j]
                value, total = value + residual * residual, total + residual
            mine[d], mine[d + 1] = total, value / 2
        return (sums[0] + sums[1]) / n

    @numba.njit(fastmath=True)
    def epoch(X, y, order, rate, coef, intercept):
        for i in order:
            residual = intercept - y[i]
            for j in range(X.shape[1]):
                residual += X[i, j] * coef[j]
            residual *= rate
            for j in range(X.shape[1]):
                coef[j] -= residual * X[i, j]
            intercept -= residual
        return intercept

    def epochs(X, y, rate, count):
        rng, coef, number = np.random.default_rng(0), np.zeros(X.shape[1], X.dtype), X.dtype.type
        intercept = 0
        for _ in range(count):
            intercept = epoch(X, y, rng.permutation(len(y)), number(rate), coef, number(intercept))
        return coef, intercept

    return gradient, epochs


def _jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


def jax_gradient(X, y, coef, intercept):
    jax = _jax()
    X, y = jax.device_put((X, y))
    compiled = jax.jit(numpy_gradient)
    return lambda: jax.block_until_ready(compiled(X, y, coef, intercept))


def jax_epochs(X, y, rate, batch_size, epochs):
    jax = _jax()
    X, y = jax.device_put((X, y))

    @jax.jit
    def epoch(X, y, params, batches):
        def step(params, rows):
            _, slope, level = numpy_gradient(X[rows], y[rows], *params)
            return (params[0] - rate * slope, params[1] - rate * level), None

        return jax.lax.scan(step, params, batches)[0]

    def run():
        rng, params = np.random.default_rng(0), (np.zeros(X.shape[1], X.dtype), X.dtype.type(0))
        for _ in range(epochs):
            order = rng.permutation(len(y))[: len(y) // batch_size * batch_size]
            params = epoch(X, y, params, order.reshape(-1, batch_size))
        return np.asarray(params[0]), float(params[1])

    return run
