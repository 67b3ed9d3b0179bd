"""The keywords of `fit`, `fit_chunks` and the estimators, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ParamSpec, Protocol

import numpy as np

from gdfast import _checks
from gdfast._api.spellings import RATES, refuse_keywords
from gdfast._data.sources.base import Source
from gdfast._problem.problem import Problem
from gdfast._results.result import Result
from gdfast._solvers.sgd.settings import DEFAULT_BATCH_SIZE, SGDSettings
from gdfast._types import Matrix, Shuffler
from gdfast.losses import Loss
from gdfast.optimizers import Optimizer, as_optimizer
from gdfast.schedules import LearningRate, as_schedule, is_automatic

Keywords = ParamSpec("Keywords")
METHODS = ("auto", "batch", "stochastic", "minibatch")


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """As the caller gave them. docs/api.md describes each."""

    loss: str | Loss = "squared"
    l2: float = 0.0
    l1: float = 0.0
    fit_intercept: bool = True
    method: str = "auto"
    batch_size: int | None = None
    learning_rate: LearningRate = "auto"
    optimizer: Optimizer | None = None
    average: bool | None = None
    scale: bool = True
    shuffle: bool = True
    random_state: "int | np.random.Generator | np.random.RandomState | None" = None
    tol: float | str | None = "auto"
    max_epochs: int | None = None
    init: Result | tuple[Any, Any] | None = None
    validation: Any = None
    record: str | None = None
    callback: Callable[[Result], Any] | None = None
    progress: bool = False
    n_jobs: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class FitOptions(Options):
    """With the keywords that hold a value for each row."""

    sample_weight: Any = None


OPTION_NAMES = tuple(field.name for field in fields(Options))
FIT_NAMES = frozenset(field.name for field in fields(FitOptions))


class Fit(Protocol[Keywords]):
    def __call__(
        self, X: Matrix, y: Any, *args: Keywords.args, **kwargs: Keywords.kwargs
    ) -> Result: ...


def with_keywords(
    options: Callable[Keywords, Options],
) -> Callable[[Callable[..., Result]], Fit[Keywords]]:
    """Shows the options in place of a function's **keywords, to `help` and to type checkers."""

    def declare(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        keywords = inspect.signature(options).parameters.values()
        function.__signature__ = signature.replace(parameters=[*own, *keywords])
        return function

    return declare


def fit_options(caller: str, keywords: dict[str, Any]) -> FitOptions:
    refuse_keywords(caller, keywords.keys() - FIT_NAMES, TypeError)
    return FitOptions(**keywords)


def problem_of(options: Options, source: Source, loss: Loss) -> Problem:
    return Problem(source, loss, l2=options.l2, l1=options.l1, fit_intercept=options.fit_intercept)


def sgd_settings(options: Options, rng: Shuffler = None) -> SGDSettings | None:
    """None for the default method. `rng` stands in for `random_state`."""
    method = _checks.choice("method", options.method, METHODS)
    scale = _checks.flag("scale", options.scale)
    shuffle = _checks.flag("shuffle", options.shuffle)
    average = None if options.average is None else _checks.flag("average", options.average)
    has_rate = not is_automatic(options.learning_rate)
    if has_rate and isinstance(rate := options.learning_rate, str) and rate in RATES:
        raise ValueError(
            f'learning_rate must be "auto", a number or a schedule; for {rate!r}, {RATES[rate]}'
        )
    batch_size = {"batch": None, "stochastic": 1}.get(method, DEFAULT_BATCH_SIZE)
    if options.batch_size is not None:
        batch_size = _checks.count("batch_size", options.batch_size)
        if method != "minibatch" and (method, batch_size) != ("stochastic", 1):
            raise ValueError(
                f'batch_size is for method="minibatch", not method="{method}" ("stochastic" '
                'takes one row at a time, and "batch" all of them)'
            )
    if method == "auto":
        if has_rate or options.optimizer is not None or average:
            name = "learning_rate" if has_rate else "optimizer" if options.optimizer else "average"
            raise ValueError(
                f'method="auto" takes no {name}; to set one, choose method="batch", "stochastic" '
                'or "minibatch"'
            )
        return None
    rng = rng or _checks.generator(options.random_state)
    return SGDSettings(
        batch_size=batch_size,
        schedule=as_schedule(options.learning_rate) if has_rate else None,
        optimizer=as_optimizer(options.optimizer),
        average=average,
        scale=scale,
        rng=rng if shuffle else None,
    )
