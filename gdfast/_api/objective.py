"""`Objective`: the kernels as a backend for a caller's own loop or optimizer."""

import math
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._data.blocks import as_block
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.validation import FLOAT64, as_floats, require_finite
from gdfast._problem.problem import Problem
from gdfast._problem.transform import flattened
from gdfast._threads import thread_count
from gdfast._types import Array, Matrix
from gdfast.losses import Loss, as_loss
from gdfast.optimizers import require_writable


class Objective:
    """The cost of a linear model on X and y, checked once and not copied.

    `theta` is flat: the coefficients (output by output), then the intercepts if they are
    fitted. A 2-D `theta` has one such row for each output. Gradients come in its shape.
    """

    def __init__(
        self,
        X: Matrix,
        y: Any,
        *,
        loss: str | Loss = "squared",
        l2: float = 0.0,
        l1: float = 0.0,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        loss = as_loss(loss)
        self._block = block = as_block(X, y, sample_weight, thread_count(n_jobs)).for_keeping()
        source = MemorySource(block, loss.summarise)
        self._problem = problem = Problem(source, loss, l2=l2, l1=l1, fit_intercept=fit_intercept)
        # Zero times a NaN or an infinity is a NaN, so one fast pass checks every entry.
        if not np.isfinite(block.loss_gradient(problem.row_loss, problem.zeros()[:1])[1]).all():
            block.require_finite()
        self._shape = problem.k, problem.d + 1
        self._same_layout = problem.k == 1 and problem.fit_intercept
        self.n_params: int = problem.k * (problem.d + problem.fit_intercept)

    def value_and_grad(
        self, theta: Any, rows: Any = None, out: Array | None = None
    ) -> tuple[float, Array]:
        """The cost and its gradient, over `rows` if given. L1 adds l1 * sign(coefficient)."""
        theta = self._checked("theta", theta)
        if out is not None:
            require_writable("out", out, theta.shape)
            if np.may_share_memory(out, theta):
                raise ValueError("out must not share memory with theta")
        inner = self._inward(theta)
        value, gradient = self._evaluate(inner, rows)
        self._problem.penalty.add_subgradient(inner, gradient)
        if out is None:
            return value, self._outward(gradient, theta)
        out[...] = self._outward(gradient, theta)
        return value, out

    def step(self, theta: Array, learning_rate: float, rows: Any = None) -> float:
        """Move `theta` in place by one step, and return the cost before it. L1 shrinks it."""
        rate = _checks.real("learning_rate", learning_rate)
        require_writable("theta", theta)
        inner = self._inward(self._checked("theta", theta))
        value, gradient = self._evaluate(inner, rows)
        stepped = kernels.add_multiple(inner, -rate, gradient)
        self._problem.penalty.prox(stepped, rate)
        theta[...] = self._outward(stepped, theta)
        return value

    def hessp(self, theta: Any, direction: Any) -> Array:
        """The Hessian at `theta` times `direction`, in one pass."""
        direction = self._checked("direction", direction)
        inner = self._inward(self._checked("theta", theta))
        along = self._inward(direction)
        require_finite("theta", inner)
        require_finite("direction", along)
        return self._outward(self._problem.hessp(inner, along), direction)

    def _evaluate(self, theta: Array, rows: Any) -> tuple[float, Array]:
        block = self._block
        gradient = np.empty(self._shape)
        order = None if rows is None else self._as_rows(rows)
        loss = self._problem.row_loss.kernel()
        total, weight = kernels.sum_loss(block.rows, loss, theta, gradient, order, block.threads)
        per_weight = 1 / weight if weight else 0.0
        value = total * per_weight + self._problem.penalty.regularise(theta, gradient, per_weight)
        if not math.isfinite(value):
            require_finite("theta", flattened(theta, True))
        return value, gradient

    def _as_rows(self, rows: Any) -> Array:
        n = self._block.n
        order = np.arange(*rows.indices(n)) if isinstance(rows, slice) else np.asarray(rows)
        if order.dtype.kind == "b" and order.shape == (n,):
            order = np.flatnonzero(order)
        if order.ndim != 1 or order.size == 0:
            raise ValueError(f"rows must be 1-D and select at least one row; got {order.shape}")
        if order.dtype.kind not in "iu":
            raise TypeError(f"rows must be row numbers, a slice or a mask of {n} booleans")
        # Always a copy, which no other thread can change once the kernel has checked it.
        return order.astype(np.intp)

    def _checked(self, name: str, values: Any) -> Array:
        array = as_floats(name, values)
        k = self._problem.k
        if array.shape != (self.n_params,) and array.shape != (k, self.n_params // k):
            rest = " and then the intercept" * self._problem.fit_intercept
            raise ValueError(
                f"{name} must hold {self.n_params} values, the coefficients{rest}; got shape "
                f"{array.shape}"
            )
        return array

    def _inward(self, theta: Array) -> Array:
        if self._same_layout:
            return np.ascontiguousarray(theta, FLOAT64).reshape(self._shape)
        return kernels.from_public(theta, self._problem.k, self._problem.d)

    def _outward(self, inner: Array, like: Array) -> Array:
        if like.ndim == 2:
            return inner[:, : like.shape[1]]
        return inner[0] if self._same_layout else flattened(inner, self._problem.fit_intercept)
