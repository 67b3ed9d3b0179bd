"""method="auto": picks the start, the tolerance and the solver for a linear model."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from gdfast._core import kernels
from gdfast._problem.transform import centred, uncentred
from gdfast._solvers import by_class, dual_cd, shrinking, smoothing, working_set
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence
from gdfast._solvers.interior_point import solver as interior_point
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Attempt, Epoch, Solver, all_but_last
from gdfast._types import Array

SMALL_PROBLEM_TOL = 1e-22  # the coefficients are then right to 1e-11, for a pass or two more
SLOW_DESCENT = 200  # epochs, which cost about as much as the interior point method


def default_tol(newton: NewtonSolver) -> float:
    if not newton.problem.loss.is_smooth:
        return smoothing.NONSMOOTH_TOL
    return SMALL_PROBLEM_TOL if newton.costs.is_small else DEFAULT_TOL


def solve(newton: NewtonSolver, init: Array | None, convergence: Convergence) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less `newton.data.origin`."""
    if newton.problem.loss.for_one_class is None:
        yield from _solve_past_giants(newton, init, convergence)
        return
    if not by_class.pays(newton):
        epoch = yield from all_but_last(_solve(newton, init, convergence))
        if epoch.termination is not None and epoch.termination.converged:
            yield epoch
            return
        init = uncentred(epoch.params, newton.data.origin)
    yield from by_class.solve(_solve_past_giants, newton, init, convergence)


def _solve_past_giants(
    newton: NewtonSolver, init: Array | None, convergence: Convergence
) -> Solver:
    """A giant entry is sure to stall coupled outputs. Other losses look for one if they stall."""
    loss = newton.problem.loss
    metric = shrinking.giant_metric(newton) if loss.couples_outputs else None
    if metric is not None:
        epoch = yield from shrinking.descend(_solve, newton, metric, convergence)
        if epoch.termination is not None:
            yield epoch
            return
        init = uncentred(epoch.params, newton.data.origin)
    epoch = yield from all_but_last(_solve(newton, init, convergence))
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
    for attempt in _dual_methods(newton, convergence):
        best = yield from attempt(theta)
        if best.termination is not None:
            yield best
            return
        theta = best.params
    if problem.loss.has_linear_parts:
        primal = smoothing.solve(newton, theta, convergence)
    elif working_set.pays(problem):
        primal = working_set.solve(newton, theta, convergence)
    else:
        primal = newton.solve(newton.method(problem), theta, convergence, theta is constant)
    if interior_point.may_rescue(newton):
        primal = _with_rescue(newton, primal, convergence.relaxed())
    yield from primal


def _dual_methods(newton: NewtonSolver, convergence: Convergence) -> Iterator[Attempt]:
    """Those that suit the problem. Each ends on a duality gap, or hands on its best point."""
    problem = newton.problem
    relaxed = convergence.relaxed()
    columns = newton.data.columns
    if dual_cd.pays(problem, columns, has_matrix=newton.is_sampled):
        test = convergence.relaxed(dual_cd.LEAST_TOL) if problem.loss.is_smooth else relaxed
        yield partial(dual_cd.descend, problem, columns, convergence=test)
    if interior_point.pays(newton):
        goal = smoothing.goal_for(newton, relaxed)
        yield partial(interior_point.descend, newton, convergence=relaxed, goal=goal)


def _with_rescue(newton: NewtonSolver, primal: Solver, convergence: Convergence) -> Solver:
    """The interior point method takes over from a slow descent, which resumes if that fails."""
    epoch: Epoch
    for epoch in islice(primal, SLOW_DESCENT):
        yield epoch
    if epoch.termination is None:
        best = yield from interior_point.descend(newton, epoch.params, convergence, convergence)
        yield from primal if best.termination is None else [best]
