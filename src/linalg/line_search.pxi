# A line search for the strong Wolfe conditions. Usually one pass: the full step is tried first.
#
# Needs: model/l1, linalg/vectors.

from libc.math cimport INFINITY, fabs, isfinite, sqrt

cdef enum:
    MOST_TRIALS = 60  # enough to cross every order of magnitude that a float has digits for
    TRIALS_IN_NOISE = 3  # where the gain to be had is too small to see
    EXPANSION = 8  # of the step, until the minimum is bracketed
    WIDE_BRACKET = 30  # past this ratio of steps, bisect their logarithms

# Armijo's condition and the curvature condition, at the usual values for quasi-Newton methods.
cdef double SUFFICIENT_DECREASE = 1e-4
cdef double FLAT_ENOUGH = 0.9
cdef double STEEP_WALL = 1e-3  # past this ratio of slopes, a cubic would back away too slowly
cdef double CLIFF = 1e-6  # past this one, the cost is taken for two straight lines
cdef double CLOSE_TO_CLIFF = 1e-13  # of a step: near the last digits that it has
cdef double LEAST_STEP = 1e-200  # a cliff any nearer is where the search stands
cdef double SAFE_DIGITS = 1e-3  # an interpolation that cancels more than this is left undone

cdef struct Trial:
    double step, value, slope


cdef double bottom_of_cubic(double first, double last, double mean) noexcept:
    """On [0, 1], given its slopes at the ends, which differ by 1, and its mean slope."""
    cdef double bend = first + last - 3 * mean
    cdef double root = sqrt(bend * bend - first * last)
    return 1 - (last + root - bend) / (1 + 2 * root)


cdef class LineSearch:
    """After `begin`, evaluate each `next_trial` and `observe` it, until there is none."""

    cdef readonly object direction
    cdef readonly double slope  # of the cost at the start; below 0
    cdef readonly object found  # (x, value, gradient) at the best step so far, or None
    cdef readonly double found_step
    cdef object orthant, x, gradient
    cdef bint is_quadratic, has_kinks, backs_off_by_cubic
    cdef double value, noise, step
    cdef Trial low, high  # the bracket; high's step is 0 until there is one
    cdef int trials_left

    def __init__(
        self, direction, double slope, *, double first_step=1, bint is_quadratic=False,
        bint has_kinks=False, orthant=None, bint backs_off_by_cubic=False,
    ):
        # With kinks, as from L1, only values decide, and x is held within any `orthant`.
        # A linear model does better to stop short of a cubic's minimum, before the rows that bend.
        self.direction = direction
        self.slope = slope
        self.step = first_step
        self.is_quadratic = is_quadratic
        self.has_kinks = has_kinks
        self.orthant = orthant
        self.backs_off_by_cubic = backs_off_by_cubic

    def begin(self, x, double value, gradient, double noise):
        """Values that differ by less than `noise` cannot be told apart; slopes decide there."""
        self.x = x
        self.value = value
        self.gradient = gradient
        self.noise = noise
        self.low = Trial(step=0, value=value, slope=self.slope)
        self.trials_left = MOST_TRIALS if -self.slope > noise else TRIALS_IN_NOISE

    def next_trial(self):
        if self.trials_left <= 0:
            return None
        self.trials_left -= 1
        x = add_multiple(self.x, self.step, self.direction)
        if self.orthant is not None:
            project_onto_orthant(x, self.orthant)
        return x

    def observe(self, x, double value, gradient):
        cdef double slope = inner_product(gradient, self.direction)
        if self.has_kinks:
            slope += self.slope - inner_product(self.gradient, self.direction)
        cdef Trial trial = Trial(step=self.step, value=value, slope=slope)
        if not (isfinite(value) and isfinite(slope)):
            trial.value = trial.slope = INFINITY
        if self.is_quadratic and self.ends_on_parabola(x, gradient, trial):
            self.trials_left = 0
            return
        cdef double gain = self.value - trial.value
        cdef bint is_lower = gain >= -SUFFICIENT_DECREASE * self.step * self.slope - self.noise
        cdef bint is_flat = fabs(slope) <= -FLAT_ENOUGH * self.slope
        # Kinks blur the slope, but a step far short of a wall must go on until it meets the wall.
        if self.has_kinks and not self.faces(STEEP_WALL):
            is_flat = True
        # Nearing a cliff may gain nothing, but it lets the next Hessian see the row behind it.
        if is_lower and (is_flat or gain > self.noise or self.faces(CLIFF)):
            self.found = x, value, gradient
            self.found_step = self.step
            if is_flat or slope > 0:
                self.trials_left = 0
                return
        if is_lower and slope < 0:
            self.low = trial
        else:
            self.high = trial
        self.step = self.next_step()
        cdef double width = self.high.step - self.low.step
        if self.faces(CLIFF) and self.low.step == 0:
            self.trials_left = max(self.trials_left, self.high.step > LEAST_STEP)
        elif self.faces(CLIFF):
            self.trials_left *= self.step - self.low.step > CLOSE_TO_CLIFF * self.step
        elif self.high.step and width * -self.slope < self.noise / 100:
            self.trials_left = 0

    cdef bint faces(self, double ratio) noexcept:
        """At the bracket's far end the cost climbs over 1 / ratio times as fast as it fell."""
        return self.high.step > 0 and ratio * self.high.slope > -self.slope

    cdef bint ends_on_parabola(self, x, gradient, Trial end) except -1:
        """A quadratic's gradient is linear, so its lowest point on the line needs no pass."""
        if not (-self.slope > 10 * self.noise / SAFE_DIGITS and end.slope > self.slope):
            return False
        cdef double fraction = self.slope / (self.slope - end.slope)
        if not (SAFE_DIGITS < fraction < EXPANSION and fabs(1 - fraction) > SAFE_DIGITS):
            return False
        # From the end's value, which is the nearer and the smaller.
        cdef double miss = (1 - fraction) * (1 - fraction) / fraction
        cdef double value = end.value + 0.5 * end.step * self.slope * miss
        if not value > SAFE_DIGITS * end.value:
            return False
        lowest = interpolate(self.x, x, fraction)
        self.found = lowest, value, interpolate(self.gradient, gradient, fraction)
        self.found_step = end.step * fraction
        return True

    cdef double next_step(self) noexcept:
        cdef Trial low = self.low
        cdef Trial high = self.high
        if high.step == 0:
            return EXPANSION * low.step
        cdef double width = high.step - low.step
        cdef double rise = (high.value - low.value) / width
        cdef double turn = high.slope - low.slope
        cdef double crossing = (high.slope - rise) / turn  # of the two tangents
        if self.faces(CLIFF) and crossing < 0.3:
            return low.step + width * max(0.99 * crossing, CLOSE_TO_CLIFF)
        if low.step > 0 and high.step > WIDE_BRACKET * low.step:
            return sqrt(low.step * high.step)
        if low.step > 0 and self.faces(STEEP_WALL):
            return low.step + width / 2
        cdef double fraction = 0
        if isfinite(high.value):
            fraction = -low.slope / (2 * (rise - low.slope)) if rise > low.slope else 0.5
        if isfinite(high.value) and high.slope > 0 and not self.has_kinks:
            # Slopes find the bottom of a parabola; the tangents' crossing finds that of a V.
            fraction = -low.slope / turn
            if high.value > low.value and high.slope > rise:
                if self.backs_off_by_cubic and fraction > STEEP_WALL:
                    fraction = bottom_of_cubic(low.slope / turn, high.slope / turn, rise / turn)
                fraction = min(fraction, 2 * crossing)
        # The safeguards, which make every trial shrink the bracket.
        cdef double least = 0.1 if low.step > 0 else STEEP_WALL
        cdef double most = 0.5 if self.has_kinks else 0.9
        return low.step + width * min(max(fraction, least), most)
