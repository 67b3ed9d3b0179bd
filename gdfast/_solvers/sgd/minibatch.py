"""Epochs of many steps, each on one row or a mini-batch."""

from collections.abc import Iterable

import numpy as np

from gdfast._core import kernels
from gdfast._data.blocks import RowLoss
from gdfast._data.sources.base import Batches
from gdfast._solvers.driver import Epoch, Solver
from gdfast._solvers.sgd.loop import Monitor
from gdfast._solvers.sgd.rates import Damping
from gdfast._solvers.sgd.step_size import Rollback, StepSize
from gdfast._solvers.sgd.tuning import Calibration
from gdfast._types import Array

WORK_PER_CALL = 2**26  # in entries: tens of milliseconds, so that Ctrl-C is heard
MOST_ROWS_PER_CALL = 2**16
RECENCY = 6  # epoch e counts about as e^(RECENCY - 1) in the automatic average


def rows_per_call(state: kernels.SGDState, row_length: float, sparse: bool, batch_size: int) -> int:
    k, size = state.moments.shape[1], state.moments.shape[1] * state.moments.shape[2]
    row = k * (row_length * (8 if sparse else 2) + 64)
    if not (sparse and state.can_skip_zeros()):
        row += size * (12 if len(state.moments) else 2) / batch_size
    # A call converts every parameter, which must stay a small part of its work.
    rows = max(min(WORK_PER_CALL / row, MOST_ROWS_PER_CALL), (256 if sparse else 64) * size / row)
    return max(int(rows) // batch_size, 1) * batch_size


def step_through(
    state: kernels.SGDState,
    epoch_parts: Iterable[Batches],
    code: RowLoss,
    batch_size: int,
    weight_scale: float,
    step_size: StepSize,
    damping: Damping | None,
    watched: Array | None = None,
) -> float:
    """Returns the summed loss at the `watched` parameters, measured beside the steps."""
    total = 0.0
    state.reset_threshold()
    for batches in epoch_parts:
        rates = step_size.rates(state.steps, -(-batches.size // batch_size))
        if step_size.automatic and (short := batches.size % batch_size):
            rates = rates.copy()  # a short batch is noisier, and its rows would count for more
            rates[-1] *= short / batch_size
        damped = None if damping is None else damping.applied(batches.block, step_size.factor)
        block, order, start, size = batches
        request = None
        if watched is not None:
            request = kernels.LossRequest(
                block.rows, watched, start=start, stop=start + size, threads=block.threads
            )
        total += kernels.take_steps(
            state,
            (damped or block).rows,
            code.kernel(),
            rates,
            batch_size=batch_size,
            order=order,
            start=start if order is None else 0,
            weight_scale=weight_scale,
            request=request,
        )
    return total


def epochs(
    calibration: Calibration, state: kernels.SGDState, step_size: StepSize, monitor: Monitor
) -> Solver:
    """Each epoch is reported after the next, which measures its cost on the way."""
    problem, sgd, source, batch_size = (
        calibration.problem,
        calibration.sgd,
        calibration.problem.source,
        calibration.batch_size,
    )
    weight_scale = source.n / source.targets.weight
    damping = calibration.damping() if step_size.automatic else None
    # An average would blur the zeros of L1.
    averages_recent = sgd.average is None and step_size.automatic and not problem.penalty.l1
    size = rows_per_call(
        state, source.work.row_length - 1, source.work.storage.skips_zeros, batch_size
    )
    theta, steps = state.current(), None
    for number in range(monitor.max_epochs):
        # A plateau sets this epoch's rate by the last one's cost, and so cannot wait for it.
        loss = None if step_size.plateau is None else problem.value(theta)
        if loss is not None and number:
            step_size.observe(loss)
        step_size.begin(number)
        if averages_recent:
            state.restart_average()
        epoch_parts, watched = (
            source.epoch_parts(batch_size, size, sgd.rng),
            theta if loss is None else None,
        )
        total = step_through(
            state,
            epoch_parts,
            problem.row_loss,
            batch_size,
            weight_scale,
            step_size,
            damping,
            watched,
        )
        loss = problem.from_total(total, theta) if loss is None else loss
        if number == 0:
            monitor.baseline = calibration.baseline(theta, loss)
            rollback = Rollback(step_size, theta, loss, monitor.baseline)
        else:
            if rollback.intervenes(theta, loss):
                theta, loss = rollback.params, rollback.loss
                state.restart(theta)
            yield Epoch(theta, loss, steps=steps)
        share = RECENCY / (number + RECENCY) if averages_recent else 1.0
        theta = (
            state.reported() if share == 1 else kernels.interpolate(theta, state.reported(), share)
        )
        if state.recorded:
            steps, state.recorded = np.concatenate(state.recorded), []
    if rollback.intervenes(theta, loss := problem.value(theta)):
        theta, loss = rollback.params, rollback.loss
    yield Epoch(theta, loss, steps=steps)
