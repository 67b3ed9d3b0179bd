"""Epochs of one step, along the gradient over all the rows."""

import numpy as np

from gdfast._core import dot
from gdfast._solvers.driver import Epoch, Solver
from gdfast._solvers.sgd.loop import Supervisor
from gdfast._solvers.sgd.state import Walker
from gdfast._solvers.sgd.step_size import Guard, Pace
from gdfast._solvers.sgd.tuning import Tuning
from gdfast._types import Array


class FullBatch:
    def __init__(self, tuning: Tuning, walker: Walker, supervisor: Supervisor) -> None:
        self.cost, self.walker = tuning.cost, walker
        # The walker adds the penalties' gradients itself.
        self.unpenalised = self.cost.replace(ridge=np.zeros(self.cost.d), l1=0.0)
        self.theta, self.loss, self.gradient = self._measure()
        supervisor.baseline = self.baseline = tuning.baseline(self.theta, self.loss)

    def _measure(self) -> tuple[Array, float, Array]:
        loss, gradient = self.unpenalised.value_and_gradient(theta := self.walker.current())
        return theta, loss + self.cost.penalty(theta), gradient

    def _epoch(self, theta: Array, loss: float) -> Epoch:
        if self.walker.total is None:
            return Epoch(theta, loss, steps=theta[None])
        return Epoch(average := self.walker.reported(), self.cost.value(average), steps=theta[None])

    def at_pace(self, pace: Pace) -> Solver:
        walker, gradient = self.walker, self.gradient
        guard = Guard(pace, self.theta, self.loss, self.baseline)
        while True:
            pace.begin(walker.steps)
            walker.forget_threshold()
            walker.step_along(gradient, float(pace.rates(walker.steps, 1)[0]))
            theta, loss, gradient = self._measure()
            if guard.intervenes(theta, loss):
                walker.start_over(guard.params)
                theta, loss, gradient = self._measure()
            pace.observe(loss)
            yield self._epoch(theta, loss)

    def by_secants(self, first_rate: float) -> Solver:
        """Each rate is one over the curvature along the last step (Barzilai and Borwein).

        A step that would raise the cost is not taken, so its epoch stands still.
        """
        walker, rate = self.walker, first_rate
        theta, loss, gradient = self.theta, self.loss, self.gradient
        while True:
            total, walker.total = walker.total, None
            walker.forget_threshold()
            walker.step_along(gradient.copy(), rate)
            new_theta, new_loss, new_gradient = self._measure()
            if new_loss <= loss:
                step, change = new_theta - theta, new_gradient - gradient
                change[:, :-1] += self.cost.l2 * step[:, :-1]
                along = dot(step, change)
                if walker.centre is not None:
                    change -= walker.centre * change[:, -1:]
                across = dot(change, walker.metric * change)
                rate = min(along / across, 1e4 * rate) if along > 0 and across > 0 else 2 * rate
                theta, loss, gradient = new_theta, new_loss, new_gradient
            else:
                walker.go_to(theta)
                rate /= 4
            rate = min(max(rate, 1e-30 * first_rate), 1e30 * first_rate)
            walker.total = None if total is None else total + walker.weights
            yield self._epoch(theta, loss)
