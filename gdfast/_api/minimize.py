"""`minimize`: descent on any cost that comes with its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._problem.function import Function
from gdfast._results.result import MinimizeResult
from gdfast._solvers.driver import Driver, descending, tolerance
from gdfast._solvers.quasi_newton.general import quasi_newton
from gdfast._solvers.quasi_newton.loop import DEFAULT_TOL, without_stopping
from gdfast._solvers.sgd.general import Steps
from gdfast._solvers.sgd.settings import MOST_EPOCHS, STOCHASTIC_TOL
from gdfast._types import Array
from gdfast.optimizers import Optimizer, as_optimizer
from gdfast.schedules import LearningRate, as_schedule

DEFAULT_EPOCHS_BY_ROWS = 1000


def minimize(
    fun: Callable[..., tuple[float, Any]],
    x0: Any,
    *,
    n_samples: int | None = None,
    batch_size: int | None = None,
    optimizer: Optimizer | None = None,
    learning_rate: LearningRate = "auto",
    shuffle: bool = True,
    random_state: "int | np.random.Generator | None" = None,
    tol: float | str | None = "auto",
    max_epochs: int | None = None,
    validation: Callable[[Array], float] | None = None,
    record: str | None = None,
    callback: Callable[[MinimizeResult], Any] | None = None,
    progress: bool = False,
) -> MinimizeResult:
    """Minimise fun(x) -> (value, gradient), or by mini-batches fun(x, rows), from x0.

    With no other setting it is quasi-Newton descent, with nothing to tune. `n_samples` turns on
    mini-batches, for which `fun` returns the mean over `rows`. A learning rate or an optimizer
    gives textbook steps. `validation(x)` is a cost to stop early on. The rest is as in `fit`.
    """
    if not callable(fun) or not (validation is None or callable(validation)):
        raise TypeError("fun and validation must be functions of x")
    if n_samples is None and batch_size is not None:
        raise ValueError("batch_size needs n_samples, the number of rows that fun can be given")
    function = Function(fun, x0, n_samples, batch_size)
    by_rows = n_samples is not None
    if max_epochs is None:
        max_epochs = DEFAULT_EPOCHS_BY_ROWS if by_rows else MOST_EPOCHS
    limit = tolerance(tol, STOCHASTIC_TOL if by_rows else DEFAULT_TOL)
    run: Driver[MinimizeResult] = Driver(max_epochs, limit is not None, record, callback, progress)
    run.plan_record(function.steps_per_epoch, function.start.size)
    is_automatic = isinstance(learning_rate, str) and learning_rate == "auto"
    rng = _checks.generator(random_state) if by_rows and _checks.flag("shuffle", shuffle) else None
    with descending():
        if is_automatic and optimizer is None and not by_rows:
            epochs = quasi_newton(function, function.start, limit or 0.0)
            epochs = without_stopping(epochs) if limit is None else epochs
        else:
            steps = Steps(function, as_optimizer(optimizer), rng, record == "step")
            schedule = None if is_automatic else as_schedule(learning_rate)
            epochs = steps.solve(schedule, limit, run.max_epochs)
        return run.follow(
            epochs,
            lambda x, outcome: MinimizeResult(**vars(outcome), x=function.outward(x)),
            lambda xs: xs.reshape(len(xs), *function.shape),
            None if validation is None else lambda x: float(validation(function.outward(x))),
        )
