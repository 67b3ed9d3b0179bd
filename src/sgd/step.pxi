# One step of a linear model: penalties, feature scaling, an update rule and averaging.
#
# Scaling is a metric: parameter i moves by metric[i] times its gradient, which is plain descent
# on columns multiplied by sqrt(metric). The L1 penalty is kept as a running threshold beside an
# unpenalised position, with weights = soft_threshold(position, threshold). Noise cancels in the position,
# which is what gives exact zeros, and a step that skips a column has nothing to do for it.

from libc.math cimport sqrt
from libc.string cimport memset

cdef struct Descent:
    Rule rule
    double l2, l1, steps_taken
    Py_ssize_t size
    double* weights
    double* position  # the weights themselves without L1
    double* threshold
    double* total  # of the iterates, or NULL
    double* first
    double* second
    const double* metric
    const double* penalised  # the metric, but 0 for intercepts
    double* move  # scratch for update rules


cdef inline void plain_step(
    const Descent* descent, const double* gradient, double share, double rate
) noexcept nogil:
    cdef double* position = descent.position
    cdef double* threshold = descent.threshold
    cdef const double* metric = descent.metric
    cdef const double* penalised = descent.penalised
    cdef double decay = rate * descent.l2, pull = rate * descent.l1
    cdef Py_ssize_t i
    for i in range(descent.size):
        position[i] -= decay * penalised[i] * position[i] + rate * share * metric[i] * gradient[i]
    if descent.l1 > 0:
        for i in range(descent.size):
            threshold[i] += penalised[i] * (pull - decay * threshold[i])


cdef void rule_step(Descent* descent, double* gradient, double share, double rate) noexcept nogil:
    cdef const double* metric = descent.metric
    cdef const double* penalised = descent.penalised
    cdef const double* weights = descent.weights
    cdef double* position = descent.position
    cdef double* move = descent.move
    cdef double l2 = descent.l2, decay = rate * descent.rule.weight_decay
    cdef Py_ssize_t i
    for i in range(descent.size):
        move[i] = sqrt(metric[i])
    for i in range(descent.size):
        gradient[i] = move[i] * (share * gradient[i] + (l2 * weights[i] if penalised[i] else 0.0))
    cdef double* change = move + descent.size
    memset(change, 0, descent.size * sizeof(double))
    reach_step(&descent.rule, descent.steps_taken)
    follow_rule(descent.rule, rate, change, gradient, descent.first, descent.second, descent.size)
    for i in range(descent.size):
        position[i] += move[i] * change[i] - (decay * weights[i] if penalised[i] else 0.0)
    if descent.l1 > 0:
        for i in range(descent.size):
            descent.threshold[i] += (
                rate * descent.l1 * penalised[i] * gain(descent.rule, descent.second, i)
            )


cdef void take_step(Descent* descent, double* gradient, double share, double rate) noexcept nogil:
    """Move every parameter at once along share * gradient, which is overwritten."""
    cdef Py_ssize_t i
    descent.steps_taken += 1
    if descent.rule.kind == PLAIN:
        plain_step(descent, gradient, share, rate)
    else:
        rule_step(descent, gradient, share, rate)
    if descent.l1 > 0:
        for i in range(descent.size):
            descent.weights[i] = soft_threshold(descent.position[i], descent.threshold[i])
    if descent.total != NULL:
        add_scaled(descent.total, 1, descent.weights, descent.size)
