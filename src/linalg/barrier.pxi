# The terms of a primal-dual interior point method, each the largest s u - width s^2 / 2 over a box.
#
# A row's piecewise loss is such a term of its residual u, and so is L1 of a coefficient. The slope
# s keeps off the box's two ends, whose multipliers satisfy u - width s = upper - lower. Newton's
# method drives each distance times its multiplier towards a target, which falls to 0.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat.

from libc.string cimport memcpy

import numpy

cdef enum:
    STATE_ROWS = 7  # the first fields of a batch

cdef struct TermBatch:
    double weight[STRETCH]
    double width[STRETCH]
    double slope[STRETCH]
    double to_high[STRETCH]  # kept apart from the slope, whose digits could not hold them
    double to_low[STRETCH]
    double upper[STRETCH]
    double lower[STRETCH]
    # Of the present Newton step.
    double residual[STRETCH]
    double curvature[STRETCH]
    double upper_target[STRETCH]  # over the distance
    double lower_target[STRETCH]
    double slope_step[STRETCH]
    double upper_step[STRETCH]
    double lower_step[STRETCH]
    double scratch[STRETCH]


cdef inline double pull_of(const TermBatch* t, Py_ssize_t i) noexcept nogil:
    return t.residual[i] - t.upper_target[i] + t.lower_target[i]


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef class Barrier:
    """`state` has a column for each term: weight, width, slope, its distances to the box's high
    and low ends, and their multipliers. A Newton step is `linearise`, then `factors` and `follow`
    before and after `correct`, and then `advance`.
    """

    cdef Arena arena
    cdef TermBatch* batches
    cdef Py_ssize_t size, count
    cdef double total_weight

    def __cinit__(self, const double[:, ::1] state not None):
        cdef Py_ssize_t field
        require(state.shape[0] == STATE_ROWS and state.shape[1] > 0, "wrong shape")
        self.size = state.shape[1]
        self.count = round_up(self.size, STRETCH) // STRETCH
        self.arena = Arena()
        cdef Py_ssize_t doubles = self.count * sizeof(TermBatch) // sizeof(double)
        self.batches = <TermBatch*>self.arena.zeros(doubles)
        # The last batch is padded with terms that have no weight, and sit mid-box.
        fill(self.batches[self.count - 1].to_high, 4 * STRETCH, 1)
        for field in range(STATE_ROWS):
            self.copy(<double*>self.batches + field * STRETCH, <double*>&state[field, 0], True)
        self.total_weight = numpy.sum(state[0])

    cdef void copy(self, double* field, double* values, bint inward) noexcept nogil:
        """Between an array and a field of every batch, given that of the first."""
        cdef Py_ssize_t b, length
        cdef double* part
        for b in range(self.count):
            part = <double*>(<TermBatch*>field + b)
            length = min(self.size - b * STRETCH, STRETCH) * sizeof(double)
            if inward:
                memcpy(part, values + b * STRETCH, length)
            else:
                memcpy(values + b * STRETCH, part, length)

    cdef scratch(self):
        result = numpy.empty(self.size)
        self.copy(self.batches.scratch, flat(result, -1).values, False)
        return result

    def state(self):
        result = numpy.empty((STATE_ROWS, self.size))
        cdef double* out = flat(result, -1).values
        cdef Py_ssize_t field
        for field in range(STATE_ROWS):
            self.copy(<double*>self.batches + field * STRETCH, out + field * self.size, False)
        return result

    def linearise(self, arguments):
        """At each term's u, with targets of 0. Returns the weighted curvatures."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        self.copy(self.batches.scratch, flat(arguments, self.size).values, True)
        with nogil:
            for b in range(self.count):
                t = self.batches + b
                for i in range(STRETCH):
                    t.residual[i] = t.scratch[i] - t.width[i] * t.slope[i]
                    t.upper_target[i] = 0
                    t.lower_target[i] = 0
                    t.curvature[i] = 1 / (
                        t.width[i] + t.upper[i] / t.to_high[i] + t.lower[i] / t.to_low[i]
                    )
                    t.scratch[i] = t.weight[i] * t.curvature[i]
        return self.scratch()

    def factors(self):
        """The weighted slopes that the step would give if no u changed."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        with nogil:
            for b in range(self.count):
                t = self.batches + b
                for i in range(STRETCH):
                    t.scratch[i] = t.weight[i] * (t.slope[i] + t.curvature[i] * pull_of(t, i))
        return self.scratch()

    def follow(self, changes):
        """Complete the step, given that in each u. Returns the longest primal and dual lengths."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        cdef double step, up, down
        cdef double primal[STRETCH]  # the steepest falls, as shares of what is left
        cdef double dual[STRETCH]
        self.copy(self.batches.scratch, flat(changes, self.size).values, True)
        with nogil:
            fill(primal, STRETCH, 1e-9)
            fill(dual, STRETCH, 1e-9)
            for b in range(self.count):
                t = self.batches + b
                for i in range(STRETCH):
                    step = t.curvature[i] * (t.scratch[i] + pull_of(t, i))
                    step = step if t.weight[i] > 0 else 0.0
                    up = step / t.to_high[i]
                    down = -step / t.to_low[i]
                    t.slope_step[i] = step
                    t.upper_step[i] = t.upper_target[i] + t.upper[i] * (up - 1)
                    t.lower_step[i] = t.lower_target[i] + t.lower[i] * (down - 1)
                    dual[i] = larger(larger(up, down), dual[i])
                    up = -t.upper_step[i] / t.upper[i]
                    down = -t.lower_step[i] / t.lower[i]
                    primal[i] = larger(larger(up, down), primal[i])
            for i in range(STRETCH):
                primal[0] = larger(primal[i], primal[0])
                dual[0] = larger(dual[i], dual[0])
        return 1 / primal[0], 1 / dual[0]

    def complementarity(self, double primal, double dual):
        """The mean of a distance times its multiplier, after steps of these lengths."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        cdef double step
        cdef double total = 0
        for b in range(self.count):
            t = self.batches + b
            for i in range(STRETCH):
                step = dual * t.slope_step[i]
                t.scratch[i] = (t.upper[i] + primal * t.upper_step[i]) * (t.to_high[i] - step)
                t.scratch[i] += (t.lower[i] + primal * t.lower_step[i]) * (t.to_low[i] + step)
            total += dot(t.scratch, t.weight, STRETCH)
        return total / (2 * self.total_weight)

    def shrinkage(self):
        """What share of each term's multipliers the step leaves. It tends to 0 where u does."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        for b in range(self.count):
            t = self.batches + b
            for i in range(STRETCH):
                t.scratch[i] = 1 + (t.upper_step[i] + t.lower_step[i]) / (t.upper[i] + t.lower[i])
        return self.scratch()

    def correct(self, double target):
        """Mehrotra's targets, which make up for the second-order part of the step just followed."""
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        for b in range(self.count):
            t = self.batches + b
            for i in range(STRETCH):
                t.upper_target[i] = (target + t.upper_step[i] * t.slope_step[i]) / t.to_high[i]
                t.lower_target[i] = (target - t.lower_step[i] * t.slope_step[i]) / t.to_low[i]

    def advance(self, double primal, double dual):
        cdef Py_ssize_t b, i
        cdef TermBatch* t
        for b in range(self.count):
            t = self.batches + b
            for i in range(STRETCH):
                t.slope[i] += dual * t.slope_step[i]
                t.to_high[i] -= dual * t.slope_step[i]
                t.to_low[i] += dual * t.slope_step[i]
                t.upper[i] += primal * t.upper_step[i]
                t.lower[i] += primal * t.lower_step[i]
