"""Meets a scikit-learn user's habits: its names for parameters, and its filters on warnings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from sklearn import exceptions
from sklearn.base import BaseEstimator

from gdfast import _errors
from gdfast._api.spellings import KEYWORDS, refuse_keywords


class ConvergenceWarning(_errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A filter on either library's warning matches it."""


@contextmanager
def warning_as_both() -> Iterator[None]:
    token = _errors.WARNING_CLASS.set(ConvergenceWarning)
    try:
        yield
    finally:
        _errors.WARNING_CLASS.reset(token)


class Translating(BaseEstimator):  # type: ignore[misc]
    """Points from scikit-learn's parameters to ours. `__init__` may do nothing but store them."""

    def __new__(cls, *args: Any, **params: Any) -> Self:
        cls._refuse_spellings(cls.__name__, params, TypeError)
        return object.__new__(cls)

    def set_params(self, **params: Any) -> Self:
        self._refuse_spellings("set_params", params, ValueError)
        super().set_params(**params)
        return self

    @classmethod
    def _refuse_spellings(cls, caller: str, params: dict[str, Any], error: type[Exception]) -> None:
        foreign = (name for name in params if name in KEYWORDS and not hasattr(cls, name))
        refuse_keywords(caller, (n for n in foreign if n not in cls._get_param_names()), error)
