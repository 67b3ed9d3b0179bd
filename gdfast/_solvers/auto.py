"""method="auto": picks the start, the tolerance and the solver for a linear model."""

from gdfast._core import kernels
from gdfast._problem.transform import centred, uncentred
from gdfast._solvers import shrinking, smoothing, working_set
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Solver
from gdfast._types import Array

SMALL_PROBLEM_TOL = 1e-22  # the coefficients are then right to 1e-11, for a pass or two more


def default_tol(newton: NewtonSolver) -> float:
    if not newton.problem.loss.is_smooth:
        return smoothing.NONSMOOTH_TOL
    return SMALL_PROBLEM_TOL if newton.costs.is_small else DEFAULT_TOL


def solve(newton: NewtonSolver, init: Array | None, convergence: Convergence) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less `newton.data.origin`."""
    loss = newton.problem.loss
    # A giant entry is sure to stall coupled outputs. Other losses look for one only if they stall.
    metric = shrinking.giant_metric(newton) if loss.couples_outputs else None
    if metric is not None:
        epoch = yield from shrinking.descend(_solve, newton, metric, convergence)
        if epoch.termination is not None:
            yield epoch
            return
        init = uncentred(epoch.params, newton.data.origin)
    for epoch in _solve(newton, init, convergence):
        if epoch.termination is not None:
            break
        yield epoch
    is_stalled = epoch.termination is not None and epoch.termination.reason == "stalled"
    may_shrink = is_stalled and loss.classifies and not loss.couples_outputs
    if may_shrink and (metric := shrinking.giant_metric(newton)) is not None:
        second = yield from shrinking.descend(_solve, newton, metric, convergence)
        if second.termination and (second.termination.converged or second.loss < epoch.loss):
            epoch = second
    yield epoch


def _solve(newton: NewtonSolver, init: Array | None, convergence: Convergence) -> Solver:
    problem = newton.problem
    theta = constant = problem.constant_model()
    if init is not None:
        theta = newton.data.columns.without_constants(centred(init, newton.data.origin)).copy()
        if (limits := problem.centring_limits()) is not None:
            kernels.centre_outputs(theta, limits)
        if not problem.value(theta) <= problem.value(constant):
            theta = constant  # far out, the curvature is no guide
    if problem.loss.has_linear_parts:
        return smoothing.solve(newton, theta, convergence)
    if working_set.pays(problem):
        return working_set.solve(newton, theta, convergence)
    return newton.solve(newton.method(problem), theta, convergence, is_cold=theta is constant)
