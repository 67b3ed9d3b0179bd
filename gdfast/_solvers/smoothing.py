"""Losses with linear parts: descend on ever narrower Moreau envelopes of them.

Once the same rows stay in the bend, the minimum moves in a straight line as the width shrinks.
Extrapolating that line starts each descent, and at a width of 0 gives the exact vertex.
"""

import math

from gdfast._core import kernels
from gdfast._solvers import dual_cd
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array

NONSMOOTH_TOL = 1e-5  # the default for hinge and quantile, whose every digit costs many passes
INNER_TOL = 0.01  # of the outer one: the dual bound holds at the envelope's minimum
VERTEX = Convergence(1e-11)  # for small linear programmes: only the exact vertex comes this near
MOST_VERTEX_ROUNDS = 6  # beyond the tolerance; more would take the width down to rounding
NARROWING = (0.1, 0.5)  # the range of each width over the last: Newton's method copes with these


def solve(newton: NewtonSolver, theta: Array, convergence: Convergence) -> Solver:
    problem = newton.problem
    columns = newton.data.columns
    final_width = problem.row_loss.width
    relaxed = convergence.relaxed()
    value = problem.value(theta)
    if not math.isfinite(value):
        newton.raw_problem.refuse_non_finite()
    if dual_cd.pays(problem, columns, has_matrix=newton.is_sampled):
        theta, termination = yield from dual_cd.descend(problem, theta, relaxed)
        theta = columns.without_constants(theta)
        value = problem.value(theta)
        if termination:
            yield Epoch(theta, value, termination)
            return
    is_linear = not (problem.loss.is_smooth or problem.penalty.is_strongly_convex)
    seeks_vertex = is_linear and newton.costs.is_small and relaxed.tol <= NONSMOOTH_TOL
    goal = VERTEX if seeks_vertex else relaxed
    rounds_left = MOST_VERTEX_ROUNDS
    best = Epoch(theta, value)
    lower = problem.reduction.least_value
    width = 1 / problem.loss.curvature(problem.source.targets, problem.scale(theta, value))
    last: tuple[float, Array] | None = None  # width, and the minimum there
    while width > 2 * final_width:
        method = newton.method(problem.smoothed(width))
        for epoch in newton.solve(method, theta, Convergence(INNER_TOL * goal.tol), last is None):
            if epoch.params is not theta:
                theta = epoch.params
                value = problem.value(theta)
            best = min(Epoch(theta, value), best, key=lambda found: found.loss)
            if epoch.termination is None:
                yield best._replace(details=epoch.details._replace(gap=best.loss - lower))
        inner = epoch.termination
        assert inner is not None
        # The envelope's derivatives are a dual point. It is feasible only at the exact minimum,
        # and the distance from there costs at most the second term.
        dual = problem.smoothed(width, final_width).value(theta)
        if inner.converged:
            lower = max(lower, dual - 2 * math.sqrt(inner.gap * max(value - dual, 0.0)))
        is_straight = False
        if last is not None:
            limit = kernels.interpolate(theta, last[1], (final_width - width) / (last[0] - width))
            is_straight = (found := problem.value(limit)) < value
            best = min(best, Epoch(limit, found), key=lambda found: found.loss)
        gap = best.loss - lower
        scale = problem.scale(best.params, best.loss)
        floor = 8 * method.noise
        termination = None
        if not problem.loss.is_smooth:
            termination = relaxed.judge(gap, scale, floor)
            rounds_left -= termination is not None
            if (
                termination
                and inner.converged
                and rounds_left
                and not goal.judge(gap, scale, floor)
            ):
                termination = None
        allowed = floor if problem.loss.is_smooth else goal.allowed(scale, floor)
        if termination is None and value - dual <= allowed and not inner.converged:
            termination = inner
        details = Details(gap, width, epoch.details.preconditioner, ("narrow",))
        yield best._replace(termination=termination, details=details)
        if termination:
            return
        if problem.loss.is_smooth and gap <= allowed:
            break
        # The gap falls about as the square of the width.
        narrowing = min(
            max(0.7 * math.sqrt(allowed / max(gap, 1e-300)), NARROWING[0]), NARROWING[1]
        )
        start = theta
        if last is not None and is_straight:
            start = kernels.interpolate(theta, last[1], (narrowing - 1) * width / (last[0] - width))
            value = problem.value(start)
        last = width, theta
        theta = start
        width *= narrowing
    yield from newton.solve(newton.method(problem), best.params, convergence, last is None)
