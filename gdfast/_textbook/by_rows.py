"""Epochs of many steps, each on one row or a mini-batch."""

from collections.abc import Callable, Iterable
from functools import partial
from threading import Event

import numpy as np

from gdfast._cost import Cost
from gdfast._data.block import LossCode
from gdfast._data.sources import Stretch
from gdfast._run import Epoch, Solver
from gdfast._textbook.pace import Guard, Pace
from gdfast._textbook.rates import Damping
from gdfast._textbook.supervisor import Supervisor
from gdfast._textbook.tuning import Tuning
from gdfast._textbook.walker import Walker
from gdfast._types import Array

WORK_PER_CALL = 2**26  # in entries: tens of milliseconds, so that Ctrl-C is heard
MOST_ROWS_PER_CALL = 2**16
ENTRIES_WORTH_A_THREAD = 2**20
RECENCY = 6  # epoch e counts about as e^(RECENCY - 1) in the automatic average


def rows_per_call(walker: Walker, row_length: float, sparse: bool, batch_size: int) -> int:
    k, size = len(walker.weights), walker.weights.size
    row = k * (row_length * (8 if sparse else 2) + 64)
    if not (sparse and walker.can_skip_zeros()):
        row += size * (12 if len(walker.moments) else 2) / batch_size
    # A call converts every parameter, which must stay a small part of its work.
    rows = max(min(WORK_PER_CALL / row, MOST_ROWS_PER_CALL), 64 * size / row)
    return max(int(rows) // batch_size, 1) * batch_size


def walk_epoch(
    walker: Walker,
    stretches: Iterable[Stretch],
    code: LossCode,
    batch_size: int,
    weight_scale: float,
    pace: Pace,
    damping: Callable[[Stretch], Stretch] | None,
) -> Array | None:
    """Returns the parameters after each step, if the walker records them."""
    recorded = []
    walker.forget_threshold()
    for stretch in stretches:
        rates = pace.rates(walker.steps, -(-stretch.size // batch_size))
        if pace.automatic and (short := stretch.size % batch_size):
            rates = rates.copy()  # a short batch is noisier, and its rows would count for more
            rates[-1] *= short / batch_size
        stretch = stretch if damping is None else damping(stretch)
        recorded.append(walker.walk(stretch, code, batch_size, rates, weight_scale))
    return np.concatenate(recorded) if walker.records else None  # type: ignore[arg-type]


def damped(damping: Damping, pace: Pace, reach: float, stretch: Stretch) -> Stretch:
    """`reach` is the full rate as one row of weight 1 feels it."""
    return stretch._replace(block=damping.applied(stretch.block, pace.factor * reach))


class _Meter:
    """Measures costs; for a large run on a spare core, while the next epoch goes on."""

    def __init__(self, cost: Cost, lags: bool) -> None:
        from concurrent.futures import ThreadPoolExecutor  # a fifth of gdfast's import time

        self.cost, self.stop = cost, Event()
        self.pool = ThreadPoolExecutor(1) if lags and cost.source.threads > 1 else None

    def start(self, theta: Array, is_last: bool = False) -> Callable[[], float]:
        if self.pool is None or is_last:
            return partial(self.cost.value, theta)
        return self.pool.submit(self.cost.value, theta, None, self.stop.is_set).result

    def close(self) -> None:
        self.stop.set()
        if self.pool is not None:
            self.pool.shutdown(cancel_futures=True)


def epochs(tuning: Tuning, walker: Walker, pace: Pace, supervisor: Supervisor) -> Solver:
    cost, plan, source, batch_size = tuning.cost, tuning.plan, tuning.cost.source, tuning.batch_size
    weight_scale, damping = source.n / source.targets.weight, None
    if pace.automatic:
        reach = tuning.plain_rate * weight_scale / batch_size
        damping = partial(damped, tuning.damping(), pace, reach)
    # An average would blur the zeros of L1.
    averages_recent = plan.average is None and pace.automatic and not cost.l1
    size = rows_per_call(walker, source.stored / source.n, source.sparse, batch_size)
    # By size alone, so that the thread count changes nothing.
    lags = source.stored > ENTRIES_WORTH_A_THREAD and source.concurrent and pace.plateau is None
    meter, theta, guard = _Meter(cost, lags), walker.current(), None
    try:
        start, measure_start, waiting = theta, meter.start(theta), []
        for number in range(supervisor.max_epochs):
            pace.begin(number)
            if averages_recent:
                walker.restart_average()
            stretches = source.stretches(batch_size, size, plan.rng)
            steps = walk_epoch(
                walker, stretches, cost.code, batch_size, weight_scale, pace, damping
            )
            share = RECENCY / (number + RECENCY) if averages_recent else 1.0
            theta = walker.reported() if share == 1 else theta + share * (walker.reported() - theta)
            is_last = number + 1 == supervisor.max_epochs
            waiting.append((theta, steps, meter.start(theta, is_last)))
            if guard is None:
                supervisor.baseline = tuning.baseline(start, first := measure_start())
                guard = Guard(pace, start, first, supervisor.baseline)
            while len(waiting) > (lags and not is_last):
                params, steps, measure = waiting.pop(0)
                if guard.intervenes(params, loss := measure()):
                    params, loss = guard.params, guard.loss
                    walker.start_over(theta := params)
                pace.observe(loss)
                yield Epoch(params, loss, steps=steps)
    finally:
        meter.close()
