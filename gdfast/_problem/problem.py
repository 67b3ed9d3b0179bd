"""The cost of a linear model over a source of rows."""

import copy
import math
from operator import methodcaller
from typing import Any, NoReturn, Self

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._data.sources.base import Source
from gdfast._types import Array
from gdfast.losses import Loss


class Problem:
    """Mean loss plus penalty, for parameters of shape (k, d + 1).

    The intercept applies to the source's rows as it serves them, with its origin subtracted.
    Without `fit_intercept` the intercept's place stays, and holds 0.
    """

    def __init__(self, source: Source, loss: Loss, *, l2: Any, l1: Any, fit_intercept: Any) -> None:
        self.source = source
        self.loss = loss
        self.row_loss = loss.row_loss()
        self.k = loss.outputs(source.targets)
        self.d = source.d
        self.penalty = kernels.Penalty(_checks.real("l2", l2), _checks.real("l1", l1), self.d)
        self.fit_intercept = _checks.flag("fit_intercept", fit_intercept)
        fix = "use fewer columns or outputs"
        _checks.fits_in_memory("each copy of the coefficients", self.k * self.d, fix)

    def replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def on_source(self, source: Source) -> Self:
        return self if source is self.source else self.replace(source=source)

    def unpenalised(self) -> Self:
        return self.replace(penalty=kernels.Penalty(0.0, 0.0, self.d))

    def smoothed(self, width: float) -> Self:
        """With a piecewise loss's Moreau envelope of this width."""
        return self.replace(row_loss=self.row_loss._replace(width=width))

    def value(self, theta: Array) -> float:
        return self.from_total(self.source.total(methodcaller("loss", self.row_loss, theta)), theta)

    def from_total(self, summed_loss: float, theta: Array) -> float:
        return summed_loss / self.source.targets.weight + self.penalty.value(theta)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """The gradient leaves out the part of the penalty that is not smooth."""
        total, gradient = self.source.total(methodcaller("loss_gradient", self.row_loss, theta))
        per_weight = 1 / self.source.targets.weight
        penalty = self.penalty.regularise(theta, gradient, per_weight)
        return total * per_weight + penalty, gradient

    def hessp(self, theta: Array, direction: Array) -> Array:
        product: Array = self.source.total(methodcaller("hessp", self.row_loss, theta, direction))
        self.penalty.regularise(direction, product, 1 / self.source.targets.weight)
        return product

    def centre_outputs(self, theta: Array) -> None:
        """In place, drop what coupled outputs share: the loss ignores it, and L2 is least at 0."""
        if self.loss.couples_outputs:
            kernels.centre_outputs(theta, 0 if self.penalty.is_smooth else self.d)

    def zeros(self) -> Array:
        return np.zeros((self.k, self.d + 1))

    def constant_model(self) -> Array:
        theta = self.zeros()
        if self.fit_intercept:
            theta[:, -1] = self.loss.best_intercepts(self.source.targets)
        return theta

    def refuse_non_finite(self) -> NoReturn:
        """Explain a cost that is not finite before any step has been taken."""
        self.source.require_finite()
        raise ValueError("the cost overflows at the start: rescale X, y or init")

    def separation_level(self) -> float:
        """A cost below this shows that it has no finite minimum."""
        targets = self.source.targets
        misclassified_row = math.log(2) * targets.lightest / targets.weight  # costs at least this
        if self.fit_intercept and self.loss.lacks_minimum(targets):
            return misclassified_row
        if self.loss.reaches_zero or not self.loss.nonnegative or not self.penalty.is_zero:
            return -math.inf
        return misclassified_row / 2
