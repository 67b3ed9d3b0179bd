"""Batch and mini-batch descent on a caller's cost."""

import math
from itertools import islice

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.function import FLOAT32_EPSILON, VANISHED, Function, require_finite
from gdfast._solvers.sgd.calibration import POWER_STEPS
from gdfast._solvers.sgd.loop import GradientMethod
from gdfast._solvers.sgd.steps import AutomaticStepSize, StepSize
from gdfast._solvers.trace import Epoch
from gdfast._types import EPSILON, Array, Shuffler
from gdfast.optimizers import PLAIN, Optimizer
from gdfast.schedules import Schedule

BATCHES_PROBED = 8  # for the steepest curvature
PROBE_DISTANCE = 1e-3  # of x's length: far above rounding, even in float32
PARAMETER_SIZE = 0.2  # assumed, for the automatic rate of the adaptive optimizers
# Of a parameter. A step that is a small share of the way is lost to rounding well before the end.
RESOLUTION = 1024 * EPSILON
FLOAT32_RESOLUTION = 4 * FLOAT32_EPSILON  # enough for rates down to a tenth of the best


class FunctionSteps(GradientMethod):
    """With mini-batches, an epoch's cost is the mean of its batches' costs as they were met."""

    def __init__(
        self,
        function: Function,
        optimizer: Optimizer,
        schedule: Schedule | None,
        *,
        rng: Shuffler,
        max_epochs: int,
        record_steps: bool,
    ) -> None:
        self.function = function
        self.optimizer = optimizer
        self.rng = rng
        self.record_steps = record_steps
        self.is_monotone = optimizer is PLAIN and not function.by_rows
        self.start = function.start
        self.x = function.start.astype(function.dtype)
        self.state = optimizer.init(self.x)
        self.known: tuple[float, Array] | None = None  # the full batch's answer at x
        self.last_value = math.nan
        self.resolution = FLOAT32_RESOLUTION if self.x.itemsize == 4 else RESOLUTION
        self.largest = np.abs(self.start)  # that each parameter has been seen to be
        self.n_epochs = 0
        if schedule is None:
            self.step_size = AutomaticStepSize(
                self.safe_rate(), max_epochs, function.steps_per_epoch
            )
        else:
            self.step_size = StepSize(schedule)

    def safe_rate(self) -> float:
        """From the steepest curvature at x0 on a few batches, by the power method."""
        function = self.function
        distance = PROBE_DISTANCE * max(_length(self.start), 1.0)
        steepest = 0.0
        for rows in islice(function.batches(np.random.default_rng(0)), BATCHES_PROBED):
            direction = gradient = function(self.start, *rows)[1].astype(np.float64)
            for _ in range(POWER_STEPS):
                nearby = self.start + distance / (_length(direction) or 1.0) * direction
                direction = (function(nearby, *rows)[1] - gradient) / distance
            steepest = max(steepest, _length(direction))
        plain_rate = 1 / steepest if 0 < steepest < math.inf else 1.0
        return self.optimizer.rate_like(plain_rate, PARAMETER_SIZE)

    def run_epoch(self) -> Epoch:
        function = self.function
        rates = self.step_size.rates(self.state.steps, function.steps_per_epoch)
        loss = 0.0
        recorded = []
        for rows, rate in zip(function.batches(self.rng), rates, strict=True):
            value, gradient = self.known or function(self.x, *rows)
            if self.state.steps == 0:
                self._note_start(value, gradient)
            loss += value * (len(rows[0]) / function.n if rows else 1.0)
            if not math.isfinite(value):
                break
            self.last_value = value
            self.optimizer.step(self.x, gradient, self.state, float(rate))
            if self.record_steps:
                recorded.append(self.x.astype(np.float64))
        if not function.by_rows:
            loss, gradient = function(self.x)
            self.known = loss, gradient.copy()
        steps = np.reshape(recorded, (-1, self.x.size)) if self.record_steps else None
        x = self.x.astype(np.float64)
        self.n_epochs += 1
        # Ever more rarely, to keep the epochs cheap. A step that has blown up sets no size.
        if self.n_epochs.bit_count() == 1 and loss <= self.start_loss:
            np.fmax(self.largest, np.abs(x), out=self.largest)
        self.floor = self._floor(x, loss, np.ascontiguousarray(gradient, np.float64))
        return Epoch(x, loss, steps=steps)

    def _floor(self, x: Array, loss: float, gradient: Array) -> float:
        """What the last digits of x are worth.

        Steps never arrive at 0. Where the cost is 0 there, the digits are those of earlier sizes.
        """
        floor = self._last_digits(x, loss, gradient)
        if floor < loss <= EPSILON * kernels.product_of_sizes(self.largest, gradient):
            zeroed = self.function.whole(np.where(np.abs(x) <= VANISHED * self.largest, 0.0, x))
            if abs(zeroed.value) <= self._last_digits(*zeroed):
                return 2 * loss  # which leaves room for the check's own gap
        return floor

    def _last_digits(self, x: Array, loss: float, gradient: Array) -> float:
        sizes = kernels.product_of_sizes(x, gradient)
        # The coarser digits of float32 steps excuse only a cost that is 0 but for them.
        resolution = self.resolution if abs(loss) <= self.resolution * sizes else RESOLUTION
        return resolution * sizes + self.function.tiny if math.isfinite(sizes) else 0.0

    def _note_start(self, value: float, gradient: Array) -> None:
        require_finite(value, gradient, "at x0")
        self.start_loss = value
        self.baseline = abs(value) + _length(gradient)  # a cost can be 0 by chance

    def restart(self, params: Array) -> None:
        self.x[:] = params
        self.state.moments[:] = 0.0
        self.known = None
        self.floor = 0.0  # it was that of the epoch which is being undone

    def explain_non_finite(self, loss: float) -> None:
        # A NaN that follows a soaring cost is divergence; one out of the blue is a fault.
        if math.isnan(loss) and self.last_value <= 10 * self.baseline:
            raise ValueError(f"fun returned NaN after {self.state.steps} steps")

    def true_loss(self, epoch: Epoch) -> float:
        return self.function.whole(epoch.params).value if self.function.by_rows else epoch.loss


def _length(vector: Array) -> float:
    vector = vector.astype(np.float64, copy=False)
    return math.sqrt(dot(vector, vector))
