"""Limited-memory BFGS: what recent steps showed of the curvature that a preconditioner missed."""

from collections.abc import Callable

import numpy as np

from gdfast._core import kernels
from gdfast._types import Array


def dot(a: Array, b: Array, threads: int = 1) -> float:
    """Not BLAS, whose threads would go on spinning on the cores that the next pass needs."""
    return kernels.inner_product(a.ravel(), b.ravel(), threads)


class Memory:
    def __init__(self, size: int, threads: int) -> None:
        # More pairs save passes, but cost as much as passes do when there are many parameters.
        self.length, self.threads = 30 if size < 5000 else 10 if size < 10**5 else 5, threads
        self.pairs = np.empty((0, 2, size))
        self.order: list[int] = []  # the places of the pairs, oldest first
        self.curvatures: list[float] = []

    def __bool__(self) -> bool:
        return bool(self.order)

    def clear(self) -> None:
        self.order, self.curvatures = [], []

    def add(self, old_x: Array, new_x: Array, old_gradient: Array, new_gradient: Array) -> None:
        if not len(self.pairs):
            self.pairs = np.empty((self.length + 1, *self.pairs.shape[1:]))
        place = (self.order[-1] + 1) % len(self.pairs) if self.order else 0
        step = np.subtract(new_x.ravel(), old_x.ravel(), out=self.pairs[place, 0])
        change = np.subtract(new_gradient.ravel(), old_gradient.ravel(), out=self.pairs[place, 1])
        if 0 < (curvature := kernels.inner_product(step, change, self.threads)) < np.inf:
            self.order = [*self.order, place][-self.length :]
            self.curvatures = [*self.curvatures, curvature][-self.length :]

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
        pairs, order, curvatures = self.pairs, self.order, self.curvatures
        places: Array | slice = slice(None)
        if free is not None and order:
            places = np.flatnonzero(free)
            pairs = np.array([pairs[place].take(places, axis=1) for place in order])
            products = np.einsum("ij,ij->i", pairs[:, 0], pairs[:, 1])
            order, curvatures = (
                np.flatnonzero(products > 0).tolist(),
                products[products > 0].tolist(),
            )
        if not order:
            return solve(gradient)

        def whole(vector: Array) -> Array:
            if free is None:
                return vector.reshape(gradient.shape)
            expanded = np.zeros(gradient.shape)
            expanded.ravel()[places] = vector
            return expanded

        def solve_flat(vector: Array) -> Array:
            solved: Array = solve(whole(vector)).ravel()[places]
            if rescale:
                change = pairs[order[-1], 1]
                size = dot(change, solve(whole(change)).ravel()[places], self.threads)
                solved *= curvatures[-1] / size if size > 0 else 1.0
            return solved

        vector = gradient.ravel()[places].copy()
        return whole(kernels.two_loops(pairs, order, curvatures, vector, solve_flat, self.threads))
