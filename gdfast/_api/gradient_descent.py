"""The textbook routine."""

import math
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._api.fit import make_result
from gdfast._core import kernels
from gdfast._data.blocks import Block, DenseBlock, as_block
from gdfast._data.sources.arrays import MemorySource
from gdfast._data.targets import Response
from gdfast._data.threads import thread_count
from gdfast._data.validation import as_float64
from gdfast._errors import DivergenceError
from gdfast._problem.problem import Problem
from gdfast._results.result import History, Outcome
from gdfast._solvers.driver import descending
from gdfast._solvers.sgd import rates, scaling
from gdfast._solvers.sgd.loop import divergence, has_diverged
from gdfast._solvers.sgd.minibatch import WORK_PER_CALL
from gdfast._types import Array, Matrix
from gdfast.losses import Squared
from gdfast.optimizers import PLAIN
from gdfast.schedules import repeated

ENTRIES_WORTH_THREADS = 2**17
WORK_WORTH_A_TRIANGLE = 10**6
ROWS_PER_TRIANGLE = 1024
NARROW = 32  # shorter rows waste most of a vector, so a small x is stepped through by columns


@descending()
def gradient_descent(x: Matrix, y: Any, theta: Any, alpha: float, n_iter: int) -> Array:
    """Exactly `n_iter` steps of theta <- theta - alpha / n * x.T @ (x @ theta - y).

    The caller supplies the column of ones. Returns a new array shaped like `theta`, or raises
    DivergenceError.
    """
    rate, n_iter = _checks.real("alpha", alpha), _checks.count("n_iter", n_iter, least=0)
    block = as_block(x, y, None, thread_count(None))
    problem = Problem(
        MemorySource(block, Squared().summarise), Squared(), l2=0.0, l1=0.0, fit_intercept=False
    )
    given, start = as_float64("theta", theta), problem.zeros()
    if given.shape not in ((problem.d,), (problem.d, 1), (1, problem.d)):
        raise ValueError(f"x has {problem.d} columns, but theta has shape {given.shape}")
    start[0, :-1] = given.ravel()
    state, losses = scaling.new_state(start, scaling.unscaled(problem.d, False), PLAIN, problem), []
    baseline = max(problem.value(start), problem.value(problem.zeros()))
    if not baseline < np.inf:
        problem.refuse_non_finite()
    walked = _stand_in(problem, n_iter)
    rows = walked.source.whole()
    assert rows is not None
    most_steps = WORK_PER_CALL // (2 * rows.stored + 32 * rows.n) + 16
    while state.steps < n_iter:
        steps = min(n_iter - state.steps, most_steps)
        if rows.stored < ENTRIES_WORTH_THREADS:
            kernels.take_steps(
                state,
                rows.rows,
                problem.row_loss.kernel(),
                repeated(rate, steps),
                batch_size=rows.n,
            )
        else:
            for _ in range(steps):
                state.step_along(walked.value_and_gradient(state.current())[1], rate)
        losses.append(loss := problem.value(state.current()))
        if has_diverged(loss, baseline, state.steps == n_iter, is_monotone=True):
            frame = scaling.unscaled(problem.d, False, problem.source.moments())
            safe_rate = 1 / rates.top_curvature(problem, frame, block.n)
            termination = divergence(loss, state.steps, rate, safe_rate)
            outcome = Outcome(
                loss, False, termination.reason, state.steps, History(np.array(losses))
            )
            result = make_result(problem, state.current(), outcome)
            raise DivergenceError(termination.advice, result, termination.safe_rate)
    return state.current()[0, :-1].reshape(given.shape).copy()


def _stand_in(problem: Problem, n_iter: int) -> Problem:
    """A cost with the same gradient everywhere, on rows that are quicker to step through."""
    block = problem.source.whole()
    assert block is not None and block.response.y is not None
    if block.storage.skips_zeros:
        return problem
    X, y, d = block.X, block.response.y, block.d
    spared_steps = n_iter - d - 80  # making the triangle takes as long as the others
    if block.n > 4 * d and block.n * (d + 8) * spared_steps > WORK_WORTH_A_TRIANGLE:
        triangle = _triangle(block) * math.sqrt((d + 1) / block.n)
        X, y = triangle[:, :-1].copy(), triangle[:, -1:].copy()
    if d <= NARROW and X.size < ENTRIES_WORTH_THREADS:
        X = np.asfortranarray(X)
    return problem.replace(
        source=MemorySource(DenseBlock(X, Response(y), block.threads), Squared().summarise)
    )


def _triangle(block: Block) -> Array:
    """R of (x, y) = Q R. Q only turns the residuals, so R's d + 1 rows do the work of them all."""
    assert block.response.y is not None
    triangle, step = np.empty((0, block.d + 1)), max(ROWS_PER_TRIANGLE, 8 * block.d)
    for start in range(0, block.n, step):
        rows = np.hstack([block.X[start : start + step], block.response.y[start : start + step]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows]), mode="r"))
    return triangle
