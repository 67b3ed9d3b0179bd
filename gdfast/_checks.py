"""Checks of scalar settings, with messages that name the setting."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def real(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, closed: str = "[)"
) -> float:
    """`value` as a float between the bounds; `closed` brackets them as in mathematics."""
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    above = number >= low if closed[0] == "[" else number > low
    below = number <= high if closed[1] == "]" else number < high
    if not (above and below):
        raise ValueError(f"{name} must be in {closed[0]}{low:g}, {high:g}{closed[1]}; got {value}")
    return number


def positive(name: str, value: Any) -> float:
    return real(name, value, closed="()")


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str | None]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")
    return value


def generator(random_state: Any) -> "np.random.Generator":
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    if not (random_state is None or isinstance(random_state, np.random.Generator)):
        count("random_state", random_state, least=0)
    return np.random.default_rng(random_state)


def fits_in_memory(what: str, n_values: float, fix: str) -> None:
    """Refuse at once an array that would exhaust the machine."""
    if n_values > 2**28:
        raise ValueError(f"{what} would take {8 * n_values / 2**30:,.0f} GiB; {fix}")
