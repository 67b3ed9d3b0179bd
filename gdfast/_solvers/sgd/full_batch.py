"""Epochs of one step, along the gradient over all the rows."""

from gdfast._core import kernels
from gdfast._solvers.driver import Epoch, Solver
from gdfast._solvers.sgd.loop import Monitor
from gdfast._solvers.sgd.step_size import Rollback, StepSize
from gdfast._solvers.sgd.tuning import Calibration
from gdfast._types import Array


class FullBatch:
    def __init__(self, calibration: Calibration, state: kernels.SGDState, monitor: Monitor) -> None:
        self.problem, self.state = calibration.problem, state
        # The walker adds the penalties' gradients itself.
        self.unpenalised = self.problem.unpenalised()
        self.theta, self.loss, self.gradient = self._measure()
        monitor.baseline = self.baseline = calibration.baseline(self.theta, self.loss)

    def _measure(self) -> tuple[Array, float, Array]:
        loss, gradient = self.unpenalised.value_and_gradient(theta := self.state.current())
        return theta, loss + self.problem.penalty.value(theta), gradient

    def _epoch(self, theta: Array, loss: float) -> Epoch:
        if not self.state.is_averaging:
            return Epoch(theta, loss, steps=theta[None])
        return Epoch(
            average := self.state.reported(), self.problem.value(average), steps=theta[None]
        )

    def at_step_size(self, step_size: StepSize) -> Solver:
        state, gradient = self.state, self.gradient
        rollback = Rollback(step_size, self.theta, self.loss, self.baseline)
        while True:
            step_size.begin(state.steps)
            state.reset_threshold()
            state.step_along(gradient, float(step_size.rates(state.steps, 1)[0]))
            state.add_to_average()
            theta, loss, gradient = self._measure()
            if rollback.intervenes(theta, loss):
                state.restart(rollback.params)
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
            state.reset_threshold()
            state.step_along(gradient, rate)
            new_theta, new_loss, new_gradient = self._measure()
            if new_loss <= loss:
                rate = (
                    min(state.secant_rate(theta, new_theta, gradient, new_gradient), 1e4 * rate)
                    or 2 * rate
                )
                theta, loss, gradient = new_theta, new_loss, new_gradient
            else:
                state.move_to(theta)
                rate /= 4
            rate = min(max(rate, 1e-30 * first_rate), 1e30 * first_rate)
            state.add_to_average()
            yield self._epoch(theta, loss)
