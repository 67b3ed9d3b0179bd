# One step of a linear model: penalties, feature scaling, an update rule and averaging.
#
# Scaling is a metric: parameter i moves by metric[i] times its gradient, which is plain descent
# on columns multiplied by sqrt(metric).
#
# L1 is a cumulative penalty, after the idea of Tsuruoka et al.: all the shrinkage due so far is
# kept as a threshold, beside a position that L1 does not move, and
#     weights = soft_threshold(position, threshold).
# Noise cancels in the position, which is what gives exact zeros, and a step that skips a column
# has nothing to do for it.
#
# Needs: runtime/vector, model/l1, sgd/update_rules.

from libc.math cimport sqrt
from libc.string cimport memset

cdef struct SGDView:
    # An SGDState as raw pointers, for use without the GIL.
    Rule rule
    double l2, l1, steps_taken
    Py_ssize_t size
    double* weights
    double* position  # the weights themselves without L1
    double* threshold
    double* total  # of the iterates, or NULL
    double* first  # the update rule's moments
    double* second
    const double* metric
    const double* penalised  # the metric, but 0 for intercepts
    double* scratch  # for update rules


cdef inline void plain_step(
    const SGDView* sgd, const double* gradient, double gradient_scale, double rate
) noexcept nogil:
    cdef double* position = sgd.position
    cdef double* threshold = sgd.threshold
    cdef const double* metric = sgd.metric
    cdef const double* penalised = sgd.penalised
    cdef double decay = rate * sgd.l2
    cdef double l1_step = rate * sgd.l1
    cdef Py_ssize_t i
    for i in range(sgd.size):
        position[i] -= (
            decay * penalised[i] * position[i] + rate * gradient_scale * metric[i] * gradient[i]
        )
    if sgd.l1 > 0:
        for i in range(sgd.size):
            threshold[i] += penalised[i] * (l1_step - decay * threshold[i])


cdef void rule_step(
    SGDView* sgd, double* gradient, double gradient_scale, double rate
) noexcept nogil:
    cdef const double* metric = sgd.metric
    cdef const double* penalised = sgd.penalised
    cdef const double* weights = sgd.weights
    cdef double* position = sgd.position
    cdef double* root_metric = sgd.scratch
    cdef double l2 = sgd.l2
    cdef double decay = rate * sgd.rule.weight_decay
    cdef Py_ssize_t i
    for i in range(sgd.size):
        root_metric[i] = sqrt(metric[i])
    for i in range(sgd.size):
        gradient[i] = root_metric[i] * (
            gradient_scale * gradient[i] + (l2 * weights[i] if penalised[i] else 0.0)
        )
    cdef double* change = sgd.scratch + sgd.size
    memset(change, 0, sgd.size * sizeof(double))
    set_bias_correction(&sgd.rule, sgd.steps_taken)
    apply_rule(sgd.rule, rate, change, gradient, sgd.first, sgd.second, sgd.size)
    for i in range(sgd.size):
        position[i] += root_metric[i] * change[i] - (decay * weights[i] if penalised[i] else 0.0)
    if sgd.l1 > 0:
        for i in range(sgd.size):
            sgd.threshold[i] += (
                rate * sgd.l1 * penalised[i] * gain(sgd.rule, sgd.second, i)
            )


cdef void take_step(
    SGDView* sgd, double* gradient, double gradient_scale, double rate
) noexcept nogil:
    """Move every parameter at once along gradient_scale * gradient, which is overwritten."""
    cdef Py_ssize_t i
    sgd.steps_taken += 1
    if sgd.rule.kind == PLAIN:
        plain_step(sgd, gradient, gradient_scale, rate)
    else:
        rule_step(sgd, gradient, gradient_scale, rate)
    if sgd.l1 > 0:
        for i in range(sgd.size):
            sgd.weights[i] = soft_threshold(sgd.position[i], sgd.threshold[i])
    if sgd.total != NULL:
        add_scaled(sgd.total, 1, sgd.weights, sgd.size)
