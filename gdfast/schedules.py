"""Learning rates as pure functions of the step count, which starts at 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import numpy as np

from gdfast import _checks
from gdfast._types import Array

__all__ = [
    "Constant",
    "Cosine",
    "Exponential",
    "InverseScaling",
    "Linear",
    "ReduceOnPlateau",
    "Schedule",
    "Step",
    "Warmup",
]


@dataclass(frozen=True)
class Schedule:
    """Call it with a step, or an array of steps, to get the rates."""

    def rates(self, steps: Array) -> Array:
        raise NotImplementedError

    def span(self, first: int, count: int) -> Array:
        """The rates of `count` steps in a row."""
        return self.rates(np.arange(first, first + count, dtype=np.float64))

    def plateau(self) -> "ReduceOnPlateau | None":
        """The part that reacts to the cost, if there is one."""
        return None

    @overload
    def __call__(self, step: int) -> float: ...
    @overload
    def __call__(self, step: Array) -> Array: ...
    def __call__(self, step: Any) -> Any:
        rates = self.rates(np.atleast_1d(np.asarray(step, np.float64)))
        return np.array(rates) if np.ndim(step) else float(rates[0])


LearningRate: TypeAlias = float | str | Schedule | Callable[[int], float]


def repeated(rate: float, count: int) -> Array:
    """One rate for many steps, in the memory of one."""
    return np.ndarray((count,), np.float64, np.array([rate], np.float64), 0, (0,))


@dataclass(frozen=True)
class Constant(Schedule):
    rate: float

    def __post_init__(self) -> None:
        _checks.positive("learning_rate", self.rate)

    def rates(self, steps: Array) -> Array:
        return np.full(steps.shape, self.rate, np.float64)

    def span(self, first: int, count: int) -> Array:
        return repeated(self.rate, count)


@dataclass(frozen=True)
class InverseScaling(Schedule):
    """rate / (1 + step)^power"""

    rate: float
    power: float = 0.5

    def __post_init__(self) -> None:
        _checks.positive("rate", self.rate)
        _checks.real("power", self.power)

    def rates(self, steps: Array) -> Array:
        rates: Array = self.rate / (steps + 1) ** self.power
        return rates


@dataclass(frozen=True)
class Step(Schedule):
    """Multiplies the rate by `factor` after each `every` steps."""

    rate: float
    every: int
    factor: float = 0.5

    def __post_init__(self) -> None:
        _checks.positive("rate", self.rate)
        _checks.count("every", self.every)
        _checks.real("factor", self.factor, 0, 1, closed="(]")

    def rates(self, steps: Array) -> Array:
        rates: Array = self.rate * self.factor ** np.floor(steps / self.every)
        return rates


@dataclass(frozen=True)
class Exponential(Schedule):
    """rate * decay^step"""

    rate: float
    decay: float

    def __post_init__(self) -> None:
        _checks.positive("rate", self.rate)
        _checks.real("decay", self.decay, 0, 1, closed="(]")

    def rates(self, steps: Array) -> Array:
        rates: Array = self.rate * np.exp(steps * np.log(self.decay))
        return rates


@dataclass(frozen=True)
class Linear(Schedule):
    """A straight line from `rate` to `final` over `steps` steps, then `final`."""

    rate: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        _checks.positive("rate", self.rate)
        _checks.count("steps", self.steps)
        _checks.real("final", self.final)

    def remaining(self, progress: Array) -> Array:
        return 1 - progress

    def rates(self, steps: Array) -> Array:
        remaining = self.remaining(np.minimum(steps / self.steps, 1.0))
        return self.final + (self.rate - self.final) * remaining


@dataclass(frozen=True)
class Cosine(Linear):
    """Half a cosine from `rate` to `final` over `steps` steps, then `final`."""

    def remaining(self, progress: Array) -> Array:
        remaining: Array = 0.5 + 0.5 * np.cos(np.pi * progress)
        return remaining


@dataclass(frozen=True)
class ReduceOnPlateau(Constant):
    """Multiplies the rate by `factor` after `patience` epochs in a row without a new best cost.

    A new best must be lower by the share `threshold`. Called directly, it gives the first rate.
    """

    factor: float = 0.5
    patience: int = 2
    threshold: float = 1e-4

    def __post_init__(self) -> None:
        _checks.positive("rate", self.rate)
        _checks.real("factor", self.factor, 0, 1, closed="()")
        _checks.count("patience", self.patience)
        _checks.real("threshold", self.threshold, 0, 1)

    def plateau(self) -> "ReduceOnPlateau":
        return self


@dataclass(frozen=True)
class Warmup(Schedule):
    """Rises in a line to `schedule`'s first rate over `steps` steps, then starts `schedule`."""

    schedule: Any
    steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "schedule", as_schedule(self.schedule))
        _checks.count("steps", self.steps)

    def rates(self, steps: Array) -> Array:
        later = self.schedule.rates(np.maximum(steps - self.steps, 0.0))
        rates: Array = np.minimum((steps + 1) / self.steps, 1.0) * later
        return rates

    def plateau(self) -> ReduceOnPlateau | None:
        plateau: ReduceOnPlateau | None = self.schedule.plateau()
        return plateau


@dataclass(frozen=True)
class _Function(Schedule):
    function: Callable[[int], float]

    def rates(self, steps: Array) -> Array:
        whole = steps.astype(np.int64).tolist()
        rates = np.fromiter(map(self.function, whole), np.float64, len(whole))
        if not (valid := (rates >= 0) & (rates < np.inf)).all():
            bad = int(valid.argmin())
            raise ValueError(
                f"learning_rate must return a finite number, 0 or more; got {rates[bad]} at step "
                f"{whole[bad]}"
            )
        return rates


def is_automatic(learning_rate: Any) -> bool:
    return isinstance(learning_rate, str) and learning_rate == "auto"


def as_schedule(learning_rate: Any) -> Schedule:
    if isinstance(learning_rate, Schedule):
        return learning_rate
    if isinstance(learning_rate, str | type):
        raise ValueError(
            'learning_rate must be "auto", a number, a schedule such as InverseScaling(0.1), or '
            f"a function of the step; got {learning_rate!r}"
        )
    return _Function(learning_rate) if callable(learning_rate) else Constant(learning_rate)
