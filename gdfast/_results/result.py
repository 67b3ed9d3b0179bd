"""What a run returns, and how it is stored."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gdfast._results import predict as _predict
from gdfast._types import Array, Matrix
from gdfast.losses import as_loss, from_name

FORMAT_VERSION = 2


def check_format(state: dict[str, Any]) -> dict[str, Any]:
    """A stored state without its version. Migrations from older formats belong here."""
    state = dict(state)
    if (version := state.pop("format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"this was stored in format {version} by a newer gdfast; this one reads up to "
            f"{FORMAT_VERSION}"
        )
    return state


@dataclass(eq=False, repr=False)
class History:
    """One entry for each epoch. `params` has one for each step with record="step"."""

    loss: Array
    validation_loss: Array | None = None
    params: Array | None = None
    start: Array | None = None  # the parameters before the first of `params`

    def __repr__(self) -> str:
        kept = (part.name for part in fields(self) if getattr(self, part.name) is not None)
        return f"History({len(self.loss)} epochs: {', '.join(kept)})"


@dataclass(eq=False, repr=False)
class Outcome:
    """How a run ended."""

    loss: float
    converged: bool
    stop_reason: str
    n_epochs: int
    history: History
    gap: float = field(default=math.inf, kw_only=True)  # how far `loss` can be above the minimum

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "history": vars(self.history), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = check_format(state)
        state.setdefault("gap", math.inf)  # format 1 kept none
        vars(self).update(state, history=History(**state["history"]))

    def _describe(self, **arrays: Any) -> str:
        shown = "".join(f", {name}={_brief(value)}" for name, value in arrays.items())
        return (
            f"{type(self).__name__}(converged={self.converged}, stop_reason={self.stop_reason!r}, "
            f"n_epochs={self.n_epochs}, loss={self.loss:.6g}{shown})"
        )


def _brief(values: Any) -> str:
    if np.ndim(values) == 0:
        return f"{values:.4g}"
    if np.ndim(values) == 1 and len(values) <= 4:
        return f"[{', '.join(map(_brief, values))}]"
    return f"<{' x '.join(map(str, np.shape(values)))} values>"


@dataclass(eq=False, repr=False)
class MinimizeResult(Outcome):
    """What `minimize` returns: `x` has the shape of x0."""

    __module__ = "gdfast"
    x: Array

    def __repr__(self) -> str:
        return self._describe(x=self.x)


@dataclass(eq=False, repr=False)
class Result(Outcome):
    """A fitted linear model in the caller's units. With k outputs, `coef` is (k, d)."""

    __module__ = "gdfast"
    coef: Array
    intercept: Any  # a float, or one for each output
    loss_name: str
    loss_settings: dict[str, float]  # Huber's delta or Quantile's q
    l2: float
    l1: float
    fit_intercept: bool
    negative_label: int = 0  # what a two-class loss predicts beside 1
    feature_names: tuple[str, ...] | None = None

    def decision_function(self, X: Matrix) -> Any:
        """The scores, X @ coef.T + intercept."""
        return _predict.predict(self._model(), X, _predict.scores)

    def predict(self, X: Matrix) -> Any:
        """Values in the units of y: labels for the classifying losses, means for Poisson."""
        return _predict.predict(self._model(), X, _predict.targets)

    def predict_proba(self, X: Matrix) -> Any:
        """One column for each class, for the logistic and softmax losses."""
        if not self._model().loss.has_probabilities:
            raise ValueError(f"the {self.loss_name} loss gives no probabilities")
        return _predict.predict(self._model(), X, _predict.probabilities)

    def cost_keywords(self) -> dict[str, Any]:
        """The keywords that give `fit` or `Objective` the same cost."""
        loss = from_name(self.loss_name, self.loss_settings)
        return {"loss": loss, "l2": self.l2, "l1": self.l1, "fit_intercept": self.fit_intercept}

    def _model(self) -> _predict.Model:
        loss = as_loss(from_name(self.loss_name, self.loss_settings))
        return _predict.Model(
            self.coef, self.intercept, loss, self.negative_label, self.feature_names
        )

    def __repr__(self) -> str:
        return self._describe(coef=self.coef, intercept=self.intercept)


# Pickles name these classes by their public path, which leaves the private modules free to move.
History.__module__ = "gdfast"
