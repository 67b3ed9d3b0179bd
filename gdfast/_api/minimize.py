"""`minimize`: descent on any cost that comes with its gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._problem.function import Function
from gdfast._results.result import MinimizeResult
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence, tolerance
from gdfast._solvers.driver import MOST_EPOCHS, Driver, descending, without_stopping
from gdfast._solvers.quasi_newton.general import quasi_newton
from gdfast._solvers.sgd.general import FunctionSteps
from gdfast._solvers.sgd.loop import ConvergenceCheck, run_epochs
from gdfast._solvers.sgd.settings import DEFAULT_BATCH_SIZE, NOISY_TOL
from gdfast._types import Array
from gdfast.optimizers import Optimizer, as_optimizer
from gdfast.schedules import LearningRate, as_schedule, is_automatic

DEFAULT_EPOCHS_BY_ROWS = 1000  # each batch is a call in Python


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
    function = Function(
        fun, x0, n_samples, DEFAULT_BATCH_SIZE if batch_size is None else batch_size
    )
    by_rows = function.by_rows
    if max_epochs is None:
        max_epochs = DEFAULT_EPOCHS_BY_ROWS if by_rows else MOST_EPOCHS
    limit = tolerance(tol, NOISY_TOL if by_rows else DEFAULT_TOL)
    driver: Driver[MinimizeResult] = Driver(
        max_epochs, checked=limit is not None, record=record, callback=callback, progress=progress
    )
    driver.plan_record(function.steps_per_epoch, function.start.size)
    schedule = None if is_automatic(learning_rate) else as_schedule(learning_rate)
    rng = _checks.generator(random_state) if by_rows and _checks.flag("shuffle", shuffle) else None
    is_textbook = schedule is not None or optimizer is not None or by_rows
    outward = partial(function.outward, dtype=function.dtype if is_textbook else None)
    with descending():
        if not is_textbook:
            epochs = quasi_newton(function, function.start, Convergence(limit or 0.0))
            epochs = without_stopping(epochs) if limit is None else epochs
        else:
            method = FunctionSteps(
                function,
                as_optimizer(optimizer),
                schedule,
                rng=rng,
                max_epochs=driver.max_epochs,
                record_steps=record == "step",
            )
            probe = partial(quasi_newton, function)
            check = None if limit is None else ConvergenceCheck(probe, limit)
            epochs = run_epochs(method, driver.max_epochs, check)
        return driver.follow(
            epochs,
            finish=lambda x, outcome: MinimizeResult(**vars(outcome), x=outward(x)),
            publish=lambda xs: xs.reshape(len(xs), *function.shape),
            validate=validation and (lambda x: float(validation(outward(x)))),
        )
