"""Limited-memory BFGS: what recent steps showed of the curvature that a preconditioner missed."""

from collections import deque
from collections.abc import Callable

import numpy as np

from gdfast._core import kernels
from gdfast._types import Array


def dot(a: Array, b: Array, threads: int = 1) -> float:
    """Not BLAS, whose threads would go on spinning on the cores that the next pass needs."""
    flat = a.ravel()
    return kernels.add_then_dot(flat, 0.0, flat, b.ravel(), threads)


class Memory:
    def __init__(self, size: int, threads: int) -> None:
        # More pairs save passes, but cost as much as passes do when there are many parameters.
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=20 if size < 10**5 else 6)
        self.threads = threads

    def add(self, step: Array, change: Array) -> None:
        """`change` is that of the gradient over `step`."""
        if 0 < (curvature := dot(step, change, self.threads)) < np.inf:
            self.pairs.append((step.ravel(), change.ravel(), curvature))

    def apply(
        self,
        gradient: Array,
        solve: Callable[[Array], Array],
        rescale: bool,
        free: Array | None = None,
    ) -> Array:
        """The inverse curvature times the gradient, within the `free` parameters.

        `solve` is the preconditioner, and returns a new array. With `rescale` its overall size
        is taken from the last step.
        """
        shape, threads, pairs = gradient.shape, self.threads, list(self.pairs)
        if not pairs:
            return solve(gradient)
        places: Array | slice = slice(None) if free is None else np.flatnonzero(free)

        def expanded(vector: Array) -> Array:
            if free is None:
                return vector.reshape(shape)
            whole = np.zeros(shape)
            whole.ravel()[places] = vector
            return whole

        if free is not None:
            parts = [(step[places], change[places]) for step, change, _ in pairs]
            pairs = [(s, y, sy) for s, y in parts if (sy := dot(s, y, threads)) > 0]
        vector, shares = gradient.ravel()[places].copy(), []
        factor, pending = 0.0, vector
        for step, change, curvature in reversed(pairs):
            shares.append(kernels.add_then_dot(vector, factor, pending, step, threads) / curvature)
            factor, pending = -shares[-1], change
        kernels.add_then_dot(vector, factor, pending, vector, threads)
        vector = solve(expanded(vector)).ravel()[places]
        if rescale and pairs:
            _, change, curvature = pairs[-1]
            size = dot(change, solve(expanded(change)).ravel()[places], threads)
            vector *= curvature / size if size > 0 else 1.0
        factor = 0.0
        for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
            factor = share - kernels.add_then_dot(vector, factor, pending, change, threads) / curvature
            pending = step
        kernels.add_then_dot(vector, factor, pending, vector, threads)
        return expanded(vector)
