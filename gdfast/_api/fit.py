"""`fit` and `fit_chunks`: open the rows, run a solver, and make the result."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from gdfast._api.options import (
    FitOptions,
    Options,
    fit_options,
    problem_of,
    sgd_settings,
    with_keywords,
)
from gdfast._data.sources import open_source
from gdfast._data.sources.base import Source, Summarise
from gdfast._data.sources.chunks import ChunkSource
from gdfast._data.validation import as_float64
from gdfast._problem.problem import Problem
from gdfast._problem.transform import ColumnSubset, flattened, uncentred
from gdfast._results.predict import require_same_names
from gdfast._results.result import Outcome, Result
from gdfast._solvers.driver import MOST_EPOCHS, Driver, descending
from gdfast._solvers.select import select
from gdfast._threads import thread_count
from gdfast._types import Array, Matrix
from gdfast.losses import as_loss


@with_keywords(FitOptions)
def fit(X: Matrix, y: Any, **keywords: Any) -> Result:
    """Fit a linear model by descending on mean loss + l2/2 |w|^2 + l1 |w|_1.

    X is an array, a data frame, a SciPy sparse matrix or a Dask collection, in any units. The
    default method needs no tuning; "batch", "stochastic" and "minibatch" are the textbook ones, and
    take a learning rate and an optimizer. `tol` is the relative excess cost at which to stop.

    Warns with ConvergenceWarning if the run ends away from a minimum, and raises DivergenceError
    if the cost blows up. docs/api.md describes every keyword.
    """
    options = fit_options("fit", keywords)
    return _fit(options, partial(open_source, X, y, options.sample_weight, n_jobs=options.n_jobs))


def fit_chunks(make_chunks: Callable[[], Iterable[Any]], **keywords: Any) -> Result:
    """`fit`, on the (X, y) or (X, y, sample_weight) chunks that make_chunks() yields.

    It is called once for each pass, and must yield the same rows each time, in any order.
    """
    options = fit_options("fit_chunks", keywords)
    if options.sample_weight is not None:
        raise TypeError("yield the weights with each chunk, as (X, y, sample_weight)")
    return _fit(options, partial(ChunkSource, make_chunks, threads=thread_count(options.n_jobs)))


def _fit(options: Options, make_source: Callable[[Summarise], Source]) -> Result:
    loss = as_loss(options.loss)
    sgd = sgd_settings(options)
    with descending(), ExitStack() as contexts:
        source = make_source(loss.summarise)
        default_epochs = MOST_EPOCHS if sgd is None else sgd.default_epochs(source.n)
        driver: Driver[Result] = Driver(
            default_epochs if options.max_epochs is None else options.max_epochs,
            checked=options.tol is not None,
            record=options.record,
            callback=options.callback,
            progress=options.progress,
        )
        problem = problem_of(options, source, loss)
        init = None if options.init is None else as_init(options.init, problem)
        held_out = _validation_problem(options, problem)
        whole = problem = problem.reduced()
        subset = None
        if source.work.is_mostly_empty:
            started = np.empty(0, np.intp) if init is None else init[:, :-1].nonzero()[1]
            subset = ColumnSubset(whole, *source.whole().used_columns(started))
            contexts.enter_context(subset.naming_columns())
            problem = subset.problem
            init = None if init is None else subset.narrowed(init)
        epochs, origin, steps_per_epoch = select(
            problem,
            init,
            sgd,
            tol=options.tol,
            max_epochs=driver.max_epochs,
            record_steps=driver.record == "step",
        )
        driver.plan_record(steps_per_epoch, whole.k * (whole.d + 1))

        def restored(theta: Array) -> Array:
            theta = uncentred(theta, origin)
            return theta if subset is None else subset.widened(theta)

        return driver.follow(
            epochs,
            constant=whole.reduction.constant,
            finish=lambda theta, outcome: make_result(whole, restored(theta), outcome),
            publish=lambda thetas: flattened(restored(thetas), whole.fit_intercept),
            validate=None if held_out is None else lambda theta: held_out.value(restored(theta)),
        )


def make_result(problem: Problem, theta: Array, outcome: Outcome) -> Result:
    coef = theta[:, :-1].copy()
    intercept = theta[:, -1].copy()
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
    coef, intercept = (as_float64("init", part) for part in init)
    k, d = problem.k, problem.d
    if np.atleast_2d(coef).shape != (k, d) or intercept.shape not in ((), (k,)):
        raise ValueError(
            f"init must have a coef of shape {(k, d) if k > 1 else (d,)} and {k} intercept(s); got "
            f"shapes {coef.shape} and {intercept.shape}"
        )
    if intercept.any() and not problem.fit_intercept:
        raise ValueError("init has an intercept other than 0, but fit_intercept is False")
    theta = problem.zeros()
    theta[:, :-1] = coef
    theta[:, -1] = intercept
    return theta


def _validation_problem(options: Options, problem: Problem) -> Problem | None:
    """The mean loss on the held-out rows, without the penalty."""
    if options.validation is None:
        return None
    if not isinstance(options.validation, tuple | list) or len(options.validation) not in (2, 3):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight)")
    X, y, weights = [*options.validation, None][:3]
    try:
        source = open_source(X, y, weights, problem.loss.summarise, options.n_jobs)
        require_same_names(problem.source.names, source.names)
        source.require_finite()
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation: {error}") from None
    outputs = problem.loss.outputs(source.targets)
    lacks_outputs = outputs < problem.k and not problem.loss.classifies  # a class may be missing
    if source.d != problem.d or outputs > problem.k or lacks_outputs:
        raise ValueError(
            f"validation has {source.d} columns and {outputs} outputs or classes, but the fit has "
            f"{problem.d} and {problem.k}"
        )
    return problem.unpenalised().on_source(source)
