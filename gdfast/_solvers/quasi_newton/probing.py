"""Trial steps from one point, whose lengths are set by the cost and so by no unit of x."""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from gdfast._core import dot, kernels
from gdfast._problem.function import Function
from gdfast._types import Array, Point

T = TypeVar("T")
Search: TypeAlias = Generator[None, None, T]  # yields before each evaluation

MOST_TRIALS = 24  # enough to cross the range of a float, and to bisect it back
WINDOW = 16.0  # a bend within this factor of the target will do: 4 in a parabola's length
FIRST_LEAP = 16.0  # where a trial tells nothing of the right length; it is squared each time
NARROWEST_BRACKET = 1.5  # closer lengths than this lie across a kink or a boundary
DIGIT_STEP = 4.0  # times rounding: enough that the step survives it
NOISE_SAMPLES = 8  # along Newton's step, as in More and Wild's estimate of noise
STRAIGHT = 0.1  # of the first slope: how far a parabola's slopes may stray from a line


class Secant(NamedTuple):
    length: float  # the multiple of the direction that was taken, with its sign
    step: Array
    change: Array  # in the gradient
    bend: float  # step . change, which is twice a parabola's rise above its tangent


def last_digits(function: Function, point: Point) -> Search[float]:
    """What a change in the last digit of each parameter does to the cost, at a minimum."""
    x, _, gradient = point
    shares = np.linspace(1, math.sqrt(2), x.size)  # uneven, so that nothing cancels
    step = np.copysign(x * shares * (DIGIT_STEP * function.epsilon), -gradient)
    yield
    change = function.whole(x + step).gradient - gradient
    floor = kernels.product_of_sizes(step, change) / DIGIT_STEP**2
    return floor if math.isfinite(floor) else 0.0


class Prober:
    """Measures curvature over the distance at which it starts to matter to the cost."""

    def __init__(self, function: Function, point: Point, target: float, margin: float) -> None:
        """`target` is the bend to aim for, and `margin` a fall that would be a real one."""
        self.function = function
        self.point = point
        self.target = target
        self.margin = margin
        self.lowest = point
        self.is_cut_off = False  # the cost falls right up to where it is not finite

    @property
    def fall(self) -> float:
        return self.point.value - self.lowest.value

    def visit(self, x: Array) -> Search[Point]:
        yield
        trial = self.function.whole(x)
        if trial.value < self.lowest.value and np.isfinite(trial.gradient).all():
            self.lowest = trial
        return trial

    def secant(self, direction: Array, length: float, longest: float) -> Search[Secant]:
        """Downhill, until the cost has turned upwards or has really fallen.

        Curvature alone will not do: it can be that of a wall, with a gentle slope beyond.
        """
        x, value, gradient = self.point
        sign = -1.0 if dot(gradient, direction) > 0 else 1.0
        short = 0.0
        long = math.inf
        leap = FIRST_LEAP
        found = fallen = None
        is_finite = True
        for _ in range(MOST_TRIALS):
            length = min(length, longest)
            trial = yield from self.visit(kernels.add_multiple(x, sign * length, direction))
            step = trial.x - x
            change = trial.gradient - gradient
            bend = dot(step, change)
            size = abs(bend) / self.target if math.isfinite(trial.value + bend) else math.inf
            has_fallen = value - trial.value > self.margin
            is_short = size < 1 / WINDOW or not (has_fallen or dot(step, trial.gradient) > 0)
            if size < math.inf and (trial.value - value < WINDOW * self.target or not is_short):
                found = Secant(sign * length, step, change, bend)
                if not is_short and size <= WINDOW:
                    return found
                is_long = not is_short
                fallen = found if is_short and has_fallen else fallen
            else:
                is_long = True
            if is_long:
                long = length
                is_finite = size < math.inf
            else:
                short = length
            if short >= longest or long < NARROWEST_BRACKET * short:
                break
            if short and long < math.inf:
                length = math.sqrt(short) * math.sqrt(long)
            elif 0 < size < math.inf and (size > WINDOW if is_long else size < 1 / WINDOW):
                length /= math.sqrt(size)
            else:
                length *= 1 / leap if is_long else leap
                leap = min(leap * leap, 1 / self.function.epsilon)
        if found and fallen and abs(found.bend) > WINDOW * self.target:
            # A wall's curvature says nothing of the slope before it: make that step Newton's.
            return fallen._replace(bend=-dot(gradient, fallen.step))
        if not is_finite and dot(gradient, direction):
            self.is_cut_off = True
        return found or Secant(sign * length, length * sign * direction, np.zeros(x.shape), 0.0)

    def noise(self, step: Array) -> Search[float]:
        """How rough the values are along Newton's step, if the slopes show a parabola there.

        A wrong gradient also disagrees with the values, but smoothly.
        """
        shares = np.linspace(0, 1, NOISE_SAMPLES + 1)
        values = [self.point.value]
        slopes = [dot(self.point.gradient, step)]
        for share in shares[1:]:
            trial = yield from self.visit(kernels.add_multiple(self.point.x, share, step))
            values.append(trial.value)
            slopes.append(dot(trial.gradient, step))
        if min(values) == max(values):
            return -slopes[0]
        strays = np.abs(np.subtract(slopes, slopes[0] * (1 - shares)))
        if not strays.max() <= -STRAIGHT * slopes[0]:
            return 0.0  # kinks and walls are rough too
        noise = float(np.abs(np.diff(values, 3)).max())
        return noise if math.isfinite(noise) else 0.0
