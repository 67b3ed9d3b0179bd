"""Judges the epochs of a textbook run: converged, diverged, or why neither."""

import math
from collections.abc import Callable

from gdfast._solvers.driver import CONVERGED, SEPARABLE, Epoch, Solver, Verdict
from gdfast._solvers.sgd.step_size import Pace
from gdfast._types import Array

BLOWN_UP = 1e6  # times the cost at the start: beyond recovery
FAR_WORSE = 100.0  # at the end of a noisy run
MOST_PROBE_PASSES = 2000
ROUNDING = 2e-15  # of a cost, relative to it


def has_diverged(loss: float, baseline: float, is_last: bool, is_monotone: bool) -> bool:
    """`is_monotone`: at any stable rate, every step would lower the cost."""
    limit = BLOWN_UP if not is_last else 2.0 if is_monotone else FAR_WORSE
    return not loss <= limit * baseline + 1e-300


def divergence(loss: float, epoch: int, rate: float, safe_rate: float) -> Verdict:
    safe_rate = float(f"{min(safe_rate, rate / 2 or safe_rate):.2g}")
    return Verdict(
        "diverged",
        f"the cost blew up to {loss:.3g} by epoch {epoch}: the learning rate {rate:.3g} is too "
        f"large for this data. Use {safe_rate:g} or less",
        safe_rate,
    )


class Referee:
    """Confirms a small change in cost, by following the preconditioned gradient from there.

    A tiny rate or a narrow valley also gives small changes. The probe stops as soon as it finds
    a cost low enough to show that, and goes on only when the run catches up.
    """

    def __init__(self, start_probe: Callable[[Array], Solver], tol: float, floor: float) -> None:
        self.start_probe, self.tol, self.floor = start_probe, tol, floor
        self.probe: Solver | None = None
        self.lowest, self.passes = math.inf, 0
        self.verdict: Verdict | None = None
        self.true_cost: Callable[[Array], float] | None = None  # where losses are estimates

    def confirms(self, params: Array, loss: float) -> bool:
        loss = loss if self.true_cost is None else self.true_cost(params)
        self.probe = self.probe or self.start_probe(params)
        # The rest of the tolerance is left for the probe's own.
        allowed = max(0.9 * self.tol / (1 + self.tol), ROUNDING) * abs(loss) + self.floor
        while loss - self.lowest <= allowed:
            if self.verdict is not None or self.passes >= MOST_PROBE_PASSES:
                return self.verdict is CONVERGED
            epoch = next(self.probe)
            self.lowest, self.verdict, self.passes = epoch.loss, epoch.verdict, self.passes + 1
        return False


class Supervisor:
    def __init__(
        self,
        max_epochs: int,
        referee: Referee | None,
        safe_rate: Callable[[], float],
        is_monotone: bool,
        separation_level: float = -math.inf,
    ) -> None:
        self.max_epochs, self.referee, self.safe_rate = max_epochs, referee, safe_rate
        self.is_monotone, self.separation_level = is_monotone, separation_level
        self.baseline = math.inf  # the size of the cost before any descent
        self.losses: list[float] = []

    def judge(
        self, params: Array, loss: float, steps: Array | None, start: Array, pace: Pace
    ) -> Epoch:
        self.losses.append(loss)
        return Epoch(params, loss, self._verdict(params, loss, pace), steps, start)

    def _verdict(self, params: Array, loss: float, pace: Pace) -> Verdict | None:
        count, referee = len(self.losses), self.referee
        is_last = count >= self.max_epochs
        rising = count < 2 or loss > self.losses[-2]
        if has_diverged(loss, self.baseline, is_last, self.is_monotone and rising):
            return divergence(loss, count, pace.last_rate, self.safe_rate())
        if referee is None:
            return None
        if loss < self.separation_level:
            return SEPARABLE
        change = abs(loss - self.losses[-2]) if count > 1 else math.inf
        is_flat = change <= max(referee.tol, ROUNDING / 8) * abs(loss) + referee.floor
        if (is_flat or is_last) and referee.confirms(params, loss):
            return CONVERGED
        return self._diagnosis(pace, referee) if is_last else None

    def _diagnosis(self, pace: Pace, referee: Referee) -> Verdict:
        if referee.verdict is not None and referee.verdict is not CONVERGED:
            return referee.verdict
        recent = self.losses[-8:]
        advice = 'the cost was still falling. Raise max_epochs, or use method="auto"'
        if pace.automatic:
            return Verdict("max_epochs", advice)
        if pace.last_rate < 0.01 * (safe := self.safe_rate()):
            advice = (
                f"the learning rate {pace.last_rate:.3g} is too small to reach the minimum. Raise "
                f'it towards {safe:.2g}, or use learning_rate="auto"'
            )
        elif recent != sorted(recent, reverse=True):
            advice = (
                f"the learning rate {pace.last_rate:.3g} is too large for the cost to settle. "
                'Lower it, let it decay, or use learning_rate="auto"'
            )
        return Verdict("max_epochs", advice)
