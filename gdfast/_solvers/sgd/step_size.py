"""The rates of a run: a schedule, times a factor that answers to the cost."""

import math

from gdfast._types import Array
from gdfast.schedules import Constant, Schedule, repeated

# The automatic rate begins to decay after both of these: long enough to cross a raw valley.
EPOCHS_AT_FULL_RATE = 10
STEPS_AT_FULL_RATE = 3000
BACK_OFF = 4  # divides the automatic rate each time that the cost soars


class StepSize:
    """The caller's schedule. Only ReduceOnPlateau changes the factor."""

    is_automatic = False

    def __init__(self, schedule: Schedule, factor: float = 1.0) -> None:
        self.schedule = schedule
        self.plateau = schedule.plateau()
        self.factor = factor
        self.best = math.inf
        self.waited = 0
        self.last_rate = 0.0

    def rates(self, first: int, count: int) -> Array:
        rates = self.schedule.span(first, count)
        if self.factor != 1:
            is_steady = rates.strides == (0,)
            rates = repeated(self.factor * rates[0], count) if is_steady else self.factor * rates
        self.last_rate = float(rates[-1])
        return rates

    def observe(self, loss: float) -> None:
        if self.plateau is None:
            return
        self.waited += 1
        if self.best - loss > self.plateau.threshold * abs(loss):
            self.best = loss
            self.waited = 0
        if self.waited >= self.plateau.patience:
            self.factor *= self.plateau.factor
            self.waited = 0

    def back_off(self) -> bool:
        """The cost has soared. True if the rate has been cut."""
        return False


class AutomaticStepSize(StepSize):
    """Starts at a safe rate, decays as one over the root of time, and fades to 0 by the end.

    It does not answer to the cost: on raw data a noisy cost looks like a plateau long before the
    narrow valleys have been crossed, and a rate cut then is never won back.
    """

    is_automatic = True

    def __init__(self, rate: float, max_epochs: int, steps_per_epoch: int) -> None:
        super().__init__(Constant(rate))
        self.max_epochs = max_epochs
        self.steps_per_epoch = steps_per_epoch
        self.ceiling = 1.0
        self.epochs_at_full_rate = max(EPOCHS_AT_FULL_RATE, STEPS_AT_FULL_RATE / steps_per_epoch)

    def rates(self, first: int, count: int) -> Array:
        epoch = first // self.steps_per_epoch
        fade = 1 - epoch / self.max_epochs
        self.factor = self.ceiling * fade / math.sqrt(1 + epoch / self.epochs_at_full_rate)
        return super().rates(first, count)

    def back_off(self) -> bool:
        self.ceiling /= BACK_OFF
        return True
