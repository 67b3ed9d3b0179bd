"""The cost of a linear model over a source of rows."""

import math
from operator import methodcaller
from typing import Any, NoReturn, Self

import numpy as np

from gdfast import _checks
from gdfast._core import kernels
from gdfast._data.blocks import RowLoss
from gdfast._data.reduction import Reduction
from gdfast._data.sources.base import Source
from gdfast._problem.scale import TrimmedLoss
from gdfast._types import Array
from gdfast.losses import Loss

LEAST_SCALE = 1e-3  # of a robust cost, or of the targets' spread, where most rows fit exactly
LEAST_SMOOTH_SCALE = 1e-5  # the same without a kink, where digits are cheap


class Problem:
    """Mean loss plus penalty, for parameters of shape (k, d + 1).

    The intercept applies to the source's rows as it serves them, with its origin subtracted.
    Without `fit_intercept` the intercept's place stays, and holds 0.
    """

    def __init__(self, source: Source, loss: Loss, *, l2: Any, l1: Any, fit_intercept: Any) -> None:
        self.source = source
        self.loss = loss
        self.row_loss = loss.row_loss()
        self.reduction = Reduction(self.row_loss, least_value=-math.inf)
        self.trimmed = TrimmedLoss(self.row_loss)
        self.k = loss.outputs(source.targets)
        self.d = source.d
        self.penalty = kernels.Penalty(_checks.real("l2", l2), _checks.real("l1", l1), self.d)
        self.fit_intercept = _checks.flag("fit_intercept", fit_intercept)
        fix = "use fewer columns or outputs"
        _checks.fits_in_memory("each copy of the coefficients", self.k * self.d, fix)

    def replace(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))  # a fifth of the time of copy.copy
        vars(changed).update(vars(self), **changes)
        return changed

    def on_source(self, source: Source) -> Self:
        return self if source is self.source else self.replace(source=source)

    def unpenalised(self) -> Self:
        return self.replace(penalty=kernels.Penalty(0.0, 0.0, self.d))

    def reduced(self) -> Self:
        """The form that solvers take: its values are the cost less `reduction.constant`."""
        reduction = self.loss.reduced(self.source)
        return self.replace(reduction=reduction, row_loss=reduction.row_loss)

    def smoothed(self, width: float, charged_width: float | None = None) -> Self:
        """With a piecewise loss's Moreau envelope of this width."""
        return self.replace(
            row_loss=self.row_loss._replace(width=width, charged_width=charged_width)
        )

    def scale(self, theta: Array, value: float) -> float:
        """What `tol` is a part of: the cost above its least, without what outliers add to it."""
        if self.reduction.intercept is None:
            return abs(value)
        cost = abs(value - self.reduction.least_value)
        of_spread = self.loss.typical_loss(self.reduction.spread)
        least = LEAST_SMOOTH_SCALE if self.loss.is_smooth else LEAST_SCALE
        trimmed = self.trimmed.at(self.source, theta, value) + self.penalty.value(theta)
        return min(cost, max(trimmed, least * min(cost, of_spread)))

    def target_size(self) -> float:
        """Of the numbers from which a score is subtracted."""
        if not self.loss.scores_like_y:
            return 1.0
        if self.reduction.intercept is None:
            return self.source.targets.size
        return min(
            self.source.targets.size, abs(self.reduction.intercept) + 8 * self.reduction.spread
        )

    def value(self, theta: Array) -> float:
        return self.from_total(self.source.total(methodcaller("loss", self.row_loss, theta)), theta)

    def from_total(self, summed_loss: float, theta: Array) -> float:
        return summed_loss / self.source.targets.weight + self.penalty.value(theta)

    def value_and_gradient(self, theta: Array, loss: RowLoss | None = None) -> tuple[float, Array]:
        """The gradient leaves out the part of the penalty that is not smooth.

        `loss` is its own, in another precision.
        """
        sums = methodcaller("loss_gradient", loss or self.row_loss, theta)
        total, gradient = self.source.total(sums)
        per_weight = 1 / self.source.targets.weight
        penalty = self.penalty.regularise(theta, gradient, per_weight)
        return total * per_weight + penalty, gradient

    def hessp(self, theta: Array, direction: Array) -> Array:
        product: Array = self.source.total(methodcaller("hessp", self.row_loss, theta, direction))
        self.penalty.regularise(direction, product, 1 / self.source.targets.weight)
        return product

    def centring_limits(self) -> Array | None:
        """For `kernels.centre_outputs`. The loss ignores what coupled outputs share, and a smooth
        penalty is least where that is 0."""
        if not self.loss.couples_outputs:
            return None
        limits = np.full(self.d + 1, np.inf if self.penalty.is_smooth else 0.0)
        limits[-1] = np.inf
        return limits

    def zeros(self) -> Array:
        return np.zeros((self.k, self.d + 1))

    def constant_model(self) -> Array:
        theta = self.zeros()
        if self.fit_intercept:
            robust = self.reduction.intercept
            theta[:, -1] = (
                self.loss.best_intercepts(self.source.targets) if robust is None else robust
            )
        return theta

    def refuse_non_finite(self) -> NoReturn:
        """Explain a cost that is not finite before any step has been taken."""
        self.source.require_finite()
        raise ValueError("the cost overflows at the start: rescale X, y or init")

    def separation_level(self) -> float:
        """A cost below this shows that it has no finite minimum."""
        targets = self.source.targets
        misclassified_row = math.log(2) * targets.lightest / targets.weight  # costs at least this
        if (self.fit_intercept or self.penalty.is_zero) and self.loss.lacks_minimum(targets):
            return misclassified_row
        if self.loss.reaches_zero or not self.loss.nonnegative or not self.penalty.is_zero:
            return -math.inf
        return misclassified_row / 2
