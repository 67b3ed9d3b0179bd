"""Batch, stochastic and mini-batch descent on a linear model."""

import numpy as np

from gdfast._core import kernels
from gdfast._problem.transform import centred, uncentred
from gdfast._solvers import auto
from gdfast._solvers.convergence import Convergence, Termination, no_minimum
from gdfast._solvers.newton import NewtonSolver
from gdfast._solvers.sgd.calibration import Calibration, unscaled
from gdfast._solvers.sgd.loop import ConvergenceCheck, GradientMethod, run_epochs
from gdfast._solvers.sgd.steps import AutomaticStepSize, RowSteps, StepSize
from gdfast._solvers.trace import Epoch, Solver
from gdfast._types import Array
from gdfast.optimizers import PLAIN

RECENCY = 6  # epoch e counts about as e^(RECENCY - 1) in the automatic average
# Rows at a kink take turns on either side of it, so their noise outlasts an epoch.
L1_MEMORY = 50  # epochs over which it may cancel before it moves a zero
MOST_GROWTH = 1e4  # of a secant rate in one step, since rounding can hide a step's curvature
RATE_RANGE = 1e30  # either way from the first, which keeps the steps finite


class _LinearMethod(GradientMethod):
    def __init__(self, calibration: Calibration, init: Array | None, max_epochs: int) -> None:
        self.calibration = calibration
        self.problem = problem = calibration.problem
        sgd = calibration.sgd
        if init is not None:
            theta = centred(init, calibration.origin)
        else:
            theta = problem.constant_model() if sgd.schedule is None else problem.zeros()
        frame = calibration.scaling if sgd.scale else unscaled(problem)
        self.state = frame.new_state(problem, theta, sgd.optimizer)
        self.state.zero_fixed_coefficients()
        if sgd.average:
            self.state.restart_average()
        self.start = self.state.current()
        self.floor = calibration.floor()
        self.separation_level = problem.separation_level()
        self.kept_threshold = 0.0
        if sgd.schedule is None:
            if not problem.loss.is_smooth:
                self.kept_threshold = 1 - 1 / L1_MEMORY
            rate = calibration.automatic_rate()
            self.step_size = AutomaticStepSize(rate, max_epochs, calibration.steps_per_epoch)
        else:
            self.step_size = StepSize(sgd.schedule)

    def note_start(self, loss: float) -> None:
        self.start_loss = loss
        self.baseline = self.calibration.baseline(self.start, loss)
        self.outlying_loss = max(loss - self.baseline, 0.0)

    def safe_rate(self) -> float:
        return self.calibration.safe_rate()

    def lacks_minimum(self, loss: float, is_last: bool) -> Termination | None:
        problem = self.problem
        is_sure = problem.fit_intercept and problem.loss.lacks_minimum(problem.source.targets)
        if loss < self.separation_level or (is_last and is_sure):
            return no_minimum(problem)
        return None

    def scale(self, epoch: Epoch) -> float:
        return self.problem.scale(epoch.params, epoch.loss)

    def explain_non_finite(self, loss: float) -> None:
        self.calibration.raw_problem.source.require_finite()


class _FullBatch(_LinearMethod):
    def __init__(self, calibration: Calibration, init: Array | None, max_epochs: int) -> None:
        super().__init__(calibration, init, max_epochs)
        self.is_monotone = _is_monotone(calibration)
        self.unpenalised = self.problem.unpenalised()  # the state applies the penalty itself
        self.theta, self.loss, self.gradient = self._measure()
        self.note_start(self.loss)

    def _measure(self) -> tuple[Array, float, Array]:
        theta = self.state.current()
        loss, gradient = self.unpenalised.value_and_gradient(theta)
        return theta, loss + self.problem.penalty.value(theta), gradient

    def _step(self) -> None:
        self.state.step_along(self.gradient, float(self.step_size.rates(self.state.steps, 1)[0]))
        self.theta, self.loss, self.gradient = self._measure()

    def run_epoch(self) -> Epoch:
        self.state.fade_threshold(self.kept_threshold)
        self._step()
        if not self.state.is_averaging:
            return Epoch(self.theta, self.loss, steps=self.theta[None])
        self.state.add_to_average()
        average = self.state.reported()
        return Epoch(average, self.problem.value(average), steps=self.theta[None])

    def restart(self, params: Array) -> None:
        self.state.restart(params)
        self.theta, self.loss, self.gradient = self._measure()


class _BarzilaiBorwein(_FullBatch):
    """Each rate is one over the curvature along the last step.

    A step that would raise the cost is not taken, so its epoch stands still.
    """

    def _step(self) -> None:
        first_rate = self.calibration.plain_rate
        rate = self.step_size.last_rate or first_rate
        self.state.step_along(self.gradient, rate)
        theta, loss, gradient = self._measure()
        if loss <= self.loss:
            secant_rate = self.state.secant_rate(self.theta, theta, self.gradient, gradient)
            rate = min(secant_rate, MOST_GROWTH * rate) or 2 * rate
            self.theta, self.loss, self.gradient = theta, loss, gradient
        else:
            self.state.move_to(self.theta)
            rate /= 4
        self.step_size.last_rate = min(max(rate, first_rate / RATE_RANGE), first_rate * RATE_RANGE)


class _MiniBatch(_LinearMethod):
    """Its steps run one epoch ahead, since they measure the last epoch's cost on the way."""

    def __init__(self, calibration: Calibration, init: Array | None, max_epochs: int) -> None:
        super().__init__(calibration, init, max_epochs)
        source = self.problem.source
        is_automatic = self.step_size.is_automatic
        self.steps = RowSteps(
            problem=self.problem,
            state=self.state,
            step_size=self.step_size,
            batch_size=calibration.batch_size,
            weight_scale=source.n / source.targets.weight,
            damping=calibration.damping() if is_automatic else None,
            rng=calibration.sgd.rng,
        )
        # An average would blur the zeros of L1.
        is_free = calibration.sgd.average is None and self.problem.penalty.is_smooth
        self.averages_recent = is_automatic and is_free
        self.max_epochs = max_epochs
        self.epochs_run = 0
        self.theta = self.start
        self.is_ahead = False

    def _advance(self, watched: Array | None) -> float:
        if self.averages_recent:
            self.state.restart_average()
        self.epochs_run += 1
        self.state.fade_threshold(self.kept_threshold)
        return self.steps.take(watched)

    def _advance_and_measure(self) -> float:
        """Run an epoch, and return the cost before it."""
        return self.problem.from_total(self._advance(self.theta), self.theta)

    def run_epoch(self) -> Epoch:
        state = self.state
        if self.epochs_run == 0:
            self.note_start(self._advance_and_measure())
        elif not self.is_ahead:
            self._advance(None)
        weight = RECENCY / (self.epochs_run - 1 + RECENCY) if self.averages_recent else 1.0
        reported = state.reported()
        self.theta = reported if weight == 1 else kernels.interpolate(self.theta, reported, weight)
        steps = None
        if state.recorded:
            steps = np.concatenate(state.recorded)
            state.recorded = []
        # A plateau sets the next epoch's rate by this one's cost, and so cannot wait for it.
        self.is_ahead = self.epochs_run < self.max_epochs and self.step_size.plateau is None
        loss = self._advance_and_measure() if self.is_ahead else self.problem.value(self.theta)
        return Epoch(self.theta, loss, steps=steps)

    def restart(self, params: Array) -> None:
        self.theta = params
        self.state.restart(params)


def _is_monotone(calibration: Calibration) -> bool:
    return calibration.sgd.optimizer is PLAIN and calibration.problem.loss.is_smooth


def solve(
    calibration: Calibration,
    init: Array | None,
    tol: float | None,
    max_epochs: int,
    record_steps: bool,
) -> Solver:
    """`init` is in the caller's units, and the epochs are for rows less `calibration.origin`."""
    make: type[_LinearMethod] = _FullBatch
    if calibration.steps_per_epoch > 1:
        make = _MiniBatch
    elif calibration.sgd.schedule is None and _is_monotone(calibration):
        make = _BarzilaiBorwein
    method = make(calibration, init, max_epochs)
    method.state.recorded = [] if record_steps else None

    def probe(theta: Array, convergence: Convergence) -> Solver:
        newton = NewtonSolver(calibration.raw_problem)
        return auto.solve(newton, uncentred(theta, calibration.origin), convergence)

    return run_epochs(method, max_epochs, None if tol is None else ConvergenceCheck(probe, tol))
