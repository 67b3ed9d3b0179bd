"""The one epoch loop of batch, stochastic and mini-batch descent, on any cost."""

import math
from abc import ABC, abstractmethod

from gdfast._solvers.convergence import SEPARABLE, Termination
from gdfast._solvers.sgd.monitor import ConvergenceCheck, divergence, has_diverged
from gdfast._solvers.sgd.step_size import StepSize
from gdfast._solvers.trace import Details, Epoch, Solver
from gdfast._types import Array

TINY_RATE = 0.01  # of the safe one
RECENT_EPOCHS = 8  # over which a cost that does not fall steadily has failed to settle


class GradientMethod(ABC):
    """What the loop needs to know of a method. The first epoch sets the last three attributes."""

    step_size: StepSize
    start: Array
    is_monotone = False  # at any stable rate, every step would lower the cost
    separation_level = -math.inf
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
        details = Details(step=step_size.last_rate, events=events)
        yield Epoch(epoch.params, epoch.loss, termination, details, epoch.steps, method.start)
        step_size.observe(epoch.loss)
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
    if has_diverged(loss, method.baseline, is_last, method.is_monotone and change > 0):
        return divergence(loss, len(losses), method.step_size.last_rate, method.safe_rate())
    if check is None:
        return None
    if loss < method.separation_level:
        return SEPARABLE
    is_flat = abs(change) <= check.convergence.allowed(abs(loss), method.floor)
    if (is_flat or is_last) and (
        termination := check.confirm(epoch.params, method.true_loss(epoch), method.floor)
    ):
        return termination
    if not is_last:
        return None
    if check.termination is not None and not check.termination.converged:
        return check.termination
    return Termination("max_epochs", _advice(method, losses[-RECENT_EPOCHS:]))


def _advice(method: GradientMethod, recent: list[float]) -> str:
    rate = method.step_size.last_rate
    if not method.step_size.is_automatic:
        if rate < TINY_RATE * (safe := method.safe_rate()):
            return (
                f"the learning rate {rate:.3g} is too small to reach the minimum. Raise it "
                f'towards {safe:.2g}, or use learning_rate="auto"'
            )
        if recent != sorted(recent, reverse=True):
            return (
                f"the learning rate {rate:.3g} is too large for the cost to settle. Lower it, let "
                'it decay, or use learning_rate="auto"'
            )
    return 'the cost was still falling. Raise max_epochs, or use method="auto"'
