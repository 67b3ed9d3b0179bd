"""A sum of two-class losses, solved one class at a time."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.blocks import Block
from gdfast._data.sources.mapped import mapped
from gdfast._problem.transform import centred, uncentred
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.interior_point.solver import MANY_ROWS
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Epoch, Solver
from gdfast._types import Array


def pays(newton: NewtonSolver) -> bool:
    """The dual methods save more than shared reads would, unless the reads are dear."""
    work = newton.problem.source.work
    return work.has_all_rows and (work.skips_zeros or work.n <= MANY_ROWS)


def _against_rest(code: int, block: Block) -> Block:
    return block.with_targets((block.response.y == code).astype(np.float32))


def solve(
    solve_one: Callable[[NewtonSolver, Array | None, Convergence], Solver],
    newton: NewtonSolver,
    init: Array | None,
    convergence: Convergence,
) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less `newton.data.origin`."""
    whole = newton.raw_problem
    assert whole.loss.for_one_class is not None
    loss = whole.loss.for_one_class()
    theta = whole.constant_model() if init is None else init.copy()
    value = whole.value(theta)
    gap = 0.0
    failure = None
    for code in range(whole.k):
        source = mapped(whole.source, partial(_against_rest, code), loss.summarise)
        problem = whole.replace(source=source, loss=loss, k=1)
        inner = NewtonSolver(problem)
        others = value - problem.value(theta[[code]])
        for epoch in solve_one(inner, None if init is None else theta[[code]], convergence):
            theta[code] = uncentred(epoch.params, inner.data.origin)
            value = others + epoch.loss
            params = centred(theta, newton.data.origin).copy()
            yield Epoch(params, value, details=epoch.details._replace(gap=math.inf))
        assert epoch.termination is not None
        gap += epoch.termination.gap
        failure = failure if epoch.termination.converged else epoch.termination
    assert epoch.termination is not None
    yield Epoch(params, whole.value(theta), failure or epoch.termination._replace(gap=gap))
