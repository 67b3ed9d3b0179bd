"""The three textbook methods for a linear model."""

import math
from contextlib import closing

from gdfast._core import kernels
from gdfast._problem.transform import centred, uncentred
from gdfast._solvers.auto import AutoSolver
from gdfast._solvers.driver import Solver
from gdfast._solvers.sgd import minibatch as by_rows
from gdfast._solvers.sgd import scaling
from gdfast._solvers.sgd.full_batch import FullBatch
from gdfast._solvers.sgd.loop import ConvergenceCheck, Monitor
from gdfast._solvers.sgd.step_size import AutomaticStepSize, StepSize
from gdfast._solvers.sgd.tuning import Calibration
from gdfast._types import Array
from gdfast.optimizers import PLAIN


def solve(
    calibration: Calibration,
    init: Array | None,
    tol: float | None,
    max_epochs: int,
    record_steps: bool,
) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less the tuning's origin."""
    problem, sgd = calibration.problem, calibration.sgd
    state = _first_walker(calibration, init)
    state.recorded, start = [] if record_steps else None, state.current()
    step_size = StepSize(sgd.schedule) if sgd.schedule is not None else None
    step_size = step_size or AutomaticStepSize(
        calibration.automatic_rate(), max_epochs, calibration.steps_per_epoch
    )
    is_monotone = (
        calibration.steps_per_epoch == 1 and sgd.optimizer is PLAIN and problem.loss.is_smooth
    )
    monitor = Monitor(
        max_epochs,
        None if tol is None else _check(calibration, tol),
        calibration.safe_rate,
        is_monotone,
        problem.separation_level(),
    )
    if calibration.steps_per_epoch > 1:
        epochs = by_rows.epochs(calibration, state, step_size, monitor)
    elif step_size.automatic and is_monotone:
        epochs = FullBatch(calibration, state, monitor).barzilai_borwein(calibration.plain_rate)
    else:
        epochs = FullBatch(calibration, state, monitor).at_step_size(step_size)
    with closing(epochs):
        for params, loss, _, steps, _ in epochs:
            if not math.isfinite(loss):
                calibration.raw_problem.source.require_finite()
            yield monitor.judge(params, loss, steps, start, step_size)


def _first_walker(calibration: Calibration, init: Array | None) -> kernels.SGDState:
    problem, sgd = calibration.problem, calibration.sgd
    if init is not None:
        theta = centred(init, calibration.origin)
    else:
        theta = problem.constant_model() if sgd.schedule is None else problem.zeros()
    frame = calibration.scaling if sgd.scale else scaling.unscaled(problem.d, problem.fit_intercept)
    state = scaling.new_state(theta, frame, sgd.optimizer, problem)
    state.zero_fixed_coefficients()
    if sgd.average:
        state.restart_average()
    return state


def _check(calibration: Calibration, tol: float) -> ConvergenceCheck:
    def probe(theta: Array) -> Solver:
        init = uncentred(theta, calibration.origin)
        return AutoSolver(calibration.raw_problem).solve(init, max(tol / 10, 1e-15))

    return ConvergenceCheck(probe, tol, calibration.floor())
