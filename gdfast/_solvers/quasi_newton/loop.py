"""The loop of a line search method, for any cost: propose, test, search, remember.

A cost that has stopped falling is never a verdict. It makes the method look harder.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

from gdfast._core import kernels
from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array, Point

CAUTION = 1e-4  # of the aim: without a tight gap, smaller gains call for a closer look
BELOW_ROUNDING = 256  # the estimate of rounding errs on the high side, so aim this far below it
FEWEST_FLAT_STEPS = 8  # and at least an eighth of the run
MOST_FUTILE_LOOKS = 4  # that neither prove a minimum nor lower the cost


class Proposal(NamedTuple):
    line: kernels.LineSearch
    gap: float  # a bound on the cost's excess over its minimum, or infinity


class Rounding(NamedTuple):
    noise: float  # in a value
    floor: float  # the excess that rounding the parameters leaves


class DescentMethod(ABC):
    """What the loop needs to know of a cost. Its generators yield before each pass."""

    history: kernels.LBFGSHistory
    least_tol: float  # that will do where rounding prevents a smaller one

    @abstractmethod
    def evaluate(self, x: Array) -> Point: ...

    @abstractmethod
    def propose(self, point: Point, aim: float) -> Proposal:
        """Where to search. A gap within `aim` ends the run, so it must hold."""

    @abstractmethod
    def rounding(self, point: Point) -> Rounding: ...

    @abstractmethod
    def lacks_minimum(self, point: Point) -> Termination | None: ...

    @abstractmethod
    def look_harder(self, point: Point, aim: float) -> Generator[None, None, Proposal | None]:
        """Progress has ended without a bound: find one, or the descent that is left.

        A proposal with a slope of 0 starts the method afresh. None gives up.
        """

    @abstractmethod
    def stalled(self, point: Point) -> Termination: ...

    def scale(self, point: Point) -> float:
        """What the tolerance is a part of."""
        return abs(point.value)

    def patience(self, is_bounded: bool) -> int | None:
        """How many steps may fail to shrink a negligible gain; None to watch the values instead."""
        return None

    def has_tight_gap(self) -> bool:
        return False

    def second_opinion(self, point: Point, aim: float, gap: float) -> Point | None:
        """The run is about to end. If that is a mistake, a point to go on from.

        The point itself says that descent is left which no step can reach.
        """
        return None

    def moved(self, old: Point, new: Point, step: float) -> None:
        self.history.add(old.x, new.x, old.gradient, new.gradient)

    def details(self, gap: float, step: float) -> Details:
        return Details(gap, step)


class Progress:
    """Notices when the steps no longer get anywhere."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.least_gain = math.inf
        self.idle = 0

    def has_ended(self, value: float, gain: float, negligible: float, patience: int | None) -> bool:
        """`gain` is what the next step is expected to bring.

        Where that can be relied on, `patience` is how many steps may fail to shrink it.
        """
        self.values.append(value)
        if gain > negligible:
            self.least_gain = math.inf
            self.idle = 0
            return False
        # The gradient can go on shrinking long after the values have stopped telling.
        self.idle = 0 if gain < self.least_gain / 2 else self.idle + 1
        self.least_gain = min(gain, self.least_gain)
        if patience is not None:
            return self.idle >= patience
        window = max(FEWEST_FLAT_STEPS, len(self.values) // FEWEST_FLAT_STEPS)
        return len(self.values) > window and self.values[-window] - value <= negligible


def descend(method: DescentMethod, point: Point, convergence: Convergence) -> Solver:
    relaxed = convergence.relaxed(method.least_tol)
    progress = Progress()
    is_blocked = False
    step = math.nan
    gap = math.inf
    looked_at = math.inf  # the cost at the last closer look
    futile_looks = 0
    while (termination := method.lacks_minimum(point)) is None:
        noise, floor = method.rounding(point)
        scale = method.scale(point)
        aim = convergence.allowed(scale, floor / BELOW_ROUNDING)
        enough = relaxed.allowed(scale, floor)
        line, gap = method.propose(point, aim)
        termination = convergence.judge(gap, scale, floor / BELOW_ROUNDING)
        gain = -line.slope / 2
        negligible = noise if method.has_tight_gap() else max(noise, CAUTION * aim)
        is_flat = progress.has_ended(point.value, gain, negligible, method.patience(gap <= enough))
        if termination is None and (is_blocked or is_flat or not gain > 0):
            progress = Progress()
            is_blocked = False
            termination = relaxed.judge(method.propose(point, enough).gap, scale, floor)
            if termination is None:
                futile_looks = 0 if looked_at - point.value > enough + noise else futile_looks + 1
                looked_at = point.value
                found = yield from _reporting(method, point, method.look_harder(point, enough))
                if found is not None:
                    line, gap = found
                    termination = relaxed.judge(gap, scale, floor)
                if termination is None and (found is None or futile_looks > MOST_FUTILE_LOOKS):
                    termination = method.stalled(point)
        if termination is not None:
            better = method.second_opinion(point, relaxed.allowed(scale, 0.0), termination.gap)
            if better is None or better is point:
                termination = termination if better is None else method.stalled(point)
                break
            point = better
            progress = Progress()
        elif line.slope < 0:
            line.begin(*point, noise)
            while (x := line.next_trial()) is not None:
                yield Epoch(point.x, point.value, details=method.details(gap, step))
                line.observe(*method.evaluate(x))
            is_blocked = line.found is None
            if line.found is not None:
                step = line.found_step
                method.moved(point, new := Point(*line.found), step)
                point = new
    yield Epoch(point.x, point.value, termination, method.details(min(termination.gap, gap), step))


def _reporting(
    method: DescentMethod, point: Point, search: Generator[None, None, Proposal | None]
) -> Generator[Epoch, None, Proposal | None]:
    while True:
        try:
            next(search)
        except StopIteration as end:
            found: Proposal | None = end.value
            return found
        yield Epoch(point.x, point.value, details=method.details(math.inf, 0.0))
