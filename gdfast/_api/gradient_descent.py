"""The textbook routine."""

import math
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._api.fit import make_result
from gdfast._core import kernels
from gdfast._data.blocks import as_block
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.validation import as_float64
from gdfast._errors import DivergenceError
from gdfast._problem.problem import Problem
from gdfast._results.result import History, Outcome
from gdfast._solvers.driver import descending
from gdfast._solvers.sgd.calibration import top_curvature, unscaled
from gdfast._solvers.sgd.loop import divergence, has_diverged
from gdfast._threads import thread_count
from gdfast._types import Array, Matrix
from gdfast.losses import as_loss
from gdfast.optimizers import PLAIN
from gdfast.schedules import repeated

ENTRIES_WORTH_THREADS = 2**17  # fewer take less time than a call from Python for each step
WORK_WORTH_A_TRIANGLE = 10**6  # about what LAPACK's call costs
STEPS_PER_TRIANGLE = 80  # making it takes as long as these, and one more for each column
ROWS_PER_TRIANGLE = 1024  # factorised at a time, in cache
NARROW = 32  # shorter rows waste most of a vector, so a small x is stepped through by columns
SQUARED = as_loss("squared")


@descending()
def gradient_descent(x: Matrix, y: Any, theta: Any, alpha: float, n_iter: int) -> Array:
    """Exactly `n_iter` steps of theta <- theta - alpha / n * x.T @ (x @ theta - y).

    The caller supplies the column of ones. Returns a new array shaped like `theta`, or raises
    DivergenceError.
    """
    rate = _checks.real("alpha", alpha)
    n_iter = _checks.count("n_iter", n_iter, least=0)
    source = MemorySource(as_block(x, y, None, thread_count(None)), SQUARED.summarise)
    problem = Problem(source, SQUARED, l2=0.0, l1=0.0, fit_intercept=False)
    if problem.k != 1:
        raise ValueError(f"y must be one column; got {problem.k}")
    given = as_float64("theta", theta)
    if given.shape not in ((problem.d,), (problem.d, 1), (1, problem.d)):
        raise ValueError(f"x has {problem.d} columns, but theta has shape {given.shape}")
    current = np.append(given, 0.0)[None]
    baseline = max(problem.value(current), problem.value(problem.zeros()))
    if not baseline < np.inf:
        problem.refuse_non_finite()
    state = unscaled(problem).new_state(problem, current, PLAIN)
    quicker = _equivalent(problem, n_iter)
    block = quicker.source.whole()
    most_steps = quicker.source.work.steps_per_call(1, block.n, False, False, math.inf)
    losses: list[float] = []
    while state.steps < n_iter:
        steps = min(n_iter - state.steps, most_steps)
        if block.stored < ENTRIES_WORTH_THREADS:
            loss = problem.row_loss.kernel()
            kernels.take_steps(state, block.rows, loss, repeated(rate, steps), batch_size=block.n)
        else:
            for _ in range(steps):
                state.step_along(quicker.value_and_gradient(state.current())[1], rate)
        current = state.current()
        losses.append(problem.value(current))
        if has_diverged(losses[-1], baseline, state.steps == n_iter, is_monotone=True):
            frame = unscaled(problem, source.moments())
            safe_rate = 1 / top_curvature(problem, frame, source.n)
            ending = divergence(losses[-1], state.steps, rate, safe_rate)
            history = History(np.array(losses))
            outcome = Outcome(losses[-1], False, ending.reason, state.steps, history)
            result = make_result(problem, current, outcome)
            raise DivergenceError(ending.advice, result, ending.safe_rate)
    return current[0, :-1].reshape(given.shape).copy()


def _equivalent(problem: Problem, n_iter: int) -> Problem:
    """One with the same gradient everywhere, on rows that are quicker to step through."""
    if not problem.source.work.has_cheap_subsets:
        return problem
    block = problem.source.whole()
    X, y = block.X, block.response.y
    n, d = X.shape
    spared_steps = n_iter - d - STEPS_PER_TRIANGLE
    if n > 4 * d and n * (d + 8) * spared_steps > WORK_WORTH_A_TRIANGLE:
        triangle = _triangle(X, y) * math.sqrt((d + 1) / n)
        X, y = triangle[:, :-1].copy(), triangle[:, -1:].copy()
    if d <= NARROW and X.size < ENTRIES_WORTH_THREADS:
        X = np.asfortranarray(X)
    return problem.on_source(MemorySource(as_block(X, y, None, block.threads), SQUARED.summarise))


def _triangle(X: Array, y: Array) -> Array:
    """R of (X, y) = Q R. Q only turns the residuals, so R's d + 1 rows do the work of them all."""
    triangle = np.empty((0, X.shape[1] + 1))
    step = max(ROWS_PER_TRIANGLE, 8 * X.shape[1])
    for start in range(0, len(X), step):
        rows = np.hstack([X[start : start + step], y[start : start + step]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows]), mode="r"))
    return triangle
