"""The one epoch loop of batch, stochastic and mini-batch descent, and how it judges an epoch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.sgd.steps import StepSize
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array

BLOWN_UP = 1e6  # times the cost at the start: beyond recovery
FAR_WORSE = 100.0  # at the end of a noisy run
WORSE = 2.0  # at the end of a run whose every stable step lowers the cost
PROBE_TOL = 0.1  # of the run's own
MOST_PROBE_PASSES = 2000  # a fifth of the default solver's own limit
SPARE_SHARE = 0.5  # of a failed run's epochs, for the probe to find the gap or the cause
ROUNDING = 2e-15  # of a cost, relative to it
TINY_RATE = 0.01  # of the safe one
RECENT_EPOCHS = 8  # over which a cost that does not fall steadily has failed to settle
UNPROVED = Termination(
    "max_epochs",
    "the cost is near its minimum, but could not be shown to be within tol of it. Raise tol, or "
    'use method="auto"',
)


def has_diverged(loss: float, baseline: float, is_last: bool, is_monotone: bool) -> bool:
    """`is_monotone`: at any stable rate, every step would lower the cost."""
    limit = BLOWN_UP if not is_last else WORSE if is_monotone else FAR_WORSE
    return not loss <= limit * baseline + 1e-300


def divergence(loss: float, epoch: int, rate: float, safe_rate: float) -> Termination:
    safe_rate = float(f"{min(safe_rate, rate / 2 or safe_rate):.2g}")
    return Termination(
        "diverged",
        f"the cost blew up to {loss:.3g} by epoch {epoch}: the learning rate {rate:.3g} is too "
        f"large for this data. Use {safe_rate:g} or less",
        safe_rate,
    )


class ConvergenceCheck:
    """Confirms a small change in cost, by running the default solver from there.

    A tiny rate or a narrow valley also gives small changes. The probe stops as soon as it finds
    a cost low enough to show that, and goes on only when the run catches up.
    """

    def __init__(self, start_probe: Callable[[Array, Convergence], Solver], tol: float) -> None:
        self.start_probe = start_probe
        # Relative to the run's cost, not to the minimum.
        self.convergence = Convergence(max(tol / (1 + tol), ROUNDING))
        self.probe: Solver | None = None
        self.passes = 0
        self.lowest = math.inf
        self.termination: Termination | None = None  # the probe's

    def confirm(
        self, params: Array, loss: float, scale: float, floor: float, spare_passes: int = 0
    ) -> Termination | None:
        """The probe may go on for `spare_passes` after it has refuted the run, to learn more."""
        tol = self.convergence.tol
        self.probe = self.probe or self.start_probe(params, Convergence(PROBE_TOL * tol))
        allowed = self.convergence.allowed(scale, floor)
        while self.termination is None and self.passes < MOST_PROBE_PASSES:
            if loss - self.lowest > allowed and (spare_passes := spare_passes - 1) < 0:
                return None
            epoch = next(self.probe)
            self.passes += 1
            self.lowest = epoch.loss
            self.termination = epoch.termination
        if self.termination is None or loss - self.lowest > allowed:
            return None
        is_out_of_reach = self.termination.gap > PROBE_TOL * allowed  # rounding stopped the probe
        convergence = self.convergence.relaxed() if is_out_of_reach else self.convergence
        return convergence.judge(self.gap(loss), scale, floor)

    def gap(self, loss: float) -> float:
        """A bound on this cost's excess, once the probe has converged."""
        if self.termination is None or not self.termination.converged:
            return math.inf
        return max(loss - self.lowest + self.termination.gap, 0.0)


class GradientMethod(ABC):
    """What the loop needs to know of a method. The first epoch sets the last four attributes."""

    step_size: StepSize
    start: Array
    is_monotone = False  # at any stable rate, every step would lower the cost
    outlying_loss = 0.0  # what wild targets add to every cost
    start_loss: float
    baseline: float  # the size of a cost that has not been descended
    floor: float  # an excess that counts as none, where the minimum is 0

    @abstractmethod
    def run_epoch(self) -> Epoch: ...

    @abstractmethod
    def restart(self, params: Array) -> None: ...

    @abstractmethod
    def safe_rate(self) -> float:
        """One that the caller could give as a constant."""

    @abstractmethod
    def explain_non_finite(self, loss: float) -> None:
        """Raise an error if the input is to blame, and not the rate."""

    def lacks_minimum(self, loss: float, is_last: bool) -> Termination | None:
        return None

    def scale(self, epoch: Epoch) -> float:
        """What `tol` is a part of."""
        return abs(epoch.loss)

    def true_loss(self, epoch: Epoch) -> float:
        """Where an epoch's own is an estimate."""
        return epoch.loss


def run_epochs(method: GradientMethod, max_epochs: int, check: ConvergenceCheck | None) -> Solver:
    step_size = method.step_size
    losses: list[float] = []
    epoch = method.run_epoch()
    best = Epoch(method.start, method.start_loss)
    while True:
        events: tuple[str, ...] = ()
        if epoch.loss <= best.loss:
            best = epoch
        elif not epoch.loss <= best.loss + method.baseline and step_size.back_off():
            events = ("back off",)
            method.restart(best.params)
            epoch = best._replace(steps=epoch.steps)
        if not math.isfinite(epoch.loss):
            method.explain_non_finite(epoch.loss)
        losses.append(epoch.loss)
        termination = _judge(method, epoch, losses, len(losses) >= max_epochs, check)
        gap = math.inf if termination is None else termination.gap
        details = Details(gap, step_size.last_rate, events=events)
        yield Epoch(epoch.params, epoch.loss, termination, details, epoch.steps, method.start)
        if step_size.plateau is not None:
            step_size.observe(epoch.loss, method.scale(epoch))
        epoch = method.run_epoch()


def _judge(
    method: GradientMethod,
    epoch: Epoch,
    losses: list[float],
    is_last: bool,
    check: ConvergenceCheck | None,
) -> Termination | None:
    loss = epoch.loss
    change = loss - losses[-2] if len(losses) > 1 else math.inf
    is_rising = method.is_monotone and change > 0
    if has_diverged(loss - method.outlying_loss, method.baseline, is_last, is_rising):
        rate = method.step_size.top_rate or method.step_size.last_rate
        return divergence(loss, len(losses), rate, method.safe_rate())
    if check is None:
        return None
    if termination := method.lacks_minimum(loss, is_last):
        return termination
    scale = method.scale(epoch)
    allowed = check.convergence.allowed(scale, method.floor)
    is_flat = abs(change) <= allowed
    if is_flat or is_last:
        loss = method.true_loss(epoch)
        spare_passes = int(SPARE_SHARE * len(losses)) if is_last else 0
        if termination := check.confirm(epoch.params, loss, scale, method.floor, spare_passes):
            return termination
    if not is_last:
        return None
    if check.termination is not None and check.termination.reason == "no_minimum":
        return check.termination
    if check.termination is not None and loss - check.lowest <= allowed:
        return UNPROVED if check.termination.converged else check.termination
    return Termination("max_epochs", _advice(method, losses[-RECENT_EPOCHS:]), gap=check.gap(loss))


def _advice(method: GradientMethod, recent: list[float]) -> str:
    rate = method.step_size.last_rate
    top = method.step_size.top_rate
    if not method.step_size.is_automatic:
        safe = method.safe_rate()
        if top < TINY_RATE * safe:
            return (
                f"the learning rate, at most {top:.3g}, is too small to reach the minimum. Raise "
                f'it towards {safe:.2g}, or use learning_rate="auto"'
            )
        if rate < TINY_RATE * safe:
            return (
                f"the schedule ended before the minimum: its rate fell from {top:.3g} to "
                f'{rate:.3g}. Let it decay more slowly, or use learning_rate="auto"'
            )
        if recent != sorted(recent, reverse=True):
            return (
                f"the learning rate {rate:.3g} is too large for the cost to settle. Lower it, let "
                'it decay, or use learning_rate="auto"'
            )
    return 'the cost was still falling. Raise max_epochs, or use method="auto"'
