"""Where no bound closes: the exact Newton step, which finds the descent that is left, or a gap."""

import math
from collections.abc import Generator
from functools import partial
from itertools import count

import numpy as np

from gdfast._core import dot, kernels
from gdfast._solvers.quasi_newton.conjugate_gradients import ConjugateGradients
from gdfast._solvers.quasi_newton.local_model import LocalModel
from gdfast._solvers.quasi_newton.loop import CAUTION, Proposal
from gdfast._types import EPSILON, Array, Point

LEAST_EIGENVALUE = 1e-8  # assumed of the Hessian over a matrix that resolves the columns
MOST_MISJUDGED = 10  # the factor by which such a matrix may understate a zero's gain
PATIENCE = 200  # passes after which a gain that has been found is taken


def newton_step(model: LocalModel, point: Point, aim: float) -> Generator[None, None, Proposal]:
    """Runs until the gradient that the step would leave is bounded, or is lost in rounding."""
    problem = model.problem
    gradient, orthant = problem.penalty.least_subgradient(point.x, point.gradient)
    if orthant is not None and model.policy.current.has_twin_columns():
        yield
        gradient, orthant = _careful_orthant(model, point, gradient)
    free = None if orthant is None else model.free(orthant)
    least = _least_residual(model, orthant, aim)
    cg = ConjugateGradients(gradient, partial(model.solve, free=free))
    # Products lose digits beside a huge row, so a matrix of the true scale has a say too.
    least_gap = cg.size / (problem.k + 1) * model.policy.current.has_true_scale
    gap = math.inf
    for passes in count():
        if cg.gain > aim and (passes > PATIENCE or orthant is not None or cg.gain == math.inf):
            break
        x = kernels.add_multiple(point.x, 1.0, cg.step)
        ahead = Point(x, point.value, kernels.add_multiple(point.gradient, 1.0, cg.change))
        gap = 2 * cg.gain + model.penalty_gap(ahead)
        if gap <= max(aim, 4 * cg.gain):
            break
        least = max(least, min(_slope_error(model, cg.direction), CAUTION * aim))
        if not cg.size > least:
            gap = max(2 * cg.gain, least_gap) + _remaining_gap(model, ahead, least, aim)
            break
        model.descent.note("conjugate gradients")
        yield
        model.descent.count_pass()
        product = problem.hessp(point.x, cg.direction)
        if dot(cg.direction, product) > 0 or cg.size > LEAST_EIGENVALUE * aim:
            cg.advance(product)
        else:  # only rows that have levelled off are left
            least = cg.size
    if orthant is not None:
        kernels.project_onto_orthant(cg.step, orthant, only_at_zeros_of=point.x)
    return Proposal(model.line(point, cg.step, dot(gradient, cg.step), orthant), gap)


def _least_residual(model: LocalModel, orthant: Array | None, aim: float) -> float:
    """The decrement of a gradient that is all rounding, or that is too small to hide the aim."""
    preconditioner = model.policy.current
    shape = model.problem.k, model.problem.d + 1
    signs = np.cos(np.arange(math.prod(shape)).reshape(shape) ** 2.0)  # irregular
    error = 4 * EPSILON * model.derivative * preconditioner.column_sizes() * signs
    least = min(abs(model.decrement(error, orthant)), CAUTION * aim)
    return max(least, LEAST_EIGENVALUE * aim) if preconditioner.has_true_scale else least


def _slope_error(model: LocalModel, direction: Array) -> float:
    """The rounding in a slope. Following one that is smaller would wander along flat directions."""
    if model.policy.current.has_true_scale or model.problem.penalty.is_strongly_convex:
        return 0.0  # the first leaves such directions out, and the second has none
    sizes = model.policy.current.column_sizes()
    return EPSILON * model.derivative * kernels.product_of_sizes(direction, sizes)


def _remaining_gap(model: LocalModel, point: Point, least: float, aim: float) -> float:
    """What is left after the step: in zeros that want to move, or in directions left out."""
    gradient, orthant = model.problem.penalty.least_subgradient(point.x, point.gradient)
    if not model.spans(point, gradient):
        return math.inf
    if not model.policy.current.has_true_scale and _hides_a_column(model, gradient, aim):
        return math.inf
    held = 0.0
    if orthant is not None and model.policy.current.has_twin_columns():
        slopes = gradient
        gradient, orthant = _without_turning_back(model, point, orthant)
        # A zero that is held might yet move as far as the others in its column have.
        held = kernels.product_of_sizes(slopes - gradient, np.abs(point.x).max(axis=0))
    if (decrement := model.decrement(gradient, orthant)) <= 4 * least:
        return held if decrement >= -4 * least else math.inf  # rounding has spoilt the solve
    return held + MOST_MISJUDGED * decrement if model.policy.current.has_true_scale else math.inf


def _hides_a_column(model: LocalModel, gradient: Array, aim: float) -> bool:
    """One coefficient alone has more to gain, whose curvature the preconditioner overstates."""
    curvatures = model.policy.current.second_moments[:, :-1] + model.problem.penalty.hessian
    slopes = gradient[:, :-1] * model.columns.free[:-1]
    return bool((slopes * slopes > CAUTION * aim * curvatures).any())


def _careful_orthant(model: LocalModel, point: Point, gradient: Array) -> tuple[Array, Array]:
    """A huge column's slope drowns the penalty, until a step on the support has removed it."""
    penalty = model.problem.penalty
    model.descent.count_pass()
    change = model.problem.hessp(point.x, model.solve(gradient, model.free(point.x)))
    _, orthant = penalty.least_subgradient(point.x, point.gradient - change)
    assert orthant is not None
    return _without_turning_back(model, point, orthant)


def _without_turning_back(model: LocalModel, point: Point, orthant: Array) -> tuple[Array, Array]:
    """The slopes and signs once every zero that Newton's step would move uphill is held."""
    l1 = model.problem.penalty.l1
    while True:
        free = model.free(orthant)
        gradient = kernels.add_multiple(point.gradient, l1, orthant) * free
        turns_back = (point.x == 0) & (model.solve(gradient, free) * orthant > 0)
        if not turns_back.any():
            return gradient, orthant
        orthant[turns_back] = 0.0
