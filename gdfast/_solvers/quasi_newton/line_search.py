"""A line search for the Wolfe conditions. Usually one pass: the full step is tried first."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

from gdfast._core import dot, kernels
from gdfast._solvers.trace import Epoch
from gdfast._types import Array, Point

MOST_TRIALS = 60  # enough to cross every order of magnitude that a float has digits for
TRIALS_IN_NOISE = 3  # where the gain to be had is too small to see
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, and
FLAT_ENOUGH = 0.9  # the strong curvature condition, at the usual values for quasi-Newton methods
EXPANSION = 8  # of the step, until the minimum is bracketed
WIDE_BRACKET = 30  # past this ratio of steps, bisect their logarithms
STEEP_WALL = 1e-3  # past this ratio of slopes, a cubic would back away too slowly
SAFE_DIGITS = 1e-3  # an interpolation that cancels more than this is left undone


class SearchLine(NamedTuple):
    direction: Array
    slope: float  # of the cost at the start; below 0
    first_step: float = 1.0
    is_quadratic: bool = False
    # With L1 the cost has kinks, so only its value is used, and x is held within `orthant`.
    has_kinks: bool = False
    orthant: Array | None = None
    # A linear model does better to stop short, before the rows that bend.
    backs_off_by_cubic: bool = False


class Trial(NamedTuple):
    step: float
    value: float
    slope: float


def search(
    evaluate: Callable[[Array], Point], start: Point, line: SearchLine, noise: float, report: Epoch
) -> Generator[Epoch, None, tuple[Point, float] | None]:
    """Yields `report` before each pass. Returns a better point and its step, if it finds one.

    Values that differ by less than `noise` cannot be told apart; slopes decide between them.
    """
    low = Trial(0.0, start.value, line.slope)
    high = best = None
    step = line.first_step
    for attempt in range(MOST_TRIALS if -line.slope > noise else TRIALS_IN_NOISE):
        yield (
            report._replace(details=report.details._replace(events=("retry",)))
            if attempt
            else report
        )
        x = kernels.add_multiple(start.x, step, line.direction)
        if line.orthant is not None:
            kernels.project_onto_orthant(x, line.orthant)
        point = evaluate(x)
        slope = dot(point.gradient, line.direction)
        if line.has_kinks:
            slope += line.slope - dot(start.gradient, line.direction)
        trial = Trial(step, point.value, slope)
        if not (math.isfinite(point.value) and math.isfinite(slope)):
            trial = Trial(step, math.inf, math.inf)
        is_clear = -line.slope > 10 * noise / SAFE_DIGITS and trial.slope > line.slope
        if line.is_quadratic and is_clear and (exact := _on_parabola(start, point, line, trial)):
            return exact
        gain = start.value - trial.value
        is_lower = gain >= -SUFFICIENT_DECREASE * step * line.slope - noise
        if is_lower and (line.has_kinks or abs(slope) <= -FLAT_ENOUGH * line.slope):
            return point, step
        if is_lower and gain > noise:
            if slope > 0:
                return point, step
            best = point, step
        if is_lower and slope < 0:
            low = trial
        else:
            high = trial
        step = _next_step(low, high, line)
        if high is not None and (high.step - low.step) * -line.slope < noise / 100:
            break
    return best


def _on_parabola(
    start: Point, end: Point, line: SearchLine, trial: Trial
) -> tuple[Point, float] | None:
    """A quadratic's gradient is linear, so its lowest point on the line needs no further pass."""
    fraction = line.slope / (line.slope - trial.slope)
    if not SAFE_DIGITS < abs(1 - fraction) < 1 - SAFE_DIGITS:
        return None
    # From the end's value, which is the nearer and the smaller.
    value = end.value + 0.5 * trial.step * line.slope * (1 - fraction) ** 2 / fraction
    if not value > SAFE_DIGITS * end.value:
        return None
    x = kernels.interpolate(start.x, end.x, fraction)
    gradient = kernels.interpolate(start.gradient, end.gradient, fraction)
    return Point(x, value, gradient), trial.step * fraction


def _next_step(low: Trial, high: Trial | None, line: SearchLine) -> float:
    if high is None:
        return EXPANSION * low.step
    if low.step > 0 and high.step > WIDE_BRACKET * low.step:
        return math.sqrt(low.step * high.step)
    width = high.step - low.step
    fraction = 0.0
    if math.isfinite(high.value):
        rise = (high.value - low.value) / width
        fraction = -low.slope / (2 * (rise - low.slope)) if rise > low.slope else 0.5
        if high.slope > 0 and not line.has_kinks:
            # Slopes find the bottom of a parabola; the tangents' crossing finds that of a V.
            turn = high.slope - low.slope
            fraction = -low.slope / turn
            if high.value > low.value and high.slope > rise:
                if line.backs_off_by_cubic and fraction > STEEP_WALL:
                    fraction = _bottom_of_cubic(low.slope / turn, high.slope / turn, rise / turn)
                fraction = min(fraction, 2 * (high.slope - rise) / turn)
    # The safeguards, which make every trial shrink the bracket.
    least = 0.1 if low.step > 0 else STEEP_WALL
    most = 0.5 if line.has_kinks else 0.9
    return low.step + width * min(max(fraction, least), most)


def _bottom_of_cubic(first: float, last: float, mean: float) -> float:
    """On [0, 1], given its slopes at the ends, which differ by 1, and its mean slope."""
    bend = first + last - 3 * mean
    root = math.sqrt(bend * bend - first * last)
    return 1 - (last + root - bend) / (1 + 2 * root)
