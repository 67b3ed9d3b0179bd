"""The loop of the default solver, for any cost: propose, test, search, remember."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from gdfast._core import kernels
from gdfast._solvers.driver import CONVERGED, Epoch, Solver, Termination
from gdfast._solvers.quasi_newton.line_search import Point, SearchLine, search
from gdfast._types import Array

DEFAULT_TOL = 1e-8
# Without a bound on the excess, the cost must have stopped falling by this share of the goal.
CAUTION = 1e-4
STALLED = Termination(
    "stalled",
    "rounding errors stop the descent short of the minimum, because some columns are almost "
    "collinear. Drop or orthogonalise them, or set l2 above 0",
)


class Proposal(NamedTuple):
    line: SearchLine
    bound: float  # on the cost's excess over its minimum


class DescentMethod(ABC):
    """What the loop needs to know of a cost."""

    memory: kernels.LBFGSHistory
    stalled = STALLED

    @abstractmethod
    def evaluate(self, x: Array) -> Point: ...

    @abstractmethod
    def propose(self, point: Point, aim: float) -> Proposal:
        """Where to search. A bound within `aim` ends the run, so it must hold."""

    @abstractmethod
    def rounding(self, point: Point) -> tuple[float, float]:
        """(the noise in a value, the excess that rounding the parameters leaves)"""

    @abstractmethod
    def lacks_minimum(self, point: Point) -> Termination | None: ...

    def knows_curvature(self) -> bool:
        """Its bounds are tight, so one that stays large means that the run has not converged."""
        return False

    def moved(self, old: Point, new: Point, step: float) -> None:
        self.memory.add(old.x, new.x, old.gradient, new.gradient)

    def reconsider(self, point: Point) -> bool:
        """Progress has ended without proof of a minimum. True if something new can be tried."""
        return False


class Progress:
    """Notices when the steps no longer get anywhere."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.least_gain, self.idle = math.inf, 0

    def has_ended(self, value: float, gain: float, negligible: float, patience: int | None) -> bool:
        """`gain` is what the next step is expected to bring.

        Where that can be relied on, `patience` is how many steps may fail to shrink it.
        """
        self.values.append(value)
        if gain > negligible:
            self.least_gain, self.idle = math.inf, 0
            return False
        # The gradient can go on shrinking long after the values have stopped telling.
        self.idle = 0 if gain < self.least_gain / 2 else self.idle + 1
        self.least_gain = min(gain, self.least_gain)
        if patience is not None:
            return self.idle >= patience
        window = max(8, len(self.values) // 8)
        return len(self.values) > window and self.values[-window] - value <= negligible


def descend(method: DescentMethod, point: Point, tol: float, enough: float) -> Solver:
    """Aims at a relative excess of `tol`; where rounding prevents that, `enough` will do."""
    progress, blocked = Progress(), False
    while True:
        if termination := method.lacks_minimum(point):
            break
        noise, floor = method.rounding(point)
        aim = tol * abs(point.value) + floor / 256
        line, bound = method.propose(point, aim)
        if bound <= aim:
            termination = CONVERGED
            break
        exact, gain = method.knows_curvature(), -line.slope / 2
        negligible = noise if exact else max(noise, CAUTION * aim)
        goal = max(tol, enough) * abs(point.value) + floor
        patience = (2 if bound <= goal else 10) if exact else None
        if blocked or not gain > 0 or progress.has_ended(point.value, gain, negligible, patience):
            if method.propose(point, goal).bound <= goal:
                termination = CONVERGED
            elif method.reconsider(point):
                progress, blocked = Progress(), False
                continue
            else:
                termination = CONVERGED if not exact and gain <= goal + noise else method.stalled
            break
        yield Epoch(point.x, point.value)
        trials = search(method.evaluate, point, line, noise)
        try:
            while True:
                next(trials)
                yield Epoch(point.x, point.value)
        except StopIteration as end:
            found = end.value
        if not (blocked := found is None):
            method.moved(point, *found)
            point = found[0]
    yield Epoch(point.x, point.value, termination)


def without_stopping(solver: Solver) -> Solver:
    """For tol=None. Once the solver can get no further, each epoch leaves it where it is."""
    for epoch in solver:
        yield epoch._replace(termination=None)
    while True:
        yield epoch._replace(termination=None)
