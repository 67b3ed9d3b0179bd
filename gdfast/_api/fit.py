"""`fit` and `fit_chunks`: check the settings, pick the solver, and make the result."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._data.sources.arrays import array_source
from gdfast._data.sources.base import Source
from gdfast._data.sources.chunks import ChunkSource
from gdfast._data.sources.dask import DaskSource, is_dask
from gdfast._data.threads import thread_count
from gdfast._data.validation import as_float64
from gdfast._problem.problem import Problem
from gdfast._problem.transform import ColumnSubset, flattened, uncentred
from gdfast._results.predict import require_same_names
from gdfast._results.result import Outcome, Result
from gdfast._solvers import working_set
from gdfast._solvers.auto import AutoSolver
from gdfast._solvers.driver import Driver, Solver, descending, tolerance
from gdfast._solvers.quasi_newton.loop import without_stopping
from gdfast._solvers.sgd.linear import solve
from gdfast._solvers.sgd.settings import (
    BATCH_TOL,
    DEFAULT_BATCH_SIZE,
    MOST_EPOCHS,
    STOCHASTIC_TOL,
    SGDSettings,
    default_epochs,
)
from gdfast._solvers.sgd.tuning import Calibration
from gdfast._types import Array, Matrix
from gdfast.losses import Loss, as_loss
from gdfast.optimizers import Optimizer, as_optimizer
from gdfast.schedules import LearningRate, as_schedule

METHODS = ("auto", "batch", "stochastic", "minibatch")


@dataclass(slots=True)
class Options:
    """The keywords of `fit`, as the caller gave them."""

    loss: Any
    l2: Any
    l1: Any
    fit_intercept: Any
    method: Any
    batch_size: Any
    learning_rate: Any
    optimizer: Any
    average: Any
    scale: Any
    shuffle: Any
    random_state: Any
    tol: Any
    max_epochs: Any
    init: Any
    validation: Any
    record: Any
    callback: Any
    progress: Any
    n_jobs: Any


OPTION_NAMES = tuple(field.name for field in fields(Options))


def fit(
    X: Matrix,
    y: Any,
    *,
    loss: str | Loss = "squared",
    l2: float = 0.0,
    l1: float = 0.0,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    method: str = "auto",
    batch_size: int | None = None,
    learning_rate: LearningRate = "auto",
    optimizer: Optimizer | None = None,
    average: bool | None = None,
    scale: bool = True,
    shuffle: bool = True,
    random_state: "int | np.random.Generator | None" = None,
    tol: float | str | None = "auto",
    max_epochs: int | None = None,
    init: Result | tuple[Any, Any] | None = None,
    validation: tuple[Matrix, Any] | None = None,
    record: str | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool = False,
    n_jobs: int | None = None,
) -> Result:
    """Fit a linear model by descending on mean loss + l2/2 |w|^2 + l1 |w|_1.

    X is an array, a data frame, a SciPy sparse matrix or a Dask array, in any units. The default
    method needs no tuning; "batch", "stochastic" and "minibatch" are the textbook ones, and take
    a learning rate and an optimizer. `tol` is the relative excess cost at which to stop.

    Warns with ConvergenceWarning if the run ends away from a minimum, and raises DivergenceError
    if the cost blows up. docs/api.md describes every keyword.
    """
    given = locals()
    options = Options(*[given[name] for name in OPTION_NAMES])
    kind = as_loss(loss).summarise
    if is_dask(X):
        # Dask's own threads or processes already fill the cores.
        threads = thread_count(1 if n_jobs is None else n_jobs)
        return _fit(options, lambda: DaskSource(X, y, sample_weight, kind, threads))
    return _fit(options, lambda: array_source(X, y, sample_weight, kind, thread_count(n_jobs)))


def fit_chunks(make_chunks: Callable[[], Iterable[Any]], **keywords: Any) -> Result:
    """`fit`, on the (X, y) or (X, y, sample_weight) chunks that make_chunks() yields.

    It is called once for each pass, and must yield the same rows each time, in any order.
    """
    given = {**(fit.__kwdefaults__ or {}), **keywords}
    if given.pop("sample_weight") is not None:
        raise TypeError("yield the weights with each chunk, as (X, y, sample_weight)")
    if unknown := given.keys() - set(OPTION_NAMES):
        raise TypeError(f"fit_chunks() got an unexpected keyword argument {min(unknown)!r}")
    options = Options(**given)
    kind, threads = as_loss(options.loss).summarise, thread_count(options.n_jobs)
    return _fit(options, lambda: ChunkSource(make_chunks, kind, threads))


def sgd_settings(options: Options) -> SGDSettings | None:
    """None for the default method."""
    method = _checks.choice("method", options.method, METHODS)
    rate, batch_size, average = options.learning_rate, options.batch_size, options.average
    is_automatic = isinstance(rate, str) and rate == "auto"
    scale, shuffle = (
        _checks.flag("scale", options.scale),
        _checks.flag("shuffle", options.shuffle),
    )
    average = None if average is None else _checks.flag("average", average)
    if batch_size is not None:
        _checks.count("batch_size", batch_size)
        if method != "minibatch" and (method, batch_size) != ("stochastic", 1):
            raise ValueError(
                f'batch_size is for method="minibatch", not method="{method}" ("stochastic" '
                'takes one row at a time, and "batch" all of them)'
            )
    if method == "auto":
        given = {
            "learning_rate": not is_automatic,
            "optimizer": options.optimizer is not None,
            "average": average,
        }
        if any(given.values()):
            raise ValueError(
                f'method="auto" takes no {max(given, key=lambda name: bool(given[name]))}; to set '
                'one, choose method="batch", "stochastic" or "minibatch"'
            )
        return None
    rng = _checks.generator(options.random_state)
    return SGDSettings(
        {"batch": None, "stochastic": 1}.get(method, int(batch_size or DEFAULT_BATCH_SIZE)),
        None if is_automatic else as_schedule(rate),
        as_optimizer(options.optimizer),
        average,
        scale,
        rng if shuffle else None,
    )


def _fit(options: Options, open_source: Callable[[], Source]) -> Result:
    sgd, checked = sgd_settings(options), tolerance(options.tol, 0.0) is not None
    by_rows = sgd is not None and sgd.batch_size is not None
    with descending(), ExitStack() as contexts:
        source, max_epochs = open_source(), options.max_epochs
        if max_epochs is None:
            max_epochs = default_epochs(source.n) if by_rows else MOST_EPOCHS
        run: Driver[Result] = Driver(
            max_epochs, checked, options.record, options.callback, options.progress
        )
        whole = problem = cost_of(options, source)
        init = None if options.init is None else as_init(options.init, problem)
        held_out, subset = _validation_cost(options.validation, problem), None
        if whole.source.work.is_mostly_empty:
            started = np.empty(0, np.intp) if init is None else init[:, :-1].nonzero()[1]
            subset = ColumnSubset(whole, *whole.source.whole().used_columns(started))
            contexts.enter_context(subset.naming_columns())
            problem, init = subset.problem, None if init is None else subset.narrowed(init)
        epochs, origin, steps = _solver(problem, init, sgd, options.tol, run)
        run.plan_record(steps, whole.k * (whole.d + 1))

        def restored(theta: Array) -> Array:
            theta = uncentred(theta, origin)
            return theta if subset is None else subset.widened(theta)

        return run.follow(
            epochs,
            lambda theta, outcome: make_result(whole, restored(theta), outcome),
            lambda thetas: flattened(restored(thetas), problem.fit_intercept),
            None if held_out is None else lambda theta: held_out.value(restored(theta)),
        )


def _solver(
    problem: Problem, init: Array | None, sgd: SGDSettings | None, tol: Any, run: Driver[Result]
) -> tuple[Solver, Array | None, int]:
    """(the epochs, the origin that their parameters are for, the steps in each)"""
    if sgd is None:
        solver = AutoSolver(problem)
        aim = tolerance(tol, solver.default_tol()) or 0.0
        is_picky = working_set.pays(problem)
        epochs = working_set.solve(solver, init, aim) if is_picky else solver.solve(init, aim)
        return epochs if run.checked else without_stopping(epochs), solver.origin, 1
    calibration, is_noisy = (
        Calibration(problem, sgd),
        sgd.batch_size is not None or not problem.loss.is_smooth,
    )
    tol = tolerance(tol, STOCHASTIC_TOL if is_noisy else BATCH_TOL)
    epochs = solve(calibration, init, tol, run.max_epochs, run.record == "step")
    return epochs, calibration.origin, calibration.steps_per_epoch


def cost_of(options: Options, source: Source) -> Problem:
    return Problem(
        source,
        as_loss(options.loss),
        l2=options.l2,
        l1=options.l1,
        fit_intercept=options.fit_intercept,
    )


def make_result(problem: Problem, theta: Array, outcome: Outcome) -> Result:
    coef, intercept = theta[:, :-1].copy(), theta[:, -1].copy()
    return Result(
        **vars(outcome),
        coef=coef if problem.k > 1 else coef[0],
        intercept=intercept if problem.k > 1 else float(intercept[0]),
        loss_name=problem.loss.name,
        loss_settings=dict(vars(problem.loss)),
        l2=problem.penalty.l2,
        l1=problem.penalty.l1,
        fit_intercept=problem.fit_intercept,
        negative_label=-1 if problem.loss.classifies and problem.source.targets.low < 0 else 0,
        feature_names=problem.source.names,
    )


def as_init(init: Any, problem: Problem) -> Array:
    if isinstance(init, Result):
        require_same_names(init.feature_names, problem.source.names)
        init = init.coef, init.intercept
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise TypeError(f"init must be a Result or (coef, intercept); got {type(init).__name__}")
    coef, intercept = as_float64("init", init[0]), as_float64("init", init[1])
    k, d, theta = problem.k, problem.d, problem.zeros()
    if np.atleast_2d(coef).shape != (k, d) or intercept.shape not in ((), (k,)):
        raise ValueError(
            f"init must have a coef of shape {(k, d) if k > 1 else (d,)} and {k} intercept(s); got "
            f"shapes {coef.shape} and {intercept.shape}"
        )
    if intercept.any() and not problem.fit_intercept:
        raise ValueError("init has an intercept other than 0, but fit_intercept is False")
    theta[:, :-1], theta[:, -1] = coef, intercept
    return theta


def _validation_cost(validation: Any, problem: Problem) -> Problem | None:
    """The mean loss on the held-out rows, without penalties."""
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight)")
    X, y, weights = [*validation, None][:3]
    try:
        make = DaskSource if is_dask(X) else array_source
        source = make(X, y, weights, problem.loss.summarise, problem.source.threads)
        require_same_names(problem.source.names, source.names)
        source.require_finite()
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation: {error}") from None
    outputs = problem.loss.outputs(source.targets)
    if (
        source.d != problem.d
        or outputs > problem.k
        or (outputs < problem.k and not problem.loss.couples_outputs)
    ):
        raise ValueError(
            f"validation has {source.d} columns and {outputs} outputs or classes, but the fit has "
            f"{problem.d} and {problem.k}"
        )
    return problem.unpenalised().replace(source=source)
