"""Epochs of many steps, each on one row or a mini-batch."""

from collections.abc import Iterable

from gdfast._data.blocks.base import LossCode
from gdfast._data.sources.base import Stretch
from gdfast._solvers.driver import Epoch, Solver
from gdfast._solvers.sgd.loop import Supervisor
from gdfast._solvers.sgd.rates import Damping
from gdfast._solvers.sgd.state import Walker
from gdfast._solvers.sgd.step_size import Guard, Pace
from gdfast._solvers.sgd.tuning import Tuning
from gdfast._types import Array

WORK_PER_CALL = 2**26  # in entries: tens of milliseconds, so that Ctrl-C is heard
MOST_ROWS_PER_CALL = 2**16
RECENCY = 6  # epoch e counts about as e^(RECENCY - 1) in the automatic average


def rows_per_call(walker: Walker, row_length: float, sparse: bool, batch_size: int) -> int:
    k, size = len(walker.weights), walker.weights.size
    row = k * (row_length * (8 if sparse else 2) + 64)
    if not (sparse and walker.can_skip_zeros()):
        row += size * (12 if len(walker.moments) else 2) / batch_size
    # A call converts every parameter, which must stay a small part of its work.
    rows = max(min(WORK_PER_CALL / row, MOST_ROWS_PER_CALL), (256 if sparse else 64) * size / row)
    return max(int(rows) // batch_size, 1) * batch_size


def walk_epoch(
    walker: Walker,
    stretches: Iterable[Stretch],
    code: LossCode,
    batch_size: int,
    weight_scale: float,
    pace: Pace,
    damping: Damping | None,
    watched: Array | None = None,
) -> float:
    """Returns the summed loss at the `watched` parameters, measured beside the steps."""
    total = 0.0
    walker.forget_threshold()
    for stretch in stretches:
        rates = pace.rates(walker.steps, -(-stretch.size // batch_size))
        if pace.automatic and (short := stretch.size % batch_size):
            rates = rates.copy()  # a short batch is noisier, and its rows would count for more
            rates[-1] *= short / batch_size
        damped = None if damping is None else damping.applied(stretch.block, pace.factor)
        total += walker.walk(stretch, code, batch_size, rates, weight_scale, damped, watched)
    return total


def epochs(tuning: Tuning, walker: Walker, pace: Pace, supervisor: Supervisor) -> Solver:
    """Each epoch is reported after the next, which measures its cost on the way."""
    cost, plan, source, batch_size = tuning.cost, tuning.plan, tuning.cost.source, tuning.batch_size
    weight_scale = source.n / source.targets.weight
    damping = tuning.damping() if pace.automatic else None
    # An average would blur the zeros of L1.
    averages_recent = plan.average is None and pace.automatic and not cost.l1
    size = rows_per_call(walker, source.stored / source.n, source.sparse, batch_size)
    theta, steps = walker.current(), None
    for number in range(supervisor.max_epochs):
        # A plateau sets this epoch's rate by the last one's cost, and so cannot wait for it.
        loss = None if pace.plateau is None else cost.value(theta)
        if loss is not None and number:
            pace.observe(loss)
        pace.begin(number)
        if averages_recent:
            walker.restart_average()
        stretches, watched = (
            source.stretches(batch_size, size, plan.rng),
            theta if loss is None else None,
        )
        total = walk_epoch(
            walker, stretches, cost.code, batch_size, weight_scale, pace, damping, watched
        )
        loss = cost.from_total(total, theta) if loss is None else loss
        if number == 0:
            supervisor.baseline = tuning.baseline(theta, loss)
            guard = Guard(pace, theta, loss, supervisor.baseline)
        else:
            if guard.intervenes(theta, loss):
                theta, loss = guard.params, guard.loss
                walker.start_over(theta)
            yield Epoch(theta, loss, steps=steps)
        share = RECENCY / (number + RECENCY) if averages_recent else 1.0
        theta = walker.reported() if share == 1 else theta + share * (walker.reported() - theta)
        steps = walker.take_record()
    if guard.intervenes(theta, loss := cost.value(theta)):
        theta, loss = guard.params, guard.loss
    yield Epoch(theta, loss, steps=steps)
