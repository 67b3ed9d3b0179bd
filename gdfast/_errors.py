"""The warning and the error that end a run which did not converge."""

import importlib
import os
import sys
import warnings
from contextvars import ContextVar
from types import ModuleType
from typing import Any


class ConvergenceWarning(UserWarning):
    """The run ended away from a minimum. The message names the cause and the fix."""

    __module__ = "gdfast"


class DivergenceError(ArithmeticError):
    """The cost blew up. `result` is the run so far, and `safe_rate` a rate that would work."""

    __module__ = "gdfast"

    def __init__(self, message: str, result: Any = None, safe_rate: float | None = None) -> None:
        super().__init__(message)
        self.result, self.safe_rate = result, safe_rate


# The estimators set a subclass that scikit-learn's filters match too.
WARNING_CLASS = ContextVar("warning_class", default=ConvergenceWarning)


def warn_unconverged(message: str) -> None:
    """The warning points at the first frame outside gdfast."""
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        level += 1
        frame = frame.f_back
    warnings.warn(message, WARNING_CLASS.get(), stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs {module.partition(".")[0]}, from the extra "{extra}": '
            f'pip install "gdfast[{extra}]"'
        ) from error
