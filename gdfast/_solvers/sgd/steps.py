"""The steps of a gradient method: their sizes, and one pass of them over a source."""

import math
from dataclasses import dataclass

from gdfast._core import kernels
from gdfast._problem.problem import Problem
from gdfast._solvers.sgd.calibration import RowDamping
from gdfast._types import Array, Shuffler
from gdfast.schedules import Constant, Schedule, repeated

# The automatic rate begins to decay after both of these: long enough to cross a raw valley.
EPOCHS_AT_FULL_RATE = 10
STEPS_AT_FULL_RATE = 3000
BACK_OFF = 4  # divides the automatic rate each time that the cost soars
MOST_ROWS_PER_CALL = 2**16  # so that their order stays in cache


class StepSize:
    """The caller's schedule, times a factor that only ReduceOnPlateau changes."""

    is_automatic = False

    def __init__(self, schedule: Schedule, factor: float = 1.0) -> None:
        self.schedule = schedule
        self.plateau = schedule.plateau()
        self.factor = factor
        self.best = math.inf
        self.waited = 0
        self.last_rate = 0.0
        self.top_rate = 0.0

    def rates(self, first: int, count: int) -> Array:
        rates = self.schedule.span(first, count)
        is_steady = rates.strides == (0,)
        if self.factor != 1:
            rates = repeated(self.factor * rates[0], count) if is_steady else self.factor * rates
        self.last_rate = float(rates[-1])
        self.top_rate = max(self.top_rate, self.last_rate if is_steady else rates[rates.argmax()])
        return rates

    def observe(self, loss: float, scale: float) -> None:
        """`scale` is what the plateau's threshold is a part of."""
        assert self.plateau is not None
        self.waited += 1
        if self.best - loss > self.plateau.threshold * scale:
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


@dataclass(kw_only=True, slots=True)
class RowSteps:
    problem: Problem
    state: kernels.SGDState
    step_size: StepSize
    batch_size: int
    weight_scale: float  # one over the mean weight
    damping: RowDamping | None  # for the automatic rate
    rng: Shuffler

    def take(self, watched: Array | None = None) -> float:
        """Returns the summed loss at the `watched` parameters, measured beside the steps."""
        source = self.problem.source
        state = self.state
        batch_size = self.batch_size
        loss = self.problem.row_loss.kernel()
        steps = source.work.steps_per_call(
            self.problem.k,
            batch_size,
            state.can_skip_zeros(),
            len(state.moments) > 0,
            MOST_ROWS_PER_CALL,
        )
        total = 0.0
        for block, order, start, size in source.epoch_parts(
            batch_size, steps * batch_size, self.rng
        ):
            rates = self.step_size.rates(state.steps, -(-size // batch_size))
            request = None
            if watched is not None:
                request = kernels.LossRequest(
                    block.rows, watched, start=start, stop=start + size, threads=block.threads
                )
            reach = None
            reach_factor = 1.0
            if self.damping is not None:
                block = self.damping.applied(block, self.step_size.factor)
                reach = self.damping.norms
                reach_factor = self.damping.row_rate * self.step_size.factor
                if short := size % batch_size:
                    rates = rates.copy()  # a short batch is noisier, and its rows count for more
                    rates[-1] *= short / batch_size
            total += kernels.take_steps(
                state,
                block.rows,
                loss,
                rates,
                batch_size=batch_size,
                order=order,
                start=start if order is None else 0,
                weight_scale=self.weight_scale,
                request=request,
                reach=reach,
                reach_factor=reach_factor,
            )
        return total
