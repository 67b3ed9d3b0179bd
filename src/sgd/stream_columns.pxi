# A stream's arithmetic on its columns between one chunk and the next.
#
# Moments are rows of (non-zero entries, mean, variance).
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, runtime/elementary,
#     matrix/rows, matrix/columns, model/scaling.

from libc.math cimport sqrt

import numpy

# Times its variance: more than chance or a rare column's rounded metric explains.
cdef double WIDENED = 8
# A scaled entry, squared: four standard deviations, which a normal column hardly passes.
cdef double ORDINARY_PEAK = 16


def take_columns(whole not None, const Py_ssize_t[::1] columns not None):
    """whole[..., columns], for one row or several."""
    if whole.ndim == 1:
        return take_columns(whole[None], columns)[0]
    part = numpy.empty((len(whole), columns.shape[0]))
    copy_columns(whole, columns, part, False)
    return part


def caught_up_moments(
    moments not None, double[::1] counted not None, const Py_ssize_t[::1] columns not None,
    double weight,
):
    """Some columns' moments, with zeros for the rows from their `counted` weight up to `weight`."""
    require(moments.shape == (3, counted.shape[0]), "need one count per column")
    result = numpy.empty((3, columns.shape[0]))
    cdef double[:, ::1] part = result
    cdef Py_ssize_t t
    cdef double[:, ::1] weights = numpy.empty((1, columns.shape[0]))
    cdef double* mean = &part[1, 0]
    cdef double* variance = &part[2, 0]
    cdef double covered
    copy_columns(moments, columns, part, False)
    copy_columns(counted[None, :], columns, weights, False)
    for t in range(columns.shape[0]):
        covered = weights[0, t] / weight
        variance[t] = (variance[t] + (1 - covered) * mean[t] * mean[t]) * covered
        mean[t] *= covered
    return result


def rare_norms(const double[:, ::1] moments not None, double rows, double weight, metric):
    """(the rare columns' part in the summed squares of the scaled rows, the other columns).

    A metric of None stands for ones.
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t d = moments.shape[1]
    cdef Py_ssize_t count = 0
    require(moments.shape[0] == 3, "need three moments for each column")
    cdef Flat scales = flat(numpy.ones(d + 1) if metric is None else metric, d + 1)
    cdef Arena arena = Arena()
    cdef double* squares = arena.doubles(d)
    for j in range(d):
        squares[j] = moments[1, j] * moments[1, j] + moments[2, j]
        count += not is_rare(moments[0, j], rows)
    common_array = numpy.empty(count, numpy.intp)
    cdef Py_ssize_t[::1] common = common_array
    cdef Py_ssize_t found = 0
    for j in range(d):
        if found == count:
            break
        if not is_rare(moments[0, j], rows):
            squares[j] = 0
            common[found] = j
            found += 1
    return dot(squares, scales.values, d) * weight, common_array


def shrink_widened(theta not None, metric not None, old_metric not None, old_mean not None):
    """A coefficient learnt while its column seemed narrow is far too large once it widens.

    Returns parameters with those scaled down about the old mean, or theta if there are none.
    """
    cdef Flat new = flat(metric, -1)
    cdef Flat old = flat(old_metric, new.size)
    cdef Py_ssize_t c, j
    cdef Py_ssize_t d = new.size - 1
    cdef Py_ssize_t widened = 0
    cdef double smaller, moved
    for j in range(d + 1):
        widened += WIDENED * new.values[j] < old.values[j]
    if not widened:
        return theta
    result = theta.copy()
    cdef double[:, ::1] out = result
    cdef const double[::1] mean = old_mean
    require(out.shape[1] == d + 1 and mean.shape[0] == d, "need one metric and mean per column")
    for c in range(out.shape[0]):
        moved = 0
        for j in range(d + 1):
            if WIDENED * new.values[j] < old.values[j]:
                smaller = out[c, j] * sqrt(new.values[j] / old.values[j])
                moved += (out[c, j] - smaller) * mean[j] if j < d else 0.0
                out[c, j] = smaller
        if new.values[d] > 0:
            out[c, d] += moved
    return result


cdef inline void raise_peaks(
    const Table* table, const real* values, Py_ssize_t row, double share, const double* centre,
    double* peaks
) noexcept nogil:
    cdef Py_ssize_t t, j
    cdef Py_ssize_t d = table.d
    cdef double x
    cdef const char* line = <const char*>values + row * table.row_step
    if table.sparse:
        for t in range(table.starts[row], table.starts[row + 1]):
            if table.long_indices:
                j = (<const long long*>table.columns)[t]
            else:
                j = (<const int*>table.columns)[t]
            x = values[t] - centre[j]
            peaks[j] = max(peaks[j], share * x * x)
    elif table.column_step == sizeof(real):  # a loop that the compiler can vectorise
        for j in range(d):
            x = (<const real*>line)[j] - centre[j]
            peaks[j] = max(peaks[j], share * x * x)
    else:
        for j in range(d):
            x = (<const real*>(line + j * table.column_step))[0] - centre[j]
            peaks[j] = max(peaks[j], share * x * x)


def slow_long_tails(
    Rows rows not None, const double[:, ::1] scores, const double[::1] centre,
    const double[::1] metric not None, double[::1] slowed not None, *, double mean,
):
    """Lowers `slowed` in place, for the columns whose entries reach beyond ORDINARY_PEAK.

    Under a log link, a row counts for less as its target and its prediction fall below `mean`.
    Without `scores` it changes nothing. Returns whether any column was, or could be, lowered.
    """
    cdef const Table* table = &rows.table
    cdef Py_ssize_t i, j
    cdef Py_ssize_t d = table.d
    cdef double share, excess, lower
    cdef bint is_lowered = False
    require(metric.shape[0] == slowed.shape[0] == d + 1, "need one metric per parameter")
    require(centre is None or centre.shape[0] == d, "need one centre per column")
    require(scores is None or scores.shape[0] == table.n, "need one score per row")
    require(table.y != NULL and table.origin == NULL, "need unshifted rows with targets")
    cdef Arena arena = Arena()
    cdef double* peaks = arena.zeros(d)
    cdef const double* centres = arena.zeros(d)
    if centre is not None:
        centres = &centre[0]
    for i in range(table.n):
        share = weight_of(table, i) > 0
        if scores is not None:
            share *= min(max(target_of(table, i), exp_of(scores[i, 0])) / mean, 1.0) ** 2
        if table.is_float32:
            raise_peaks(table, <const float*>table.values, i, share, centres, peaks)
        else:
            raise_peaks(table, <const double*>table.values, i, share, centres, peaks)
    for j in range(d):
        excess = peaks[j] * metric[j] / ORDINARY_PEAK
        # A power of four keeps the rare columns in few groups.
        lower = metric[j] / power_of_four_near(max(excess * excess, 1.0))
        if lower < slowed[j]:
            is_lowered = True
            if scores is not None:
                slowed[j] = lower
    return is_lowered


def kept_slow(const double[::1] metric not None, const double[::1] old_metric, double relief):
    """A copy of the metric, in which slowed columns regain no more than the factor `relief`."""
    cdef Py_ssize_t j
    result = numpy.array(metric)
    cdef double[::1] kept = result
    if old_metric is not None:
        require(old_metric.shape[0] == metric.shape[0], "need one metric per parameter")
        for j in range(metric.shape[0]):
            if 0 < 2 * old_metric[j] < metric[j]:
                kept[j] = min(relief * old_metric[j], metric[j])
    return result
