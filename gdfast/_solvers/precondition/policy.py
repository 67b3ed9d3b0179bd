"""Picks the preconditioner, and moves on to a stronger one when the passes have paid for it."""

import copy

from gdfast._solvers.precondition.arrowhead import Arrowhead
from gdfast._solvers.precondition.banded import Banded
from gdfast._solvers.precondition.base import Descent, Preconditioner
from gdfast._solvers.precondition.bordered import Bordered
from gdfast._solvers.precondition.cost_model import CostModel, Offer
from gdfast._solvers.precondition.diagonal import Diagonal
from gdfast._solvers.precondition.gram import Gram
from gdfast._solvers.precondition.joint import JointGram
from gdfast._solvers.precondition.low_rank import LowRank
from gdfast._solvers.precondition.row_svd import RowSVD
from gdfast._solvers.precondition.shared import Shared
from gdfast._solvers.precondition.woodbury import Woodbury
from gdfast._types import Array

# From the weakest to the strongest. The last one that is due is used.
PRECONDITIONERS: list[type[Preconditioner]] = [
    Diagonal,
    Arrowhead,
    Bordered,
    Banded,
    LowRank,
    Shared,
    Gram,
    Woodbury,
    RowSVD,
    JointGram,
]
FEWEST_GAINS = 15  # from which to extrapolate the pace of a descent

Ladder = list[tuple[type[Preconditioner], Offer]]


def ladder_for(costs: CostModel) -> Ladder:
    """The preconditioner to start with, and the stronger ones that may follow."""
    ladder: Ladder = []
    for kind in reversed(PRECONDITIONERS):
        if (offer := kind.offer(costs)) is not None:
            ladder.insert(0, (kind, offer))
            if offer.due == 0:
                break
    return ladder


class PreconditionerPolicy:
    def __init__(self, descent: Descent, ladder: Ladder) -> None:
        self.descent = descent
        (kind, offer), *self.stronger = ladder
        first = kind.for_descent(descent, offer)
        assert first is not None
        self.current = first
        self.is_built = False

    def remaining(self) -> Ladder:
        """For a descent that should start with the one that this has reached."""
        return [(type(self.current), self.current.terms), *self.stronger]

    def borrow(self, preconditioner: Preconditioner) -> None:
        """Start from one that was built for another descent on the same sample."""
        self.current = copy.copy(preconditioner)
        self.current.bind(self.descent)
        self.stronger = []
        self.is_built = True

    def expire(self) -> None:
        """The parameters have moved too far for the last update to be of use."""
        self.is_built = False

    def update(self, theta: Array) -> None:
        self.current.update(theta)
        self.is_built = True

    def refresh(self, theta: Array) -> bool:
        """Update or replace the preconditioner if that should pay. True if it has changed."""
        if not self.is_built:
            self.update(theta)
            return True
        if self.descent.passes == self.current.updated_at:
            return False
        if self._can_climb() and self._is_due(*self.stronger[0]) and self._climb(theta):
            return True
        return self.current.refresh(theta)

    def strengthen(self, theta: Array, is_last_resort: bool) -> bool:
        """The descent has stalled. True if there is a better preconditioner to try."""
        was_damped = self.descent.undamp()
        is_doubted = is_last_resort and not self.current.has_true_scale
        while not was_damped and self.stronger and (is_doubted or self._can_climb()):
            if self.stronger[0][0].is_dear and not is_last_resort:
                break
            if self._climb(theta):
                return True
        if is_last_resort and self.current.sharpen(theta):
            return True
        if was_damped:
            self.update(theta)
        return was_damped

    def _can_climb(self) -> bool:
        return bool(self.stronger) and not self.current.is_accurate

    def _climb(self, theta: Array) -> bool:
        kind, offer = self.stronger.pop(0)
        if (stronger := kind.for_descent(self.descent, offer)) is not None:
            self.current = stronger
            self.update(theta)
        return stronger is not None

    def _is_due(self, kind: type[Preconditioner], offer: Offer) -> bool:
        """The descent has taken that many passes or, at its pace so far, is going to."""
        descent = self.descent
        has_pace = len(descent.gains) >= FEWEST_GAINS
        is_steady = descent.problem.loss.constant_hessian and has_pace
        if kind.is_dear:  # it would be wasted near the end
            is_time = is_steady or (has_pace and descent.passes >= offer.due)
            return is_time and self.current.passes_left(0) > offer.due
        if not is_steady or descent.passes >= 2 * offer.due:
            return descent.passes >= offer.due
        return descent.passes_left(0, descent.aim / 100) > offer.due
