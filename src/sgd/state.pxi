# The parameters, and all else that gradient steps carry from one call to the next.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/layout, model/l1,
#     sgd/update_rules, sgd/step.

from libc.string cimport memcpy, memset

import numpy


cdef class SGDState:
    """Its arrays are (k, d + 1), and hold the intercept that goes with centred rows.

    Parameters and gradients that are passed in or out are for rows that are not centred.
    """

    cdef Rule rule
    cdef double l2, l1
    cdef Py_ssize_t k, d, averaged_steps
    cdef double[:, ::1] weights, position, threshold, total, metric, penalised, centre
    cdef readonly object moments  # of the update rule: (0 to 2, k, d + 1)
    cdef public Py_ssize_t steps
    cdef public list recorded  # if a list, it gets the parameters after each step over rows

    def __init__(
        self, const double[:, ::1] theta not None, const double[::1] metric not None,
        const double[::1] centre, UpdateRule rule not None, *, double l2, double l1,
    ):
        cdef Py_ssize_t c
        self.rule = rule.rule
        self.l2 = l2
        self.l1 = l1
        self.k = theta.shape[0]
        self.d = theta.shape[1] - 1
        require(metric.shape[0] == self.d + 1, "need one metric per parameter")
        require(centre is None or centre.shape[0] == self.d, "need one centre per column")
        self.weights = self.zeros()
        self.metric = self.zeros()
        self.penalised = self.zeros()
        self.centre = None if centre is None else self.zeros()
        self.total = None
        n_moments = keeps_first(self.rule.kind) + keeps_second(self.rule.kind)
        self.moments = numpy.zeros((n_moments, self.k, self.d + 1))
        for c in range(self.k):
            memcpy(&self.metric[c, 0], &metric[0], (self.d + 1) * sizeof(double))
            memcpy(&self.penalised[c, 0], &metric[0], self.d * sizeof(double))
            if centre is not None:
                memcpy(&self.centre[c, 0], &centre[0], self.d * sizeof(double))
        self.move_to(theta)

    cdef zeros(self):
        return numpy.zeros((self.k, self.d + 1))

    cdef int require_shape(self, const double[:, ::1] array) except -1:
        require(array.shape[0] == self.k and array.shape[1] == self.d + 1, "wrong shape")
        return 0

    cdef void shift_intercepts(self, double* rows, Py_ssize_t count, double sign) noexcept:
        """To the frame of centred rows for a sign of 1, and back for -1."""
        cdef Py_ssize_t i
        cdef Py_ssize_t d = self.d
        if self.centre is not None:
            for i in range(count):
                rows[i * (d + 1) + d] += sign * dot(rows + i * (d + 1), &self.centre[0, 0], d)

    cdef uncentred(self, const double[:, ::1] array, double divisor):
        result = numpy.empty((self.k, self.d + 1))
        cdef double* values = flat(result, -1).values
        cdef const double* source = &array[0, 0]
        cdef Py_ssize_t i
        for i in range(self.k * (self.d + 1)):
            values[i] = source[i] / divisor
        self.shift_intercepts(values, self.k, -1)
        return result

    cpdef move_to(self, const double[:, ::1] theta):
        self.require_shape(theta)
        memcpy(&self.weights[0, 0], &theta[0, 0], self.k * (self.d + 1) * sizeof(double))
        self.shift_intercepts(&self.weights[0, 0], self.k, 1)
        self.reset_threshold()

    def restart(self, const double[:, ::1] theta not None):
        """Move to theta, and forget the rule's moments and the average."""
        self.move_to(theta)
        self.moments.fill(0)
        if self.total is not None:
            self.restart_average()

    def zero_fixed_coefficients(self):
        """Those with a metric of 0 belong to constant columns, for which the intercept stands."""
        cdef Py_ssize_t c, j
        for c in range(self.k):
            for j in range(self.d):
                if self.metric[c, j] == 0:
                    self.weights[c, j] = 0
        self.reset_threshold()

    cpdef reset_threshold(self):
        """Left to grow, the L1 threshold would hold a coefficient at zero for too long."""
        if self.l1 > 0:
            self.position = numpy.array(self.weights)
            self.threshold = self.zeros()

    def fade_threshold(self, double kept):
        """Keep this share of the L1 threshold. No weight moves, and zeros keep what slack fits."""
        cdef Py_ssize_t c, j
        cdef double position, dropped
        if kept == 0:
            self.reset_threshold()
        elif self.l1 > 0:
            for c in range(self.k):
                for j in range(self.d):
                    position = self.position[c, j]
                    dropped = (1 - kept) * self.threshold[c, j]
                    self.position[c, j] = soft_threshold(position, dropped)
                    self.threshold[c, j] -= dropped

    cpdef restart_average(self):
        self.total = self.zeros()
        self.averaged_steps = 0

    def add_to_average(self):
        if self.total is not None:
            add_scaled(&self.total[0, 0], 1, &self.weights[0, 0], self.k * (self.d + 1))
            self.averaged_steps += 1

    @property
    def is_averaging(self):
        return self.total is not None

    cpdef bint can_skip_zeros(self):
        """Steps on sparse rows can be lazy. The sum of thresholded weights has no lazy form."""
        if self.l1 > 0 and self.total is not None:
            return False
        return self.rule.kind == PLAIN and self.recorded is None

    def current(self):
        return self.uncentred(self.weights, 1)

    def reported(self):
        """The average of the iterates where one is kept, or else the last."""
        if self.total is None or self.averaged_steps == 0:
            return self.current()
        return self.uncentred(self.total, self.averaged_steps)

    def step_along(self, const double[:, ::1] gradient not None, double rate):
        """One step along a gradient of the mean loss. It is not added to the average."""
        cdef SGDView sgd
        cdef SGDBuffers buffers = SGDBuffers()
        cdef Py_ssize_t c
        cdef Py_ssize_t width = self.d + 1
        self.require_shape(gradient)
        buffers.arena = Arena()
        buffers.plain = True
        buffers.layout.size = self.k * width
        buffers.map_state(&sgd, self, False)
        sgd.total = NULL
        cdef double* centred = buffers.arena.doubles(sgd.size)
        memcpy(centred, &gradient[0, 0], sgd.size * sizeof(double))
        if self.centre is not None:
            for c in range(self.k):
                add_scaled(centred + c * width, -gradient[c, self.d], &self.centre[c, 0], self.d)
        with nogil:
            take_step(&sgd, centred, 1, rate)
        self.steps += 1

    def secant_rate(
        self, const double[:, ::1] old_theta not None, const double[:, ::1] new_theta not None,
        const double[:, ::1] old_gradient not None, const double[:, ::1] new_gradient not None,
    ):
        """Barzilai and Borwein's s . y / y . y in the metric; 0 where the step shows no curvature.

        The gradients are those of the mean loss alone.
        """
        cdef Py_ssize_t c, j
        cdef Py_ssize_t d = self.d
        cdef double step, change, intercept_change
        cdef double along = 0
        cdef double across = 0
        self.require_shape(old_theta)
        self.require_shape(new_theta)
        self.require_shape(old_gradient)
        self.require_shape(new_gradient)
        for c in range(self.k):
            intercept_change = new_gradient[c, d] - old_gradient[c, d]
            for j in range(d + 1):
                step = new_theta[c, j] - old_theta[c, j]
                change = new_gradient[c, j] - old_gradient[c, j] + (self.l2 * step if j < d else 0)
                along += step * change
                if self.centre is not None:
                    change -= self.centre[c, j] * intercept_change
                across += self.metric[c, j] * change * change
        return along / across if along > 0 and across > 0 else 0.0


cdef class SGDBuffers:
    """A state's k x (d + 1) arrays, in the layout that one kernel call needs."""

    cdef Arena arena
    cdef Layout layout
    cdef bint plain  # the layout is Python's own, so nothing is copied
    cdef list mapped

    cdef double* map_array(self, double[:, ::1] array, bint changes) except NULL:
        cdef double* inner
        if self.plain:
            require(array.shape[0] * array.shape[1] == self.layout.size, "wrong shape")
            inner = &array[0, 0]
        else:
            inner = to_layout(self.arena, &self.layout, array)
        self.mapped.append((array, <size_t>inner, changes and inner != &array[0, 0]))
        return inner

    cdef int map_state(self, SGDView* sgd, SGDState state, bint lazily) except -1:
        self.mapped = []
        memset(sgd, 0, sizeof(SGDView))
        sgd.rule = state.rule
        sgd.size = self.layout.size
        sgd.l2 = state.l2
        sgd.l1 = state.l1
        sgd.steps_taken = state.steps
        sgd.position = sgd.weights = self.map_array(state.weights, True)
        sgd.metric = &state.metric[0, 0]  # lazy steps read one output's, by column
        if not lazily:
            sgd.metric = self.map_array(state.metric, False)
            sgd.penalised = self.map_array(state.penalised, False)
        if sgd.l1 > 0:
            sgd.position = self.map_array(state.position, True)
            sgd.threshold = self.map_array(state.threshold, True)
        if state.total is not None:
            sgd.total = self.map_array(state.total, True)
        if sgd.rule.kind != PLAIN:
            sgd.scratch = self.arena.doubles(2 * sgd.size)
        if keeps_first(sgd.rule.kind):
            sgd.first = self.map_array(state.moments[0], True)
        if keeps_second(sgd.rule.kind):
            sgd.second = self.map_array(state.moments[len(state.moments) - 1], True)
        return 0

    cdef int write_back(self) except -1:
        for array, inner, copied in self.mapped:
            if copied:
                from_layout(&self.layout, <double*><size_t>inner, array)
        return 0
