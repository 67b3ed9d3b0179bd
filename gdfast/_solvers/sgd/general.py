"""Textbook steps on a caller's cost."""

import math
from functools import cached_property, partial
from itertools import count, islice

import numpy as np

from gdfast._core import dot
from gdfast._problem.function import Function, require_finite
from gdfast._solvers.driver import Solver
from gdfast._solvers.quasi_newton.general import quasi_newton
from gdfast._solvers.sgd.loop import ConvergenceCheck, Monitor
from gdfast._solvers.sgd.rates import POWER_STEPS, rate_for
from gdfast._solvers.sgd.step_size import AutomaticStepSize, Rollback, StepSize
from gdfast._types import Array
from gdfast.optimizers import PLAIN, Optimizer
from gdfast.schedules import Schedule

BATCHES_PROBED = 8
PARAMETER_SIZE = 0.2  # assumed, for the automatic rate of the adaptive optimizers


class Steps:
    """With mini-batches, an epoch's cost is the mean of its batches' costs as they were met."""

    def __init__(
        self,
        function: Function,
        optimizer: Optimizer,
        rng: "np.random.Generator | None",
        record_steps: bool,
    ) -> None:
        self.function, self.optimizer = function, optimizer
        self.rng, self.record_steps = rng, record_steps
        self.x = function.start.astype(function.dtype)
        self.state = optimizer.init(self.x)
        self.known: tuple[float, Array] | None = None  # the full batch's answer at x
        self.first_value = self.last_value = self.baseline = math.nan

    @cached_property
    def safe_rate(self) -> float:
        """From the steepest curvature at x0, on a few batches."""
        function, x, steepest = self.function, self.function.start, 0.0
        reach = 1e-3 * max(_length(x), 1.0)
        for rows in islice(function.batches(np.random.default_rng(0)), BATCHES_PROBED):
            direction = gradient = function(x, *rows)[1].astype(np.float64)
            for _ in range(POWER_STEPS):
                nearby = x + reach / (_length(direction) or 1.0) * direction
                direction = (function(nearby, *rows)[1] - gradient) / reach
            steepest = max(steepest, _length(direction))
        plain_rate = 1 / steepest if 0 < steepest < math.inf else 1.0
        return rate_for(self.optimizer, plain_rate, PARAMETER_SIZE)

    def solve(self, schedule: Schedule | None, tol: float | None, max_epochs: int) -> Solver:
        function, check = self.function, None
        step_size = StepSize(schedule) if schedule is not None else None
        step_size = step_size or AutomaticStepSize(
            self.safe_rate, max_epochs, function.steps_per_epoch
        )
        if tol is not None:
            check = ConvergenceCheck(partial(quasi_newton, function, tol=tol / 10), tol, 0.0)
            if function.by_rows:
                check.true_cost = lambda x: function.whole(x).value
        is_monotone = self.optimizer is PLAIN and not function.by_rows
        monitor = Monitor(max_epochs, check, lambda: self.safe_rate, is_monotone)
        for number in count():
            step_size.begin(number)
            loss, steps = self._epoch(step_size.rates(self.state.steps, function.steps_per_epoch))
            if number == 0:
                monitor.baseline = self.baseline
                rollback = Rollback(step_size, function.start, self.first_value, self.baseline)
                if check is not None:
                    check.floor = max(1e-18, function.epsilon**2) * abs(self.first_value)
            if rollback.intervenes(params := self.x.astype(np.float64), loss):
                params, loss, self.known = rollback.params, rollback.loss, None
                self.x[:], self.state.moments[:] = params, 0.0
            # A NaN that follows a soaring cost is divergence; one out of the blue is a fault.
            if math.isnan(loss) and self.last_value <= 10 * self.baseline:
                raise ValueError(f"fun returned NaN after {self.state.steps} steps")
            step_size.observe(loss)
            yield monitor.judge(params, loss, steps, function.start, step_size)

    def _epoch(self, rates: Array) -> tuple[float, Array | None]:
        function, x, loss, recorded = self.function, self.x, 0.0, []
        for rows, rate in zip(function.batches(self.rng), rates, strict=True):
            value, gradient = self.known or function(x, *rows)
            if self.state.steps == 0:
                require_finite(value, gradient, "at x0")
                # A cost can be 0 by chance, so its slope counts too.
                self.first_value, self.baseline = value, abs(value) + _length(gradient)
            loss += value * (len(rows[0]) / function.n if rows else 1.0)
            if not math.isfinite(value):
                break
            self.last_value = value
            self.optimizer.step(x, gradient, self.state, float(rate))
            if self.record_steps:
                recorded.append(x.astype(np.float64))
        if not function.by_rows:
            loss = (answer := function(x))[0]
            self.known = loss, answer[1].copy()
        return loss, np.reshape(recorded, (-1, x.size)) if self.record_steps else None


def _length(vector: Array) -> float:
    vector = vector.astype(np.float64, copy=False)
    return math.sqrt(dot(vector, vector))
