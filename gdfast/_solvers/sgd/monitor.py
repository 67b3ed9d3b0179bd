"""Judges the epochs of a gradient method: converged, diverged, or why neither."""

import math
from collections.abc import Callable

from gdfast._solvers.convergence import Convergence, Termination
from gdfast._solvers.trace import Solver
from gdfast._types import Array

BLOWN_UP = 1e6  # times the cost at the start: beyond recovery
FAR_WORSE = 100.0  # at the end of a noisy run
WORSE = 2.0  # at the end of a run whose every stable step lowers the cost
PROBE_TOL = 0.1  # of the run's own
MOST_PROBE_PASSES = 2000  # a fifth of the default solver's own limit
ROUNDING = 2e-15  # of a cost, relative to it


def has_diverged(loss: float, baseline: float, is_last: bool, is_monotone: bool) -> bool:
    """`is_monotone`: at any stable rate, every step would lower the cost."""
    limit = BLOWN_UP if not is_last else WORSE if is_monotone else FAR_WORSE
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
    """Confirms a small change in cost, by running the default solver from there.

    A tiny rate or a narrow valley also gives small changes. The probe stops as soon as it finds
    a cost low enough to show that, and goes on only when the run catches up.
    """

    def __init__(self, start_probe: Callable[[Array, Convergence], Solver], tol: float) -> None:
        self.start_probe = start_probe
        # Relative to the run's cost, not to the minimum.
        self.convergence = Convergence(max(tol / (1 + tol), ROUNDING))
        self.probe: Solver | None = None
        self.passes = 0
        self.lowest = math.inf
        self.termination: Termination | None = None  # the probe's

    def confirm(self, params: Array, loss: float, floor: float) -> Termination | None:
        tol = self.convergence.tol
        self.probe = self.probe or self.start_probe(params, Convergence(PROBE_TOL * tol))
        allowed = self.convergence.allowed(abs(loss), floor)
        while self.termination is None and self.passes < MOST_PROBE_PASSES:
            if loss - self.lowest > allowed:
                return None
            epoch = next(self.probe)
            self.passes += 1
            self.lowest = epoch.loss
            self.termination = epoch.termination
        if self.termination is None or not self.termination.converged:
            return None
        probe_gap = min(self.termination.gap, PROBE_TOL * allowed)
        return self.convergence.judge(loss - self.lowest + probe_gap, abs(loss), floor)
