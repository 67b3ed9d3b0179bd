"""Picks the solver for a linear model."""

from typing import Any, NamedTuple

from gdfast._problem.problem import Problem
from gdfast._solvers import auto
from gdfast._solvers.convergence import DEFAULT_TOL, Convergence, tolerance
from gdfast._solvers.driver import without_stopping
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.sgd import linear
from gdfast._solvers.sgd.calibration import Calibration
from gdfast._solvers.sgd.settings import NOISY_TOL, SGDSettings
from gdfast._solvers.trace import Solver
from gdfast._types import Array


class Selection(NamedTuple):
    epochs: Solver
    origin: Array | None  # their parameters are for rows less this
    steps_per_epoch: int = 1


def select(
    problem: Problem,
    init: Array | None,
    sgd: SGDSettings | None,
    *,
    tol: Any,
    max_epochs: int,
    record_steps: bool,
) -> Selection:
    if sgd is None:
        newton = NewtonSolver(problem)
        tol = tolerance(tol, auto.default_tol(newton))
        epochs = auto.solve(newton, init, Convergence(tol or 0.0))
        return Selection(without_stopping(epochs) if tol is None else epochs, newton.data.origin)
    calibration = Calibration(problem, sgd)
    is_noisy = sgd.batch_size is not None or not problem.loss.is_smooth
    tol = tolerance(tol, NOISY_TOL if is_noisy else DEFAULT_TOL)
    epochs = linear.solve(calibration, init, tol, max_epochs, record_steps)
    return Selection(epochs, calibration.origin, calibration.steps_per_epoch)
