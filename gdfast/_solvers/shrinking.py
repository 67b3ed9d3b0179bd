"""Classifiers on rows with a giant entry, such as a code for "missing": fit shrunken rows.

Such a row is a wall: it costs nothing on one side, and everything on the other. Beside it, two
classes' coefficients may have to differ by less than their rounding. Shrinking the row keeps the
wall where it is and makes it a steep slope, on which Newton's method can stand.
"""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import Block
from gdfast._data.sampling import draw_evenly
from gdfast._data.sources.mapped import mapped
from gdfast._problem.transform import uncentred
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Epoch, Solver
from gdfast._types import Array
from gdfast.losses import Loss

GIANT = 1e10  # times a column's usual entry: the slope is then narrower than the tolerance
SUSPECT = 1e7  # the size of a column that is worth a look
LEAST_SHRINKAGE = 100  # less would not repay the copy
SAMPLE_ROWS = 1024  # whose entries tell a column's usual size
INNER_TOL = 0.1  # of the outer one
SLOPE_COST = 2e-9  # the most that a column's slopes cost: their width, times a gradient
DEPTH = 50  # above a shrunken row's margin, which times its loss bounds what the slope costs


def _usual_size(sizes: Array) -> float:
    """The root mean square of those that are not far above the rest."""
    if not len(sizes):
        return np.inf
    usual = sizes[sizes <= SUSPECT * np.quantile(sizes, 0.25, method="lower")]
    return float(np.sqrt(np.mean(usual * usual)))


def giant_metric(newton: NewtonSolver) -> Array | None:
    """Weights for the squares of a row's entries, which sum to over 1 if it has a giant."""
    source = newton.problem.source
    sizes = np.sqrt(newton.raw_problem.source.moments().variance)  # a sample might lack the row
    if not len(suspects := np.flatnonzero(sizes > SUSPECT)):
        return None
    sample = draw_evenly(source, SAMPLE_ROWS).block
    metric = np.zeros(source.d + 1)
    penalty = newton.problem.penalty
    least_size = max(penalty.l1, penalty.l2**0.5)  # the penalty rules a column that is smaller
    for column in suspects:
        entries = sample.take_columns(np.array([column])).matvec(np.eye(1, 2))
        limit = GIANT * max(_usual_size(np.abs(entries[entries != 0])), least_size)
        if sizes[column] * source.n**0.5 > LEAST_SHRINKAGE * limit:
            metric[column] = limit**-2
    return metric if metric.any() else None


def _shrunken(metric: Array, block: Block) -> Block:
    return block.scaled_rows(np.maximum(block.row_norms(metric, None), 1.0) ** -0.5)


def _outward(metric: Array, loss: Loss, k: int, block: Block) -> Array:
    """A step that moves each shrunken row's scores by 1, the way in which its loss levels off."""
    norms = block.row_norms(metric, None)
    sides = loss.flat_sides(block.response.y, k)
    assert sides is not None
    weighted = block.response.weights_or_ones() > 0
    return block.rmatvec(sides * ((norms > 1) * weighted / np.sqrt(norms + 1e-300))[:, None])


def descend(
    solve: Callable[[NewtonSolver, Array | None, Convergence], Solver],
    newton: NewtonSolver,
    metric: Array,
    convergence: Convergence,
) -> Generator[Epoch, None, Epoch]:
    """Returns the best epoch on the true rows, without a termination if shrinking misled."""
    problem = newton.problem
    source = problem.source
    inner = NewtonSolver(
        problem.on_source(mapped(source, partial(_shrunken, metric), source.summarise))
    )
    outward = metric * source.total(partial(_outward, metric, problem.loss, problem.k))
    tol = min(convergence.tol, DEFAULT_TOL) if problem.loss.is_smooth else convergence.tol
    constant = problem.constant_model()
    best = Epoch(constant, problem.value(constant))
    for epoch in solve(inner, None, Convergence(INNER_TOL * tol)):
        theta = uncentred(epoch.params, inner.data.origin)
        value = problem.value(theta)
        if not value <= epoch.loss:  # an intercept can hold a row up on the wrong side of its wall
            theta = kernels.add_multiple(
                theta, float(np.abs(theta[:, -1]).max()), outward * (theta != 0)
            )
            value = problem.value(theta)
        if value <= best.loss:
            best = Epoch(theta, value)
        if epoch.termination is None:
            yield best._replace(details=epoch.details)
    assert epoch.termination is not None
    change = abs(value - epoch.loss)
    slope_cost = SLOPE_COST * int(np.count_nonzero(metric))
    if not problem.loss.has_linear_parts:  # a row on a kink costs nothing, whatever its slope does
        slope_cost = min(DEPTH * change, slope_cost)
    error = change + slope_cost
    relaxed = convergence.relaxed()
    if not epoch.termination.converged and relaxed.judge(error, abs(value), 0.0):
        return best._replace(termination=epoch.termination)  # the walls were not the trouble
    return best._replace(termination=relaxed.judge(epoch.termination.gap + error, abs(value), 0.0))
