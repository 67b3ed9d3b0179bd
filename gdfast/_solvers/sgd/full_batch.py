"""Epochs of one step, along the gradient over all the rows."""

import numpy as np

from gdfast._core import dot
from gdfast._solvers.driver import Epoch, Solver
from gdfast._solvers.sgd.loop import Monitor
from gdfast._solvers.sgd.state import SGDState
from gdfast._solvers.sgd.step_size import Rollback, StepSize
from gdfast._solvers.sgd.tuning import Calibration
from gdfast._types import Array


class FullBatch:
    def __init__(self, calibration: Calibration, state: SGDState, monitor: Monitor) -> None:
        self.problem, self.state = calibration.problem, state
        # The walker adds the penalties' gradients itself.
        self.unpenalised = self.problem.replace(ridge=np.zeros(self.problem.d), l1=0.0)
        self.theta, self.loss, self.gradient = self._measure()
        monitor.baseline = self.baseline = calibration.baseline(self.theta, self.loss)

    def _measure(self) -> tuple[Array, float, Array]:
        loss, gradient = self.unpenalised.value_and_gradient(theta := self.state.current())
        return theta, loss + self.problem.penalty(theta), gradient

    def _epoch(self, theta: Array, loss: float) -> Epoch:
        if self.state.total is None:
            return Epoch(theta, loss, steps=theta[None])
        return Epoch(
            average := self.state.reported(), self.problem.value(average), steps=theta[None]
        )

    def at_step_size(self, step_size: StepSize) -> Solver:
        state, gradient = self.state, self.gradient
        rollback = Rollback(step_size, self.theta, self.loss, self.baseline)
        while True:
            step_size.begin(state.steps)
            state.forget_threshold()
            state.step_along(gradient, float(step_size.rates(state.steps, 1)[0]))
            theta, loss, gradient = self._measure()
            if rollback.intervenes(theta, loss):
                state.start_over(rollback.params)
                theta, loss, gradient = self._measure()
            step_size.observe(loss)
            yield self._epoch(theta, loss)

    def barzilai_borwein(self, first_rate: float) -> Solver:
        """Each rate is one over the curvature along the last step (Barzilai and Borwein).

        A step that would raise the cost is not taken, so its epoch stands still.
        """
        state, rate = self.state, first_rate
        theta, loss, gradient = self.theta, self.loss, self.gradient
        while True:
            total, state.total = state.total, None
            state.forget_threshold()
            state.step_along(gradient.copy(), rate)
            new_theta, new_loss, new_gradient = self._measure()
            if new_loss <= loss:
                step, change = new_theta - theta, new_gradient - gradient
                change[:, :-1] += self.problem.l2 * step[:, :-1]
                along = dot(step, change)
                if state.centre is not None:
                    change -= state.centre * change[:, -1:]
                across = dot(change, state.metric * change)
                rate = min(along / across, 1e4 * rate) if along > 0 and across > 0 else 2 * rate
                theta, loss, gradient = new_theta, new_loss, new_gradient
            else:
                state.go_to(theta)
                rate /= 4
            rate = min(max(rate, 1e-30 * first_rate), 1e30 * first_rate)
            state.total = None if total is None else total + state.weights
            yield self._epoch(theta, loss)
