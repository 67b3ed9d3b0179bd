"""The losses that take a setting: `Huber` and `Quantile`. The others are named by strings."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gdfast import _checks
from gdfast._data.blocks.base import LossCode
from gdfast._data.targets import TargetKind, Targets
from gdfast._types import Array

__all__ = ["Huber", "Quantile"]


@dataclass(frozen=True)
class Loss:
    """What the solvers know of a loss. Its value and derivatives are in the kernels."""

    name: ClassVar[str]
    kind: ClassVar[str]
    targets: ClassVar[TargetKind]
    nonnegative: ClassVar[bool] = True
    reaches_zero: ClassVar[bool] = True  # at a finite score

    @property
    def classifies(self) -> bool:
        return self.targets in ("binary", "classes")

    @property
    def scores_like_y(self) -> bool:
        """Its scores are in the units of the targets."""
        return self.targets in ("real", "reals")

    def code(self) -> LossCode:
        return LossCode(self.kind)

    def outputs(self, targets: Targets) -> int:
        return len(targets.sums)

    def constant(self, targets: Targets) -> Array:
        """The intercepts of the best model without coefficients, or near them."""
        return targets.mean

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        """The second derivative to allow for when choosing a rate."""
        return 1.0

    def slope(self, targets: Targets, typical_loss: float) -> float:
        """The size of the first derivative, where the loss is typically this large."""
        return math.sqrt(2 * abs(typical_loss))

    def lacks_minimum(self, targets: Targets) -> bool:
        """An intercept alone can lower the cost for ever."""
        return False


class Squared(Loss):
    name, kind, targets = "squared", "squared", "reals"


def _floored_log(shares: Array, targets: Targets) -> Array:
    logs: Array = np.log(np.maximum(shares, 0.1 * targets.lightest / targets.weight))
    return logs


class Logistic(Loss):
    name, kind = "logistic", "logistic"
    targets: ClassVar[TargetKind] = "binary"
    reaches_zero = False

    def constant(self, targets: Targets) -> Array:
        return _floored_log(targets.mean, targets) - _floored_log(1 - targets.mean, targets)

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 0.25

    def slope(self, targets: Targets, typical_loss: float) -> float:
        return min(abs(typical_loss), 1.0)

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(min(targets.sums[0], targets.weight - targets.sums[0]) < targets.lightest / 2)


class Softmax(Logistic):
    name, kind, targets = "softmax", "softmax", "classes"

    def outputs(self, targets: Targets) -> int:
        return max(len(targets.sums), 2)

    def constant(self, targets: Targets) -> Array:
        logs = _floored_log(np.append(targets.mean, 0.0)[: self.outputs(targets)], targets)
        centred: Array = logs - logs.mean()
        return centred

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 0.5

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(np.count_nonzero(targets.sums) < 2)


class Poisson(Loss):
    name, kind, targets = "poisson", "poisson", "counts"
    nonnegative = reaches_zero = False

    def constant(self, targets: Targets) -> Array:
        return np.array([math.log(self.curvature(targets, 0.0))])

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return float(targets.mean[0]) or 0.1 * targets.lightest / targets.weight

    def slope(self, targets: Targets, typical_loss: float) -> float:
        return self.curvature(targets, typical_loss)

    def lacks_minimum(self, targets: Targets) -> bool:
        return bool(targets.sums[0] == 0)


class Clipped(Loss):
    """Quadratic over a width, then linear at the slopes `low` and `high`. Width 0 is a kink."""

    def shape(self) -> tuple[float, float, float]:
        """(low, high, width)"""
        raise NotImplementedError

    def code(self) -> LossCode:
        return LossCode(self.kind, *self.shape())

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        low, high, width = self.shape()
        width = max(width, 4 * typical_loss / (high - low) ** 2)
        return 1 / width if width > 1e-290 else 1.0

    def slope(self, targets: Targets, typical_loss: float) -> float:
        low, high, width = self.shape()
        return min(high - low, math.sqrt(2 * abs(typical_loss) / width)) if width else high - low


class Hinge(Clipped):
    name, kind, targets = "hinge", "margin", "binary"

    def shape(self) -> tuple[float, float, float]:
        return 0.0, 1.0, 0.0

    def constant(self, targets: Targets) -> Array:
        return np.asarray(2 * targets.mean - 1)

    def curvature(self, targets: Targets, typical_loss: float) -> float:
        return 1 / (self.shape()[2] or 1.0)


class SquaredHinge(Hinge):
    name = "squared_hinge"

    def shape(self) -> tuple[float, float, float]:
        return 0.0, math.inf, 0.5


@dataclass(frozen=True)
class Huber(Clipped):
    """r^2 / 2 for a residual r within `delta` (in the units of y), and linear beyond."""

    name, kind, targets = "huber", "residual", "real"
    delta: float = 1.0

    def __post_init__(self) -> None:
        _checks.real("delta", self.delta, 1e-140, 1e140, closed="[]")

    def shape(self) -> tuple[float, float, float]:
        return -float(self.delta), float(self.delta), 1.0


@dataclass(frozen=True)
class Quantile(Clipped):
    """max(q r, (q - 1) r) for r = y - z: its minimum predicts the quantile `q` of y."""

    name, kind, targets = "quantile", "residual", "real"
    q: float = 0.5

    def __post_init__(self) -> None:
        _checks.real("q", self.q, 0, 1, closed="()")

    def shape(self) -> tuple[float, float, float]:
        return -float(self.q), 1 - float(self.q), 0.0


NAMED = {
    loss.name: loss
    for loss in (Squared(), Logistic(), Softmax(), Poisson(), Hinge(), SquaredHinge())
}


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]
    raise ValueError(
        f"loss must be one of {', '.join(map(repr, NAMED))}, gdfast.losses.Huber(delta) or "
        f"gdfast.losses.Quantile(q); got {loss!r}"
    )


def from_name(name: str, settings: dict[str, float]) -> str | Loss:
    return name if name in NAMED else {"huber": Huber, "quantile": Quantile}[name](**settings)
