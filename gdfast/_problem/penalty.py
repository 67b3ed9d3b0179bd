"""The elastic net penalty: l2/2 |w|^2 + l1 |w|_1 on the coefficients, never on the intercepts."""

import math
from functools import cached_property

import numpy as np

from gdfast._core import dot, kernels
from gdfast._types import Array


class Penalty:
    def __init__(self, l2: float, l1: float, d: int) -> None:
        self.l2 = l2
        self.l1 = l1
        self.d = d
        self.is_smooth = l1 == 0
        self.is_strongly_convex = l2 > 0
        self.is_zero = l1 == 0 and l2 == 0

    @cached_property
    def hessian(self) -> Array:
        """Of the smooth part: a diagonal, with an entry for each column. None is below `l2`."""
        hessian = np.empty(self.d)
        hessian.fill(self.l2)
        return hessian

    def restricted(self, columns: Array) -> "Penalty":
        return Penalty(self.l2, self.l1, len(columns))

    def plus_ridge(self, ridge: Array) -> "Penalty":
        stronger = Penalty(self.l2, self.l1, self.d)
        stronger.hessian = self.hessian + ridge
        stronger.is_zero = False
        return stronger

    def value(self, theta: Array) -> float:
        return kernels.penalise(theta, None, 1.0, self.hessian, self.l1)

    def regularise(self, theta: Array, gradient: Array, scale: float) -> float:
        """Scale a summed gradient in place, add that of the smooth part, and return the value."""
        return kernels.penalise(theta, gradient, scale, self.hessian, self.l1)

    def add_subgradient(self, theta: Array, gradient: Array) -> None:
        """Add that of the part that is not smooth, taking 0 at a coefficient of 0."""
        if self.l1:
            kernels.add_l1_subgradient(theta, gradient, self.l1)

    def least_subgradient(self, theta: Array, gradient: Array) -> tuple[Array, Array | None]:
        """The steepest ascent and, unless smooth, the sign that each coefficient may take."""
        if self.is_smooth:
            return gradient, None
        return kernels.least_subgradient(theta, gradient, self.l1)

    def nonsmooth_change(self, old: Array, new: Array) -> tuple[float, bool]:
        """The change in the part that is not smooth, and whether the move meets a kink."""
        change, meets_kink = kernels.compare_l1(old, new)
        return self.l1 * change, meets_kink

    def prox(self, theta: Array, rate: float) -> None:
        """The proximal operator of the part that is not smooth, in place."""
        if self.l1:
            kernels.soft_threshold_coefficients(theta, rate * self.l1)

    def proximal_newton(
        self, theta: Array, gradient: Array, hessian: Array, free: Array, least_curvature: Array
    ) -> None:
        """Move theta to the minimum of a quadratic model plus the part that is not smooth.

        `hessian` is over all of theta's entries, and `free` lists those that may move.
        """
        l1 = np.full(theta.shape, self.l1)
        l1[..., -1] = 0.0
        kernels.minimise_l1_model(
            hessian,
            gradient.ravel(),
            theta.ravel(),
            l1=l1.ravel(),
            free=free,
            least_curvature=least_curvature,
        )

    def slack(self, gradient: Array) -> Array:
        """How far each column's gradient is from moving a coefficient off zero."""
        return np.asarray(self.l1 - np.abs(gradient).max(axis=0))

    def gap(self, subgradient: Array) -> float:
        """A bound on the excess cost from strong convexity, given the coefficients' subgradient."""
        return dot(subgradient, subgradient) / self.l2 if self.l2 else math.inf

    def sgd_state(
        self, theta: Array, metric: Array, centre: Array | None, rule: kernels.UpdateRule
    ) -> kernels.SGDState:
        """A state whose every step applies this penalty."""
        return kernels.SGDState(theta, metric, centre, rule, l2=self.l2, l1=self.l1)
