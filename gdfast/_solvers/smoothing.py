"""Losses with linear parts: descend on ever narrower Moreau envelopes of them."""

import math

from gdfast._core import kernels
from gdfast._solvers import dual_cd
from gdfast._solvers.convergence import Convergence
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.trace import Epoch, Solver
from gdfast._types import EPSILON, Array

INNER_TOL = 0.01  # of the outer one: the gap holds at the envelope's minimum
NARROWING = (0.1, 0.5)  # the range of each width over the last: Newton's method copes with these


def solve(newton: NewtonSolver, theta: Array, convergence: Convergence) -> Solver:
    problem = newton.problem
    columns = newton.data.columns
    shape = problem.row_loss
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
    inner = Convergence(INNER_TOL * relaxed.tol)
    is_cold = True
    width = 1 / problem.loss.curvature(problem.source.targets, value)
    while width > 2 * shape.width:
        for epoch in newton.solve(problem.smoothed(width), theta, inner, is_cold):
            if epoch.params is not theta:
                theta = epoch.params
                value = problem.value(theta)
            if epoch.termination is None:
                yield epoch._replace(loss=value)
        is_cold = False
        # The envelope's minimum is convex in the width, so its tangent there bounds the true one.
        wider = problem.smoothed(2 * width).value(theta)
        gap = value - epoch.loss - (1 - shape.width / width) * (epoch.loss - wider)
        score_size = kernels.product_of_sizes(theta, columns.size) + problem.source.targets.size
        floor = 16 * EPSILON * (shape.high - shape.low) * score_size
        details = epoch.details._replace(gap=gap, events=(*epoch.details.events, "narrow"))
        if not problem.loss.is_smooth:
            termination = relaxed.judge(value, value, floor)  # no cost is below 0
            if termination is None and (termination := relaxed.judge(gap, value, floor)):
                assert epoch.termination is not None
                termination = termination if epoch.termination.converged else epoch.termination
            if termination:
                yield Epoch(theta, value, termination, details)
                return
        yield Epoch(theta, value, details=details)
        goal = floor if problem.loss.is_smooth else relaxed.allowed(value, floor)
        if gap <= goal:
            break
        # The gap falls about as the square of the width.
        width *= min(max(0.7 * math.sqrt(goal / gap), NARROWING[0]), NARROWING[1])
    yield from newton.solve(problem, theta, convergence, is_cold)
