"""The losses that take a setting: `Huber` and `Quantile`. The others are named by strings."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from gdfast import _checks
from gdfast._data.blocks import RowLoss
from gdfast._data.reduction import Reduction, half_deviance, without_wild_targets
from gdfast._data.sources.base import Source
from gdfast._data.targets import ANY_LABELS, Response, Targets
from gdfast._data.validation import first_where, require_finite
from gdfast._types import Array

__all__ = ["Huber", "Quantile"]

MOST_CLASSES = 2**16
ABSENT_ROW = 0.1  # the part of a row that a missing class is granted, to keep its log finite
BY_NAME: dict[str, type["Loss"]] = {}


@dataclass(frozen=True)
class Loss:
    """All that is known of a loss but its value and derivatives, which are in the kernels.

    The defaults are those of the squared loss. A subclass that sets `name` is known by it.
    """

    name: ClassVar[str]
    target_rule: ClassVar[str] = "finite"  # completes "y must be ..."
    multi_output: ClassVar[bool] = False  # y may have several columns
    needs_positive_targets: ClassVar[bool] = False  # or 0
    classifies: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = False
    scores_like_y: ClassVar[bool] = True  # its scores are in the units of the targets
    nonnegative: ClassVar[bool] = True  # once reduced
    reaches_zero: ClassVar[bool] = True  # at a finite score
    constant_hessian: ClassVar[bool] = False  # the second derivative is 1 everywhere
    has_linear_parts: ClassVar[bool] = False  # where the second derivative is 0
    is_robust: ClassVar[bool] = False  # linear in large residuals
    is_exponential: ClassVar[bool] = False  # its derivatives grow as exp(score)
    couples_outputs: ClassVar[bool] = False  # and adding the same to them all changes nothing
    for_one_class: ClassVar[type["Loss"] | None] = None  # if it sums that loss over the classes

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            BY_NAME[cls.name] = cls

    @property
    def is_smooth(self) -> bool:
        return True

    def row_loss(self) -> RowLoss:
        return RowLoss(self.name)

    def reduced(self, source: Source) -> Reduction:
        return Reduction(self.row_loss(), least_value=0.0 if self.nonnegative else -math.inf)

    def invalid_targets(self, y: Array, low: float, high: float) -> Array | None:
        """Where the finite y, which runs from low to high, breaks `target_rule`."""
        return None

    def target_sums(self, y: Array, weights: Array | None) -> Array:
        """One weighted sum for each output."""
        if weights is None:
            return np.asarray(y.sum(axis=0, dtype=np.float64))
        return np.asarray(np.einsum("i,ik->k", weights, y))

    def summarise(self, response: Response, first_row: int) -> Targets:
        """Also checks that every target is one that this loss takes."""
        y, weights = response
        if y.shape[1] != 1 and not self.multi_output:
            raise ValueError(
                f"y must be one column (only the squared loss takes several); got shape {y.shape}"
            )
        low, high = y.item(y.argmin()), y.item(y.argmax())
        if not -np.inf < low <= high < np.inf:
            require_finite("y", y if y.shape[1] > 1 else y[:, 0], first_row)
        wrong = self.invalid_targets(y, low, high)
        if wrong is not None and np.count_nonzero(wrong):
            row = first_where(wrong)[0]
            raise ValueError(
                f"y must be {self.target_rule} for this loss; got {y[row, 0]:g} at row "
                f"{first_row + row}" + f". {ANY_LABELS}" * self.classifies
            )
        sums = self.target_sums(y, weights)
        if weights is None:
            return Targets(len(y), float(len(y)), 1.0, low, high, sums)
        lightest = float(weights.min())
        if lightest == 0:
            present = weights > 0
            lightest = float(weights.min(where=present, initial=np.inf))
            if not self.classifies:  # an absent row must not set the scale of y
                low = float(y.min(where=present[:, None], initial=np.inf))
                high = float(y.max(where=present[:, None], initial=-np.inf))
        return Targets(len(y), float(weights.sum()), lightest, low, high, sums)

    def outputs(self, targets: Targets) -> int:
        return len(targets.sums)

    def predict(self, scores: Array, negative_label: int) -> Array:
        """The inverse link, for scores of shape (n, k), which it may overwrite."""
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def best_intercepts(self, targets: Targets) -> Array:
        """Those of the best model without coefficients, or near them."""
        return targets.mean

    def robust_intercept(self, y: Array) -> float:
        """The same for a robust loss, from sorted targets: a quantile."""
        shape = self.row_loss()
        return float(y[int((len(y) - 1) * shape.low / (shape.low - shape.high))])

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        """The second derivative to allow for in a rate. Only robust losses use `typical_loss`."""
        return 1.0

    def typical_loss(self, spread: float) -> float:
        """That of a constant model, where the targets are typically this far from it."""
        return spread * spread / 2

    def row_curvatures(self, y: Array, curvature: float) -> Array | float:
        """The same for each row, where its target raises it."""
        return curvature

    def derivative_size(self, targets: Targets, typical_loss: float) -> float:
        """The size of the first derivative, where the loss is typically this large."""
        return math.sqrt(2 * abs(typical_loss))

    def best_scores(self, y: Array) -> Array:
        """The score at which each row's loss first reaches its least, for a piecewise loss."""
        return y

    def slope_range(self, y: Array) -> tuple[Array, Array, float]:
        """For a piecewise loss: each row's least and greatest slope, and the width between them."""
        return np.full(len(y), -np.inf), np.full(len(y), np.inf), 1.0

    def flat_sides(self, y: Array, k: int) -> Array | None:
        """For each row and output, the way (1 or -1) in which its loss levels off, or else 0."""
        return None

    def lacks_minimum(self, targets: Targets) -> bool:
        """An intercept alone can lower the cost for ever."""
        return False


class Squared(Loss):
    name = "squared"
    multi_output = True
    constant_hessian = True


def _floored(means: Array, targets: Targets) -> Array:
    return np.asarray(np.maximum(means, ABSENT_ROW * targets.lightest / targets.weight))


class _TwoClass(Loss):
    target_rule = "all 0 or 1, or all -1 or +1"
    classifies = True
    scores_like_y = False

    def invalid_targets(self, y: Array, low: float, high: float) -> Array | None:
        return np.asarray((y != 1) & (y != (-1 if low == -1 else 0)))

    def target_sums(self, y: Array, weights: Array | None) -> Array:
        if weights is None:
            return np.array([np.count_nonzero(y == 1)], np.float64)
        return super().target_sums(y == 1, weights)

    def flat_sides(self, y: Array, k: int) -> Array | None:
        return np.where(y > 0, 1.0, -1.0)

    def predict(self, scores: Array, negative_label: int) -> Array:
        if scores.shape[1] > 1:  # one for each class
            return np.asarray(scores.argmax(axis=1))
        return np.where(scores[:, 0] > 0, 1, negative_label)


class Logistic(_TwoClass):
    name = "logistic"
    has_probabilities = True
    reaches_zero = False

    def best_intercepts(self, targets: Targets) -> Array:
        positive = np.log(_floored(targets.mean, targets))
        return np.asarray(positive - np.log(_floored(1 - targets.mean, targets)))

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 0.25

    def derivative_size(self, targets: Targets, typical_loss: float) -> float:
        return min(abs(typical_loss), 1.0)

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(min(targets.sums[0], targets.weight - targets.sums[0]) < targets.lightest / 2)


class _ManyClasses(_TwoClass):
    target_rule = f"integers 0..k-1, with k at most {MOST_CLASSES}"

    def invalid_targets(self, y: Array, low: float, high: float) -> Array | None:
        return np.asarray(y != np.floor(y).clip(0, MOST_CLASSES - 1))

    def target_sums(self, y: Array, weights: Array | None) -> Array:
        return np.bincount(y[:, 0].astype(np.intp), weights, minlength=2).astype(np.float64)

    def flat_sides(self, y: Array, k: int) -> Array | None:
        return np.where(y == np.arange(k), 1.0, -1.0)

    def outputs(self, targets: Targets) -> int:
        k = len(targets.sums)
        if k > 1000 and k > 100 * np.count_nonzero(targets.sums):  # codes, such as 3000 and 6000
            raise ValueError(f"y goes up to {k - 1} but skips most labels; number them 0..k-1")
        return k


class Softmax(_ManyClasses, Logistic):
    name = "softmax"
    couples_outputs = True

    def best_intercepts(self, targets: Targets) -> Array:
        logs = np.log(_floored(targets.mean, targets))
        return np.asarray(logs - logs.mean())

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 0.5

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(np.count_nonzero(targets.sums) < 2)


class Poisson(Loss):
    name = "poisson"
    target_rule = "non-negative"
    needs_positive_targets = True
    is_exponential = True
    scores_like_y = False

    def reduced(self, source: Source) -> Reduction:
        return half_deviance(source)

    def flat_sides(self, y: Array, k: int) -> Array | None:
        return np.where(y == 0, -1.0, 0.0)

    def invalid_targets(self, y: Array, low: float, high: float) -> Array | None:
        return y < 0 if low < 0 else None

    def predict(self, scores: Array, negative_label: int) -> Array:
        return np.exp(scores, out=scores)[:, 0]

    def best_intercepts(self, targets: Targets) -> Array:
        return np.array([math.log(self.curvature(targets, 0.0))])

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return float(targets.mean[0] or _floored(targets.mean, targets)[0])

    def row_curvatures(self, y: Array, curvature: float) -> Array | float:
        return np.asarray(np.maximum(y[:, 0], curvature))

    def derivative_size(self, targets: Targets, typical_loss: float) -> float:
        return math.sqrt(2 * abs(typical_loss) * self.curvature(targets, typical_loss))

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(targets.sums[0] == 0)


class _Piecewise(Loss):
    """Quadratic over a width, then linear. A width of 0 is a kink."""

    has_linear_parts = True

    @property
    def is_smooth(self) -> bool:
        return self.row_loss().width > 0

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        """That of a smoothing wide enough to hold the typical row."""
        shape = self.row_loss()
        width = max(shape.width, 4 * typical_loss / (shape.high - shape.low) ** 2)
        return 1 / width if width > 1e-290 else 1.0  # a perfect fit has no width

    def derivative_size(self, targets: Targets, typical_loss: float) -> float:
        shape = self.row_loss()
        inside = math.sqrt(2 * abs(typical_loss) / shape.width) if shape.width else math.inf
        return min(shape.high - shape.low, inside)

    def slope_range(self, y: Array) -> tuple[Array, Array, float]:
        shape = self.row_loss()
        is_mirrored = (y > 0) & self.classifies
        low = np.where(is_mirrored, -shape.high, shape.low)
        return low, np.where(is_mirrored, -shape.low, shape.high), shape.width


class Hinge(_TwoClass, _Piecewise):
    name = "hinge"

    def row_loss(self) -> RowLoss:
        return RowLoss("margin", low=0.0, high=1.0)

    def best_scores(self, y: Array) -> Array:
        return np.where(y > 0, 1.0, -1.0)

    def best_intercepts(self, targets: Targets) -> Array:
        return np.asarray(2 * targets.mean - 1)

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 1 / (self.row_loss().width or 1.0)


class SquaredHinge(Hinge):
    name = "squared_hinge"

    def row_loss(self) -> RowLoss:
        return RowLoss("margin", low=0.0, high=math.inf, width=0.5)


class _HingeAgainstRest(_ManyClasses, Hinge):
    for_one_class = Hinge


class _SquaredHingeAgainstRest(_ManyClasses, SquaredHinge):
    for_one_class = SquaredHinge


def against_rest(loss: Loss) -> Loss:
    """The sum of a hinge loss over the classes, each against the rest, in one read of the rows."""
    kinds = _HingeAgainstRest, _SquaredHingeAgainstRest
    return next(kind() for kind in kinds if kind.for_one_class is type(loss))


class _Robust(_Piecewise):
    is_robust = True

    def typical_loss(self, spread: float) -> float:
        shape = self.row_loss()
        return spread * min(shape.high - shape.low, spread / (shape.width or 1e-300)) / 2

    def reduced(self, source: Source) -> Reduction:
        return without_wild_targets(source, self.row_loss(), self.robust_intercept)


@dataclass(frozen=True)
class Huber(_Robust):
    """r^2 / 2 for a residual r within `delta` (in the units of y), and linear beyond."""

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        _checks.real("delta", self.delta, 1e-140, 1e140, closed="[]")

    def row_loss(self) -> RowLoss:
        return RowLoss("residual", low=-float(self.delta), high=float(self.delta), width=1.0)


@dataclass(frozen=True)
class Quantile(_Robust):
    """max(q r, (q - 1) r) for r = y - z: its minimum predicts the quantile `q` of y."""

    name = "quantile"
    q: float = 0.5

    def __post_init__(self) -> None:
        _checks.real("q", self.q, 0, 1, closed="()")

    def row_loss(self) -> RowLoss:
        return RowLoss("residual", low=-float(self.q), high=1 - float(self.q))


NAMED = {name: make() for name, make in BY_NAME.items() if not fields(make)}
# Ours for scikit-learn's names of the same losses.
SPELLINGS = {
    "log_loss": '"logistic"',
    "log": '"logistic"',
    "multinomial": '"softmax"',
    "squared_error": '"squared"',
    "squared_loss": '"squared"',
    "absolute_error": "gdfast.losses.Quantile(0.5)",
    "huber": "gdfast.losses.Huber(epsilon)",
    "quantile": "gdfast.losses.Quantile(q)",
}


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]
    ours = SPELLINGS.get(loss) if isinstance(loss, str) else None
    raise ValueError(
        f"loss must be one of {', '.join(map(repr, NAMED))}, gdfast.losses.Huber(delta) or "
        f"gdfast.losses.Quantile(q); got {loss!r}" + (f". Use loss={ours}" if ours else "")
    )


def from_name(name: str, settings: dict[str, float]) -> str | Loss:
    return name if name in NAMED else BY_NAME[name](**settings)
