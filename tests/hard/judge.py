"""Whether a result keeps the promise of `converged` and `tol`."""

import math
import signal
import time
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import gdfast
from hard import seeds
from hard.basis import EPSILON, Basis
from hard.costs import Formula, PlainModel
from hard.oracles import cached_oracle

LANDED = "landed"
FALSE = "false"
NOT_LANDED = "not landed"
CRASH = "crash"

LENIENCY = 1.5  # times tol


def perfect_share(tol):
    """Nothing is within a share of 0, so a perfect fit may keep this share of an ordinary cost."""
    return max(tol**2, 100 * EPSILON)


@dataclass
class Assessment:
    excess: float  # the result's cost less the oracle's
    scale: float  # what tol is a share of
    allowed: float
    has_no_minimum: bool = False
    misfit: float = 0.0  # the distance between the fitted values, over the most that tol allows

    @property
    def fault(self):
        """Why the result may not be called converged, if so."""
        if self.has_no_minimum:
            return "there is no minimum"
        if not self.excess <= self.allowed:
            return "cost"
        return "" if self.misfit <= 1 else "fitted values"


@dataclass
class Outcome:
    seed: int
    description: str
    must_land: bool
    verdict: str = CRASH
    detail: str = ""
    stop_reason: str = "-"
    n_epochs: int = 0
    relative_excess: float = math.nan
    is_oracle_weak: bool = False
    fit_seconds: float = 0.0
    judge_seconds: float = 0.0

    def __str__(self):
        verdict = f"{self.verdict} ({self.detail})" if self.detail else self.verdict
        return (
            f"{self.seed} {verdict}: {self.description} | {self.stop_reason}, "
            f"{self.n_epochs} epochs, excess {self.relative_excess:.2g}, {self.fit_seconds:.2f} s"
        )


class OutOfTime(BaseException):
    """Like Ctrl-C, it must pass any handler of errors."""


@contextmanager
def time_limit(seconds):
    """By a signal, since a callback would wait for the end of an epoch."""
    if not (seconds and hasattr(signal, "setitimer")):
        yield
        return

    def interrupt(*_):
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def judge(problem, cache=None, limit=None):
    """A fit that takes more than `limit` seconds has not landed."""
    outcome = Outcome(problem.seed, problem.description, problem.must_land)
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(), time_limit(limit):
            warnings.simplefilter("ignore", gdfast.ConvergenceWarning)
            warnings.filterwarnings("error", category=RuntimeWarning, module="gdfast")
            result = problem.run()
    except OutOfTime:
        outcome.verdict = NOT_LANDED
        outcome.detail = "out of time"
        return outcome
    except Exception as error:
        outcome.detail = f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"
        return outcome
    finally:
        outcome.fit_seconds = time.perf_counter() - start

    outcome.stop_reason = result.stop_reason
    outcome.n_epochs = result.n_epochs
    outcome.verdict = NOT_LANDED
    # A textbook method that ran out of epochs claims nothing, so it needs no oracle.
    if problem.must_land or result.stop_reason != "max_epochs":
        found = assess(problem, result, cache)
        outcome.verdict = verdict(result, found)
        outcome.detail = found.fault if outcome.verdict == FALSE else ""
        outcome.relative_excess = found.excess / max(found.scale, 1e-300)
        outcome.is_oracle_weak = found.excess < -found.allowed and not found.has_no_minimum
    outcome.judge_seconds = time.perf_counter() - start - outcome.fit_seconds
    return outcome


def judge_seed(seed, cache, limit):
    try:
        return judge(seeds.problem(seed), cache, limit)
    except Exception as error:
        error.add_note(f"while making or judging seed {seed}")
        raise


def verdict(result, found):
    if result.converged:
        return FALSE if found.fault else LANDED
    return LANDED if result.stop_reason == "no_minimum" and found.has_no_minimum else NOT_LANDED


def assess(problem, result, cache=None):
    with np.errstate(all="ignore"):
        if isinstance(problem, Formula):
            return _assess_formula(problem, result.x)
        if isinstance(problem, PlainModel):
            return _assess_model(problem.model, result.x[:-1], result.x[-1], None, cache)
        return _assess_model(problem, result.coef, result.intercept, result, cache)


def _assess_formula(problem, x):
    def height(u):
        return float(problem.function(u)[0])

    excess = height((x.astype(np.longdouble) - problem.best) / problem.units)
    nearly_perfect = height(np.full(len(x), perfect_share(problem.tol) ** 0.5))
    scale = abs(problem.offset) or nearly_perfect / problem.tol
    rounding = height(4 * EPSILON * abs(problem.best) / problem.units)
    return Assessment(excess, scale, LENIENCY * problem.tol * scale + rounding)


def _assess_model(problem, coef, intercept, result, cache):
    basis = Basis(problem)
    best = cached_oracle(problem, basis, cache)
    point = basis.point(coef, intercept)
    excess = basis.excess(point, best)
    scale = basis.scale(best)
    constant_scale = basis.scale(basis.constant_point())
    if scale < 1e-12 * constant_scale and not (problem.l1 or problem.l2):
        scale = max(scale, perfect_share(problem.tol) * constant_scale / problem.tol)
    allowed = LENIENCY * problem.tol * scale + basis.rounding(best)
    found = Assessment(excess, scale, allowed)
    found.has_no_minimum = basis.proves_no_minimum(best) or basis.proves_no_minimum(point)
    if result is not None and basis.loss.distance and not found.fault:
        found.misfit = _misfit(basis, best, result, found)
    return found


def _misfit(basis, best, result, found):
    """Compares gdfast's own predictions with the oracle's, on the ordinary rows."""
    loss = basis.loss
    rows = np.flatnonzero(basis.is_ordinary)
    if not len(rows):
        return 0.0
    z = basis.scores(best)[rows].astype(float)
    means = loss.mean(z)
    distance = basis.shares[rows] @ loss.distance(loss.predicted(result, basis.X[rows]), means)
    # Each is no further from the minimiser than its own excess cost. If the result's is allowed,
    # the oracle's is at most that less their difference. The distance is a square, hence the 3s.
    bound = 3 * found.allowed + 3 * (found.allowed - found.excess)
    errors = 4 * (basis.score_errors(best)[rows] + EPSILON) * (-1) ** np.arange(z.shape[1])
    bound += 3 * basis.shares[rows] @ loss.distance(loss.mean(z + errors), means)
    return float(distance / bound) if distance else 0.0
