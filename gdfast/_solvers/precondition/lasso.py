"""The minimum of a quadratic model plus an L1 penalty. It reads no rows."""

import numpy as np

from gdfast._core import dot, kernels
from gdfast._solvers.precondition.factor import Cholesky
from gdfast._types import Array

MOST_ROUNDS = 100
SWEEPS = 10


def minimise_model(matrix: Array, gradient: Array, start: Array, l1: Array) -> Array:
    """Minimise gradient . s + s' matrix s / 2 + l1 . |start + s|, and return start + s.

    Coordinate descent brings coefficients in and out; Newton steps on those that are in take
    care of the correlations that would slow it down. `matrix` is overwritten.
    """
    scale = np.sqrt(matrix.diagonal())
    matrix *= 1 / scale
    matrix *= 1 / scale[:, None]
    matrix.flat[:: len(matrix) + 1] += 1e-13
    x, gradient, l1 = start * scale, gradient / scale, l1 / scale
    for _ in range(MOST_ROUNDS):
        kernels.coordinate_descent(matrix, l1, x, gradient, SWEEPS + len(x) // 10)
        while not _newton_step(matrix, l1, x, gradient):
            pass
        if (np.abs(gradient) <= l1 * (1 + 1e-9))[x == 0].all():
            break
    solution: Array = x / scale
    return solution


def _newton_step(matrix: Array, l1: Array, x: Array, gradient: Array) -> bool:
    """In place. False if it stopped short, having set at least one coefficient to zero."""
    support = np.flatnonzero((x != 0) | (l1 == 0))
    rows, old = matrix[support], x[support]
    pull = gradient[support] + l1[support] * np.sign(old)
    step = -Cholesky(rows.take(support, 1), 1e-15).solve(pull[None])[0]
    crossing = ((old + step) * old < 0) & (l1[support] > 0)
    if crossing.any():
        reach = np.where(crossing, -old / step, np.inf)
        # Zero as many as still lowers the cost; going only to the first crossing always does.
        for length in (1.0, 0.25, 0.05, reach.min()):
            if length >= reach.min():
                clipped = np.where(reach <= length, -old, length * step)
                if dot(clipped, pull + 0.5 * _times(clipped, rows)[support]) < 0:
                    break
        step = clipped
    x[support] += step
    gradient += _times(step, rows)
    return not crossing.any()


def _times(vector: Array, matrix: Array) -> Array:
    product: Array = np.einsum("i,ij->j", vector, matrix)  # not BLAS: see `inner_product`
    return product
