# What a stream's steps over a sparse chunk do to the columns that the chunk lacks.
#
# Those see only the penalties, so all the steps compose to one scaling and one soft threshold.
#
# Needs: runtime/checks, runtime/arena, runtime/elementary, matrix/columns, model/l1, model/scaling.

from libc.math cimport fabs
from libc.string cimport memset

import numpy


def top_elsewhere(double[::1] metric not None, const Py_ssize_t[::1] columns not None):
    """The highest metric outside some distinct columns, which are zeroed for the search."""
    cdef Arena arena = Arena()
    cdef double* hidden = arena.doubles(columns.shape[0])
    cdef Bits top, here  # positive numbers sort as their bits do, and those vectorise
    cdef Py_ssize_t j, t
    for t in range(columns.shape[0]):
        require(0 <= columns[t] < metric.shape[0], "no such column")
    for t in range(columns.shape[0]):
        hidden[t] = metric[columns[t]]
        metric[columns[t]] = 0
    top.word = 0
    for j in range(metric.shape[0]):
        here.value = metric[j]
        top.word = max(top.word, here.word)
    for t in range(columns.shape[0]):
        metric[columns[t]] = hidden[t]
    return top.value


cdef struct PenaltySteps:
    # Over steps with no gradient: a weight w becomes soft_threshold(last * w, threshold).
    double last, threshold
    double mean  # of `last` over the steps


cdef PenaltySteps compose_penalty_steps(
    double metric, const double[:] rates, double l2, double l1
) noexcept nogil:
    cdef double last = 1
    cdef double threshold = 0
    cdef double total = 0
    cdef Py_ssize_t t
    for t in range(rates.shape[0]):
        threshold += rates[t] * metric * (l1 - l2 * threshold)
        last *= 1 - rates[t] * metric * l2
        total += last
    return PenaltySteps(last=last, threshold=threshold, mean=total / rates.shape[0])


cdef double apply_penalty_steps(
    double[:, ::1] theta, double[:, ::1] reported, const double[::1] metric,
    const double[:] rates, double l2, double l1, double fraction, bint averaged,
) except? -1:
    """Apply the penalties alone to the coefficients, one step for each rate, and move `reported`
    that fraction of the way to their last or mean values. Returns the penalty at `reported`.

    Each metric must be 0 or a power of two. None stands for ones.
    """
    cdef Py_ssize_t c, j, exponent
    cdef Py_ssize_t d = theta.shape[1] - 1
    require(reported.shape[0] == theta.shape[0] and reported.shape[1] == d + 1, "wrong shape")
    require(metric is None or metric.shape[0] == d + 1, "need one metric per column")
    cdef PenaltySteps[EXPONENTS] composed
    cdef char[EXPONENTS] known
    cdef bint scaled = metric is not None
    cdef double* w
    cdef double* r
    cdef double here, goal
    cdef double squares = 0
    cdef double sizes = 0
    memset(known, 0, sizeof(known))
    with nogil:
        for c in range(theta.shape[0]):
            w = &theta[c, 0]
            r = &reported[c, 0]
            if l2 == 0 and l1 == 0:
                for j in range(d):
                    r[j] += fraction * (w[j] - r[j])
                continue
            for j in range(d):
                here = metric[j] if scaled else 1.0
                exponent = exponent_of(here)
                if not known[exponent]:
                    composed[exponent] = compose_penalty_steps(here, rates, l2, l1)
                    known[exponent] = True
                goal = composed[exponent].mean * w[j]
                here = composed[exponent].last * w[j]
                if l1 > 0:
                    here = soft_threshold(here, composed[exponent].threshold)
                goal = r[j] + fraction * ((goal if averaged else here) - r[j])
                w[j] = here
                r[j] = goal
                squares += goal * goal
                sizes += fabs(goal)
    return 0.5 * l2 * squares + l1 * sizes


cdef class StreamColumns:
    """The arrays of a stream that have an entry for each column. `metric` may be None."""

    cdef double[:, ::1] theta, reported, moments
    cdef double[::1] metric

    def __cinit__(
        self, *, double[:, ::1] theta not None, double[:, ::1] reported not None,
        double[:, ::1] moments not None, double[::1] metric,
    ):
        self.theta = theta
        self.reported = reported
        self.moments = moments
        self.metric = metric


def rejoin(
    StreamColumns whole not None, StreamColumns part not None,
    const Py_ssize_t[::1] columns not None, const double[:] rates not None, *,
    double[::1] counted not None, double weight, double l2, double l1, double share,
    bint averaged,
):
    """Write a narrow stream's columns into the whole one, and apply the penalties to the others.

    `counted` becomes `weight` for those columns. Returns the penalty on the others.
    """
    cdef Py_ssize_t t
    require(counted.shape[0] == whole.moments.shape[1], "need one count per column")
    require((whole.metric is None) == (part.metric is None), "only one stream has a metric")
    if l1 or l2:
        zeros = numpy.zeros_like(part.theta)
        copy_columns(whole.theta, columns, zeros, True)
        copy_columns(whole.reported, columns, zeros, True)
    penalty = apply_penalty_steps(
        whole.theta, whole.reported, whole.metric, rates, l2, l1, share, averaged
    )
    copy_columns(whole.theta, columns, part.theta, True)
    copy_columns(whole.reported, columns, part.reported, True)
    copy_columns(whole.moments, columns, part.moments, True)
    if whole.metric is not None:
        copy_columns(whole.metric[None, :], columns, part.metric[None, :], True)
    for t in range(part.moments.shape[1]):
        counted[columns[t]] = weight
    return penalty
