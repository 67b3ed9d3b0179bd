"""Judges the epochs of a textbook run: converged, diverged, or why neither."""

import math
from collections.abc import Callable

from gdfast._solvers.driver import CONVERGED, SEPARABLE, Epoch, Solver, Termination
from gdfast._solvers.sgd.step_size import StepSize
from gdfast._types import Array

BLOWN_UP = 1e6  # times the cost at the start: beyond recovery
FAR_WORSE = 100.0  # at the end of a noisy run
MOST_PROBE_PASSES = 2000
ROUNDING = 2e-15  # of a cost, relative to it


def has_diverged(loss: float, baseline: float, is_last: bool, is_monotone: bool) -> bool:
    """`is_monotone`: at any stable rate, every step would lower the cost."""
    limit = BLOWN_UP if not is_last else 2.0 if is_monotone else FAR_WORSE
    return not loss <= limit * baseline + 1e-300


def divergence(loss: float, epoch: int, rate: float, safe_rate: float) -> Termination:
    safe_rate = float(f"{min(safe_rate, rate / 2 or safe_rate):.2g}")
    return Termination(
        "diverged",
        f"the cost blew up to {loss:.3g} by epoch {epoch}: the learning rate {rate:.3g} is too "
        f"large for this data. Use {safe_rate:g} or less",
        safe_rate,
    )


class ConvergenceCheck:
    """Confirms a small change in cost, by following the preconditioned gradient from there.

    A tiny rate or a narrow valley also gives small changes. The probe stops as soon as it finds
    a cost low enough to show that, and goes on only when the run catches up.
    """

    def __init__(self, start_probe: Callable[[Array], Solver], tol: float, floor: float) -> None:
        self.start_probe, self.tol, self.floor = start_probe, tol, floor
        self.probe: Solver | None = None
        self.lowest, self.passes = math.inf, 0
        self.termination: Termination | None = None
        self.true_cost: Callable[[Array], float] | None = None  # where losses are estimates

    def confirms(self, params: Array, loss: float) -> bool:
        loss = loss if self.true_cost is None else self.true_cost(params)
        self.probe = self.probe or self.start_probe(params)
        # The rest of the tolerance is left for the probe's own.
        allowed = max(0.9 * self.tol / (1 + self.tol), ROUNDING) * abs(loss) + self.floor
        while loss - self.lowest <= allowed:
            if self.termination is not None or self.passes >= MOST_PROBE_PASSES:
                return self.termination is CONVERGED
            epoch = next(self.probe)
            self.lowest, self.termination, self.passes = (
                epoch.loss,
                epoch.termination,
                self.passes + 1,
            )
        return False


class Monitor:
    def __init__(
        self,
        max_epochs: int,
        check: ConvergenceCheck | None,
        safe_rate: Callable[[], float],
        is_monotone: bool,
        separation_level: float = -math.inf,
    ) -> None:
        self.max_epochs, self.check, self.safe_rate = max_epochs, check, safe_rate
        self.is_monotone, self.separation_level = is_monotone, separation_level
        self.baseline = math.inf  # the size of the cost before any descent
        self.losses: list[float] = []

    def judge(
        self, params: Array, loss: float, steps: Array | None, start: Array, step_size: StepSize
    ) -> Epoch:
        self.losses.append(loss)
        return Epoch(params, loss, self._verdict(params, loss, step_size), steps, start)

    def _verdict(self, params: Array, loss: float, step_size: StepSize) -> Termination | None:
        count, check = len(self.losses), self.check
        is_last = count >= self.max_epochs
        rising = count < 2 or loss > self.losses[-2]
        if has_diverged(loss, self.baseline, is_last, self.is_monotone and rising):
            return divergence(loss, count, step_size.last_rate, self.safe_rate())
        if check is None:
            return None
        if loss < self.separation_level:
            return SEPARABLE
        change = abs(loss - self.losses[-2]) if count > 1 else math.inf
        is_flat = change <= max(check.tol, ROUNDING / 8) * abs(loss) + check.floor
        if (is_flat or is_last) and check.confirms(params, loss):
            return CONVERGED
        return self._diagnosis(step_size, check) if is_last else None

    def _diagnosis(self, step_size: StepSize, check: ConvergenceCheck) -> Termination:
        if check.termination is not None and check.termination is not CONVERGED:
            return check.termination
        recent = self.losses[-8:]
        advice = 'the cost was still falling. Raise max_epochs, or use method="auto"'
        if step_size.automatic:
            return Termination("max_epochs", advice)
        if step_size.last_rate < 0.01 * (safe := self.safe_rate()):
            advice = (
                f"the learning rate {step_size.last_rate:.3g} is too small to reach the minimum. Raise "
                f'it towards {safe:.2g}, or use learning_rate="auto"'
            )
        elif recent != sorted(recent, reverse=True):
            advice = (
                f"the learning rate {step_size.last_rate:.3g} is too large for the cost to settle. "
                'Lower it, let it decay, or use learning_rate="auto"'
            )
        return Termination("max_epochs", advice)
