"""How far to go along a direction. Usually one pass: the full step is tried first."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

from gdfast._core import dot, kernels
from gdfast._types import Array

MOST_TRIALS = 60
TRIALS_IN_NOISE = 3
SUFFICIENT_DECREASE = 1e-4
FLAT_ENOUGH = 0.9
STEEP_WALL = 1e-3  # past this ratio of slopes, a cubic would back away too slowly


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


class SearchLine(NamedTuple):
    direction: Array
    slope: float  # of the cost at the start; below 0
    first_step: float = 1.0
    quadratic: bool = False
    # With L1 the cost has kinks, so only its value is used, and x is held within `orthant`.
    kinked: bool = False
    orthant: Array | None = None
    # Back off along a cubic. A linear model does better to stop short, before the rows that bend.
    cubic: bool = False


class Trial(NamedTuple):
    step: float
    value: float
    slope: float


def search(
    evaluate: Callable[[Array], Point], start: Point, line: SearchLine, noise: float
) -> Generator[None, None, tuple[Point, float] | None]:
    """Yields after each pass but the last. Returns a better point and its step, if it finds one.

    Values that differ by less than `noise` cannot be told apart; slopes decide between them.
    """
    low, high, best, step = Trial(0.0, start.value, line.slope), None, None, line.first_step
    for attempt in range(MOST_TRIALS if -line.slope > noise else TRIALS_IN_NOISE):
        if attempt:
            yield
        x = kernels.add_multiple(start.x, step, line.direction)
        if line.orthant is not None:
            kernels.project_onto_orthant(x, line.orthant)
        point = evaluate(x)
        slope = dot(point.gradient, line.direction)
        if line.kinked:
            slope += line.slope - dot(start.gradient, line.direction)
        trial = Trial(step, point.value, slope)
        if not (math.isfinite(point.value) and math.isfinite(slope)):
            trial = Trial(step, math.inf, math.inf)
        if line.quadratic and -line.slope > 1e4 * noise and trial.slope > line.slope:
            share = line.slope / (line.slope - trial.slope)
            # Elsewhere, or far below the trial, rounding errors would outweigh the correction.
            if 1e-3 < abs(1 - share) < 0.999:
                lowest = _on_parabola(start, point, share, step * line.slope)
                if lowest.value > 1e-3 * point.value:
                    return lowest, step * share
        gain = start.value - trial.value
        lower = gain >= -SUFFICIENT_DECREASE * step * line.slope - noise
        if lower and (line.kinked or abs(slope) <= -FLAT_ENOUGH * line.slope):
            return point, step
        if lower and gain > noise:
            if slope > 0:
                return point, step
            best = point, step
        if lower and slope < 0:
            low = trial
        else:
            high = trial
        step = _next_step(low, high, line)
        if high is not None and (high.step - low.step) * -line.slope < 0.01 * noise:
            break
    return best


def _on_parabola(start: Point, end: Point, share: float, descent: float) -> Point:
    """A quadratic's gradient is linear, so its lowest point on the line needs no further pass."""
    gradient = kernels.interpolate(start.gradient, end.gradient, share)
    # From the end's value, which is the nearer and the smaller.
    value = end.value + 0.5 * descent * (1 - share) ** 2 / share
    return Point(kernels.interpolate(start.x, end.x, share), value, gradient)


def _next_step(low: Trial, high: Trial | None, line: SearchLine) -> float:
    if high is None:
        return 8 * low.step
    width = high.step - low.step
    if low.step > 0 and high.step > 30 * low.step:
        return math.sqrt(low.step * high.step)
    share = 0.0
    if math.isfinite(high.value):
        rise = (high.value - low.value) / width
        share = -low.slope / (2 * (rise - low.slope)) if rise > low.slope else 0.5
        if high.slope > 0 and not line.kinked:
            # Slopes find the bottom of a parabola; the tangents' crossing finds that of a V.
            turn = high.slope - low.slope
            share = -low.slope / turn
            if high.value > low.value and high.slope > rise:
                if line.cubic and share > STEEP_WALL:
                    share = _bottom_of_cubic(low.slope / turn, high.slope / turn, rise / turn)
                share = min(share, 2 * (high.slope - rise) / turn)
    least, most = 0.1 if low.step > 0 else 1e-3, 0.5 if line.kinked else 0.9
    return low.step + width * min(max(share, least), most)


def _bottom_of_cubic(first: float, last: float, mean: float) -> float:
    """On [0, 1], given its slopes at the ends, which differ by 1, and its mean slope."""
    bend = first + last - 3 * mean
    root = math.sqrt(bend * bend - first * last)
    return 1 - (last + root - bend) / (1 + 2 * root)
