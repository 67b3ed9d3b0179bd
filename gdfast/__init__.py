"""Gradient descent that lands on the minimum of raw data, with no tuning."""

import importlib
from typing import TYPE_CHECKING, Any

from gdfast import _core, losses, optimizers, schedules
from gdfast._api.fit import fit, fit_chunks
from gdfast._api.gradient_descent import gradient_descent
from gdfast._api.minimize import minimize
from gdfast._api.objective import Objective
from gdfast._errors import ConvergenceWarning, DivergenceError
from gdfast._results.result import History, MinimizeResult, Result
from gdfast._threads import default_threads as _default_threads
from gdfast._version import VERSION as __version__

if TYPE_CHECKING:
    from gdfast import plot as plot
    from gdfast._sklearn import GDClassifier as GDClassifier
    from gdfast._sklearn import GDRegressor as GDRegressor

# The names that need an extra are left out, so that `import *` works without it.
__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "History",
    "MinimizeResult",
    "Objective",
    "Result",
    "__version__",
    "build_info",
    "fit",
    "fit_chunks",
    "gradient_descent",
    "losses",
    "minimize",
    "optimizers",
    "schedules",
]


def build_info() -> dict[str, Any]:
    """The version, the instruction set in use, those this CPU offers, and the default threads."""
    return {
        "version": __version__,
        "isa": _core.ISA,
        "available_isas": _core.AVAILABLE,
        "threads": _default_threads(),
    }


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("gdfast.plot")
    if name in ("GDClassifier", "GDRegressor"):
        return getattr(importlib.import_module("gdfast._sklearn"), name)
    raise AttributeError(f"module 'gdfast' has no attribute {name!r}")
