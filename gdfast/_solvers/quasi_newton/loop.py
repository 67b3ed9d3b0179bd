"""The loop of a line search method, for any cost: propose, test, search, remember."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from gdfast._core import kernels
from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array, Point

CAUTION = 1e-4  # without a bound, the cost must have stopped falling by this part of the aim
BELOW_ROUNDING = (
    256  # the aim is this far below the estimate of rounding, which errs on the high side
)
FEWEST_FLAT_STEPS = 8  # and at least an eighth of the run


class Proposal(NamedTuple):
    line: kernels.LineSearch
    gap: float  # a bound on the cost's excess over its minimum


class Rounding(NamedTuple):
    noise: float  # in a value
    floor: float  # the excess that rounding the parameters leaves


class DescentMethod(ABC):
    """What the loop needs to know of a cost."""

    history: kernels.LBFGSHistory
    stalled: Termination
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
    def reconsider(self, point: Point) -> bool:
        """Progress has ended without proof of a minimum. True if something new can be tried."""

    def has_tight_gap(self) -> bool:
        """A gap that stays large then means that the run has not converged."""
        return False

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
    while (termination := method.lacks_minimum(point)) is None:
        noise, floor = method.rounding(point)
        scale = abs(point.value)
        aim = convergence.allowed(scale, floor / BELOW_ROUNDING)
        line, gap = method.propose(point, aim)
        if termination := convergence.judge(gap, scale, floor / BELOW_ROUNDING):
            break
        is_tight = method.has_tight_gap()
        gain = -line.slope / 2
        enough = relaxed.allowed(scale, floor)
        negligible = noise if is_tight else max(noise, CAUTION * aim)
        patience = (2 if gap <= enough else 10) if is_tight else None
        if (
            is_blocked
            or not gain > 0
            or progress.has_ended(point.value, gain, negligible, patience)
        ):
            termination = relaxed.judge(method.propose(point, enough).gap, scale, floor)
            if termination is None and method.reconsider(point):
                progress = Progress()
                is_blocked = False
                continue
            if termination is None and not is_tight:
                termination = relaxed.judge(gain, scale, floor + noise)
            termination = termination or method.stalled
            break
        line.begin(*point, noise)
        while (x := line.next_trial()) is not None:
            yield Epoch(point.x, point.value, details=method.details(gap, step))
            line.observe(*method.evaluate(x))
        is_blocked = line.found is None
        if line.found is not None:
            step = line.found_step
            method.moved(point, new := Point(*line.found), step)
            point = new
    yield Epoch(point.x, point.value, termination, method.details(termination.gap, step))
