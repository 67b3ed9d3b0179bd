"""The cost of a linear model over a source of rows."""

import copy
import math
from functools import cached_property
from operator import methodcaller
from typing import Any, Self

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._data.blocks.base import LossCode
from gdfast._data.sources.base import Source
from gdfast._types import Array
from gdfast.losses import Loss


class Problem:
    """Mean loss plus penalties, for parameters of shape (k, d + 1).

    The intercept applies to the source's rows as it serves them, with its origin subtracted.
    Without `fit_intercept` the intercept's place stays, and holds 0.
    """

    def __init__(self, source: Source, loss: Loss, l2: Any, l1: Any, fit_intercept: Any) -> None:
        self.source, self.loss, self.code = source, loss, loss.code()
        self.l2, self.l1 = _checks.real("l2", l2), _checks.real("l1", l1)
        self.fit_intercept = _checks.flag("fit_intercept", fit_intercept)
        self.k, self.d = loss.outputs(source.targets), source.d
        if loss.targets == "classes" and self.k > 100 * np.count_nonzero(source.targets.sums) + 900:
            raise ValueError(f"y goes up to {self.k - 1} but skips most labels; number them 0..k-1")
        _checks.fits_in_memory(
            "each copy of the coefficients",
            self.k * self.d,
            "use fewer columns or outputs",
        )

    @cached_property
    def ridge(self) -> Array:
        """Each column's L2 penalty."""
        ridge = np.empty(self.d)
        ridge.fill(self.l2)
        return ridge

    def replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def shifted(self, origin: Array | None) -> Self:
        return self if origin is None else self.replace(source=self.source.shifted(origin))

    def value(self, theta: Array, code: LossCode | None = None) -> float:
        total = self.source.total(methodcaller("loss", code or self.code, theta))
        return self.from_total(total, theta)

    def from_total(self, summed_loss: float, theta: Array) -> float:
        return summed_loss / self.source.targets.weight + self.penalty(theta)

    def penalty(self, theta: Array) -> float:
        return kernels.penalise(theta, None, 1.0, self.ridge, self.l1)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """The gradient leaves out the L1 penalty."""
        total, gradient = self.source.total(methodcaller("loss_gradient", self.code, theta))
        share = 1 / self.source.targets.weight
        penalty = kernels.penalise(theta, gradient, share, self.ridge, self.l1)
        return total * share + penalty, gradient

    def zeros(self) -> Array:
        return np.zeros((self.k, self.d + 1))

    def constant(self) -> Array:
        theta = self.zeros()
        if self.fit_intercept:
            theta[:, -1] = self.loss.constant(self.source.targets)
        return theta

    def refuse_non_finite(self) -> None:
        """Explain a cost that is not finite before any step has been taken."""
        self.source.require_finite()
        raise ValueError("the cost overflows at the start: rescale X, y or init")

    def separation_level(self) -> float:
        """A cost below this shows that it has no finite minimum."""
        targets = self.source.targets
        if self.fit_intercept and self.loss.lacks_minimum(targets):
            return math.log(2) * targets.lightest / targets.weight
        if self.loss.reaches_zero or not self.loss.nonnegative or self.ridge.any() or self.l1:
            return -math.inf
        # One row on the wrong side would cost more than this.
        return 0.5 * math.log(2) * targets.lightest / targets.weight


def recentred(theta: Array, origin: Array | None, sign: float = 1.0) -> Array:
    """The same model, for rows less sign * origin. Takes stacks of parameters too."""
    if origin is None:
        return theta
    theta = theta.copy()
    kernels.move_intercepts(theta.reshape(-1, theta.shape[-1]), origin, sign)
    return theta


def flattened(theta: Array, fit_intercept: bool) -> Array:
    """The public layout: all the coefficients, then the intercepts."""
    *stack, k, width = theta.shape
    coefficients = theta[..., :-1].reshape(*stack, k * (width - 1))
    return np.concatenate([coefficients, theta[..., -1]], -1) if fit_intercept else coefficients
