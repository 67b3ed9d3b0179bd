"""The parameters and all else that the step kernels carry from one call to the next."""

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks.base import Block, LossCode
from gdfast._data.sources.base import Batches
from gdfast._problem.problem import recentred
from gdfast._solvers.sgd.scaling import Scaling
from gdfast._types import Array
from gdfast.optimizers import Optimizer


class SGDState:
    """Its arrays are (k, d + 1), with the intercept that goes with centred rows."""

    def __init__(
        self, theta: Array, scaling: Scaling, optimizer: Optimizer, l2: float, l1: float
    ) -> None:
        self.scaling, self.rule, self.l2, self.l1 = scaling, optimizer.code(), l2, l1
        self.metric, self.penalised = np.empty(theta.shape), np.zeros(theta.shape)
        self.metric[:] = scaling.metric
        self.penalised[:, :-1] = scaling.metric[:-1]
        self.centre: Array | None = None
        if scaling.centre is not None:
            self.centre = np.zeros(theta.shape)
            self.centre[:, :-1] = scaling.centre
        self.moments = np.zeros((optimizer.n_moments, *theta.shape))
        self.total: Array | None = None
        self.steps = self.averaged_steps = 0
        self.records = False
        self.recorded: list[Array] = []
        self.go_to(theta)

    def go_to(self, theta: Array) -> None:
        self.weights = recentred(theta, self.scaling.centre).copy()
        self.forget_threshold()

    def start_over(self, theta: Array) -> None:
        self.go_to(theta)
        self.moments[:] = 0
        if self.total is not None:
            self.restart_average()

    def forget_threshold(self) -> None:
        """Left to grow, the L1 threshold would hold a coefficient at zero for too long."""
        if self.l1:
            self.position, self.threshold = self.weights.copy(), np.zeros(self.weights.shape)

    def restart_average(self) -> None:
        self.total, self.averaged_steps = np.zeros(self.weights.shape), 0

    def uncentred(self, weights: Array) -> Array:
        centre = self.scaling.centre
        return weights.copy() if centre is None else recentred(weights, centre, -1.0)

    def current(self) -> Array:
        return self.uncentred(self.weights)

    def reported(self) -> Array:
        if self.total is None or not self.averaged_steps:
            return self.current()
        return self.uncentred(self.total / self.averaged_steps)

    def step_along(self, gradient: Array, rate: float) -> None:
        """`gradient` is that of the mean loss, for uncentred rows. It is overwritten."""
        if self.centre is not None:
            gradient -= self.centre * gradient[:, -1:]
        kernels.step_along(self, gradient, rate)
        self._count(1)

    def can_skip_zeros(self) -> bool:
        """Steps on sparse rows can be lazy. The sum of shrunken weights has no lazy form."""
        return not (len(self.moments) or self.records or (self.l1 and self.total is not None))

    def walk(
        self,
        batches: Batches,
        code: LossCode,
        batch_size: int,
        rates: Array,
        weight_scale: float,
        damped: Block | None = None,
        watched: Array | None = None,
    ) -> float:
        """Steps with the weights of `damped`, if given.

        Returns the loss at `watched`, summed over as many rows, as they are stored.
        """
        block, order, start, size = batches
        # A lazy step costs several times more for each entry than a plain one for each column.
        is_thin = block.sparse and 4 * batch_size * block.stored < block.n * max(block.d, 64)
        lazily = is_thin and self.can_skip_zeros()
        record = np.empty((len(rates), *self.weights.shape)) if self.records else None
        rows, first = (damped or block).rows, start if order is None else 0
        watch = (
            None if watched is None else (block.rows, watched, start, start + size, block.threads)
        )
        total = kernels.walk(
            rows, code, self, order, first, batch_size, rates, weight_scale, lazily, record, watch
        )
        self._count(len(rates))
        if record is not None:
            self.recorded.append(self.uncentred(record))
        return total

    def take_record(self) -> Array | None:
        """The parameters after each step since the last call, if it records them."""
        recorded, self.recorded = self.recorded, []
        return np.concatenate(recorded) if recorded else None

    def _count(self, steps: int) -> None:
        self.steps += steps
        self.averaged_steps += steps
