"""Finds descent that a few huge entries hide.

Where a loss levels off, a row with a huge entry can hold nearly all of a column's curvature while
its loss is next to nothing. Newton's step then moves that row alone, and promises no gain. The
test is to push such rows further out, which takes a tiny step, and to look at the gradient there.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.blocks import Block, RowLoss
from gdfast._data.sources.base import by_slabs
from gdfast._problem.problem import Problem
from gdfast._solvers.precondition.base import Preconditioner
from gdfast._types import Array, Point
from gdfast.losses import Loss

FLAT = 1e-4  # of the mean curvature
PUSH = 25  # in score, beyond what evens out the curvatures; it is past the reach of any damping
HARMLESS = 1e3  # times the aim: the most that the push may cost the other rows
COLLINEAR = 1e-6  # of a column's curvature: what may be left once the others have adjusted
OUT_OF_SIGHT = 100  # pushes: Newton's step sees a move that is shorter
ORDINARY = 10  # a column's size is within this factor of what it is, weighted by curvature


def _split_curvature(
    loss: Loss, row_loss: RowLoss, theta: Array, ahead: Array, flat: float, block: Block
) -> tuple[Array, ...]:
    """Each column's outward sum and squares, and its curvature in fading rows and in the others."""
    now = block.curvatures(row_loss, theta)
    is_fading = block.curvatures(row_loss, ahead) < now / 2
    is_fading |= now <= flat * block.response.weights_or_ones()[:, None]
    sides = loss.flat_sides(block.response.y, len(theta))
    assert sides is not None
    fading = now * is_fading * np.abs(sides)
    # Past a kink the curvature is only damping, and ordinary rows near it would outvote a huge one.
    votes = (
        (fading > 0) * block.response.weights_or_ones()[:, None]
        if loss.has_linear_parts
        else fading
    )
    squares = (block.rmatvec(part, squared=True) for part in (votes, fading, now - fading))
    return block.rmatvec(votes * sides), *squares


def _push_outward(
    problem: Problem, preconditioner: Preconditioner, theta: Array, step: Array, aim: float
) -> tuple[Array, Array] | None:
    """The push for each masked coefficient, and the curvature that it would then have."""
    loss = problem.loss
    if loss.flat_sides(np.zeros((1, 1)), 1) is None:
        return None
    columns = preconditioner.columns
    ratios = preconditioner.column_sizes()[:, columns.free] / columns.size[columns.free]
    # A row that has no more than the aim to gain must be far flatter than the rest to stand out.
    would_show = aim * problem.source.n < preconditioner.mean_curvature / ORDINARY**2
    is_ordinary = (np.abs(np.log(ratios)) < np.log(ORDINARY) / 2).all()
    if would_show and is_ordinary and not loss.has_linear_parts:
        return None
    # Scaling takes rows that rest on the very edge of a margin off it.
    ahead = theta * (1 + 1e-12) + step
    row_loss = preconditioner.descent.damped_loss()
    assert row_loss is not None
    flat = FLAT * preconditioner.mean_curvature
    split = partial(
        by_slabs, partial(_split_curvature, loss, row_loss, theta, ahead, flat), len(theta)
    )
    weight = problem.source.targets.weight
    outward, squares, fading, rest = (sums / weight for sums in preconditioner.total(split))
    rest[:, :-1] += problem.penalty.hessian
    # Where the other rows have no curvature, their gradient is linear in the coefficient.
    push = (np.log(np.fmin(fading / rest, 1e100)) + PUSH) * outward / squares
    is_masked = (fading > rest) & (rest * push * push <= HARMLESS * aim) & columns.free
    is_masked[:, -1] = False
    return (np.where(is_masked, push, 0.0), rest) if is_masked.any() else None


def unmask(
    preconditioner: Preconditioner,
    evaluate: Callable[[Array], Point],
    point: Point,
    step: Array,
    aim: float,
) -> tuple[Point | None, bool]:
    """A point from which masked descent shows, if any; and whether descent is left out of reach.

    `step` is a Newton step, drawn out as far as the true one could be.
    """
    problem = preconditioner.problem
    if (masked := _push_outward(problem, preconditioner, point.x, step, aim)) is None:
        return None, False
    push, curvatures = masked
    pushed = evaluate(point.x + push)
    slopes, _ = problem.penalty.least_subgradient(pushed.x, pushed.gradient)
    least = problem.penalty.l2 or COLLINEAR * curvatures
    is_free = (slopes * push < 0) & (slopes * slopes > least * aim / np.count_nonzero(push))
    if is_free.any():
        freed = evaluate(point.x + push * is_free) if push[~is_free].any() else pushed
        if freed.value <= point.value + HARMLESS * aim:
            return freed, False
    if not problem.loss.couples_outputs or pushed.value > point.value + HARMLESS * aim:
        return None, False
    # The rows press on the coefficients of several classes, which might gain by moving as one.
    # No step could keep them level to the last digit.
    is_tied = (push != 0) & (curvatures.max(axis=0) > 2 * problem.penalty.l2 + 1e-200)
    resting = np.where(np.abs(point.x) > 100 * np.abs(push), point.x, 0.0)
    for side in (1.0, -1.0):
        nudged = np.where(resting == 0, side * 1e-300, resting)
        slopes, _ = problem.penalty.least_subgradient(nudged, pushed.gradient)
        joint = np.minimum(side * (slopes * is_tied).sum(axis=0), 0.0)
        curvature = (curvatures * is_tied).sum(axis=0) / len(push)
        if problem.penalty.l2:  # which alone resists a move of all the classes
            curvature[is_tied.all(axis=0)] = problem.penalty.l2
        is_far = -joint > OUT_OF_SIGHT * curvature * np.abs(push).max(axis=0)
        if (is_far & (joint * joint > curvature * aim)).any():
            return None, True
    return None, False
