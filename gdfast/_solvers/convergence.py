"""How a run can end. Only `Convergence.judge` may say that it has converged."""

import math
from typing import Any, NamedTuple

from gdfast import _checks
from gdfast._problem.problem import Problem

DEFAULT_TOL = 1e-8  # half of float64's digits


class Termination(NamedTuple):
    reason: str
    advice: str = ""  # the cause and the fix, where the caller should hear of them
    safe_rate: float | None = None
    gap: float = math.inf  # the bound on the excess cost, where one is known

    @property
    def converged(self) -> bool:
        return self.reason == "converged"


SEPARABLE = Termination(
    "no_minimum",
    "the cost has no finite minimum: the classes are separable, so the coefficients would grow "
    "for ever. Set l2 above 0",
)


def no_minimum(problem: Problem) -> Termination:
    """For a cost below `problem.separation_level()`."""
    if not problem.loss.lacks_minimum(problem.source.targets):
        return SEPARABLE
    fault = "one class" if problem.loss.classifies else "only zeros"
    wanted = "of another class" if problem.loss.classifies else "with a count above 0"
    return Termination(
        "no_minimum",
        f"the cost has no finite minimum: y holds {fault} (in the rows with a weight above 0), so "
        f"the scores would grow for ever. Check y, and add rows {wanted}",
    )


class Convergence(NamedTuple):
    """The test of a gap, which is a solver's bound on the cost's excess over its minimum."""

    tol: float

    def allowed(self, scale: float, floor: float) -> float:
        """`scale` is the size of the cost, and `floor` the excess that rounding leaves."""
        return self.tol * scale + floor

    def judge(self, gap: float, scale: float, floor: float) -> Termination | None:
        if gap <= self.allowed(scale, floor):
            return Termination("converged", gap=max(gap, 0.0))
        return None

    def relaxed(self, least_tol: float = DEFAULT_TOL) -> "Convergence":
        """The test that will do where rounding puts this one out of reach."""
        return self if self.tol >= least_tol else Convergence(least_tol)


def tolerance(tol: Any, default: float) -> float | None:
    """The caller's `tol`, checked. None turns the tests off."""
    if isinstance(tol, str) and tol == "auto":
        return default
    return None if tol is None else _checks.real("tol", tol)
