"""The rates of a run: a schedule, times a factor that answers to the cost."""

import math

from gdfast._types import Array
from gdfast.schedules import Constant, Schedule, repeated

EPOCHS_AT_FULL_RATE, STEPS_AT_FULL_RATE = 10, 3000


class StepSize:
    """The caller's schedule. Only ReduceOnPlateau changes the factor."""

    automatic = False

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.plateau = schedule, schedule.plateau()
        self.factor, self.best, self.waited = 1.0, math.inf, 0
        self.last_rate = 0.0

    def rates(self, first: int, count: int) -> Array:
        rates = self.schedule.span(first, count)
        if self.factor != 1:
            steady = rates.strides == (0,)
            rates = repeated(self.factor * rates[0], count) if steady else self.factor * rates
        self.last_rate = float(rates[-1])
        return rates

    def begin(self, epoch: int) -> None:
        """Called before each epoch, counting from 0."""

    def observe(self, loss: float) -> None:
        if self.plateau is None:
            return
        self.waited += 1
        if self.best - loss > self.plateau.threshold * abs(loss):
            self.best, self.waited = loss, 0
        if self.waited >= self.plateau.patience:
            self.factor, self.waited = self.factor * self.plateau.factor, 0


class AutomaticStepSize(StepSize):
    """Starts at a safe rate, decays as one over the root of time, and fades to 0 by the end.

    It does not answer to the cost: on raw data a noisy cost looks like a plateau long before the
    narrow valleys have been crossed, and a rate cut then is never won back.
    """

    automatic = True

    def __init__(self, rate: float, max_epochs: int, steps_per_epoch: int) -> None:
        super().__init__(Constant(rate))
        self.max_epochs, self.ceiling = max_epochs, 1.0
        self.epochs_at_full_rate = max(EPOCHS_AT_FULL_RATE, STEPS_AT_FULL_RATE / steps_per_epoch)

    def begin(self, epoch: int) -> None:
        fade = 1 - epoch / self.max_epochs
        self.factor = self.ceiling * fade / math.sqrt(1 + epoch / self.epochs_at_full_rate)


class Rollback:
    """Takes an automatic run back to its best parameters, should its cost ever soar."""

    def __init__(self, step_size: StepSize, params: Array, loss: float, baseline: float) -> None:
        self.step_size, self.params, self.loss, self.baseline = step_size, params, loss, baseline

    def intervenes(self, params: Array, loss: float) -> bool:
        """If so, the rate has been cut, and the run must go on from `self.params`."""
        if loss <= self.loss:
            self.params, self.loss = params, loss
        if loss <= self.loss + self.baseline or not isinstance(self.step_size, AutomaticStepSize):
            return False
        self.step_size.ceiling /= 4
        return True
