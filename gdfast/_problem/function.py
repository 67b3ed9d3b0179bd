"""A caller's cost, with its answers checked."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._core import dot
from gdfast._data.shuffle import row_orders
from gdfast._data.validation import FLOAT64, as_float64, as_floats
from gdfast._types import EPSILON, Array, Point, Shuffler

BATCHES_PER_ORDER = 4096  # shuffled at a time
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
# Below these, a value's last digits are lost to underflow.
TINY = float(np.finfo(np.float64).tiny) / EPSILON
FLOAT32_TINY = float(np.finfo(np.float32).tiny) / FLOAT32_EPSILON
VANISHED = 1e-3  # of its largest size: a parameter this small may be on its way to 0


class Function:
    """Takes and gives flat arrays, whatever the shape of x0."""

    def __init__(self, fun: Callable[..., Any], x0: Any, n_samples: Any, batch_size: Any) -> None:
        self.fun = fun
        self.by_rows = n_samples is not None
        self.n = _checks.count("n_samples", n_samples) if self.by_rows else 1
        self.batch_size = min(_checks.count("batch_size", batch_size), self.n)
        self.steps_per_epoch = -(-self.n // self.batch_size)
        start = as_float64("x0", x0)
        if start.size == 0:
            raise ValueError("x0 is empty")
        self.shape = start.shape
        self.start = start.flatten()
        self.dtype = np.dtype(  # of textbook steps
            np.float32 if getattr(x0, "dtype", None) == np.float32 else np.float64
        )
        self.epsilon = EPSILON  # of the coarsest numbers that the cost has been seen to use
        self.tiny = TINY
        self.saw_nan = False
        self.n_passes = 0

    def outward(self, x: Array, dtype: Any = None) -> Array:
        """A copy, which the caller may keep or change."""
        return np.array(x, dtype).reshape(self.shape)

    def batches(self, rng: Shuffler) -> Iterator[tuple[Array, ...]]:
        if not self.by_rows:
            yield ()
            return
        for order in row_orders(self.n, self.batch_size * BATCHES_PER_ORDER, rng):
            for start in range(0, len(order), self.batch_size):
                yield (order[start : start + self.batch_size],)

    def __call__(self, x: Array, *rows: Array) -> tuple[float, Array]:
        answer = self.fun(self.outward(x), *rows)
        if not isinstance(answer, (tuple, list)) or len(answer) != 2:
            raise TypeError(f"fun must return (value, gradient); got {type(answer).__name__}")
        value = answer[0]
        gradient = as_floats("the gradient from fun", answer[1])
        epsilon = FLOAT32_EPSILON if gradient.itemsize == 4 else EPSILON
        if not isinstance(value, float):
            value = as_floats("the value from fun", value)
            if value.size != 1:
                raise ValueError(f"fun must return one value; got shape {value.shape}")
            if value.itemsize == 4:
                epsilon = FLOAT32_EPSILON
            value = value.item()
        if gradient.shape != self.shape:
            raise ValueError(
                f"fun returned a gradient of shape {gradient.shape}, but x0 has shape {self.shape}"
            )
        if epsilon > self.epsilon and x.itemsize == 8:  # float32 in would explain float32 out
            self.epsilon = epsilon
            self.tiny = FLOAT32_TINY
        return float(value), gradient.ravel()

    def whole(self, x: Array) -> Point:
        """The cost over all the rows."""
        self.n_passes += 1
        if self.by_rows:
            value = 0.0
            gradient = np.zeros(x.shape)
            for (rows,) in self.batches(None):
                part, part_gradient = self(x, rows)
                value += len(rows) / self.n * part
                gradient += len(rows) / self.n * part_gradient
        else:
            value, gradient = self(x)
            gradient = gradient.astype(FLOAT64)  # a copy: fun may reuse its array
        if math.isnan(value) or (math.isfinite(value) and math.isnan(dot(gradient, gradient))):
            self.saw_nan = True
        return Point(x, value, gradient)


def require_finite(value: float, gradient: Array, where: str) -> None:
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        part = "gradient" if math.isfinite(value) else "value"
        what = "NaN" if math.isnan(value) or np.isnan(gradient).any() else "infinity"
        raise ValueError(f"fun returned {what} in its {part} {where}")
