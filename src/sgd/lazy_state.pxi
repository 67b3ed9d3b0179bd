# The running numbers of lazy steps.

from libc.string cimport memset

cdef struct Lazy:
    Py_ssize_t groups
    const int* group_of
    const double* metric
    double* factor
    double* factors
    double* threshold
    double* stride  # what a unit of gradient takes from v in the step at hand
    double* lag  # what it adds to u
    bint is_large  # the parameters do not stay in cache
    Py_ssize_t centred
    long long* centre_columns
    double* centre_values  # negated
    double* slopes  # of a batch, k for each row, then their sums
    double* padded_slopes  # of one row
    double* offsets

cdef enum Variant:
    # What a row's loop must do; the loops are compiled for the common combinations.
    GROUPED = 1
    AVERAGED = 2
    SHRUNK = 4  # by L1
    SEVERAL = 8  # outputs


cdef Py_ssize_t group_columns(const Epoch* epoch, int* group_of, int* firsts) noexcept nogil:
    """Returns the number of groups. Only powers of two are shared by many columns."""
    cdef int by_level[LEVELS]
    cdef int group, groups = 0
    cdef Py_ssize_t j, level
    cdef const double* metric = epoch.descent.metric
    cdef Py_ssize_t step = epoch.layout.column_step
    memset(by_level, -1, sizeof(by_level))
    for j in range(epoch.layout.d):
        level = level_of(metric[j * step])
        group = by_level[level]
        if group < 0:
            group, firsts[groups] = groups, j
            groups += 1
            if level != UNEVEN:
                by_level[level] = group
        group_of[j] = group
    return groups


cdef int prepare_lazy(Lazy* lazy, Arena arena, const Epoch* epoch) except -1:
    cdef Py_ssize_t j, i, group, d = epoch.layout.d, k = epoch.layout.k
    require(d < 2147483647, "too many columns for lazy steps")
    cdef int* group_of = <int*>arena.take(2 * d * sizeof(int))
    cdef Py_ssize_t groups = group_columns(epoch, group_of, group_of + d)
    cdef double* metric = arena.zeros(6 * groups)
    lazy.groups, lazy.group_of, lazy.metric, lazy.centred = groups, group_of, metric, 0
    lazy.factor, lazy.factors = metric + groups, metric + 2 * groups
    lazy.threshold, lazy.stride = metric + 3 * groups, metric + 4 * groups
    lazy.lag = metric + 5 * groups
    lazy.slopes = arena.doubles(epoch.batch_size * k)
    lazy.padded_slopes, lazy.offsets = arena.zeros(padded(k)), arena.zeros(padded(k))
    lazy.is_large = epoch.layout.size * sizeof(double) > CACHED_BYTES // 8
    for group in range(groups):
        i = group_of[d + group] * epoch.layout.column_step
        metric[group], lazy.factor[group] = epoch.descent.metric[i], 1
        if epoch.descent.l1 > 0:
            lazy.threshold[group] = epoch.descent.threshold[i]
    if epoch.centre == NULL:
        return 0
    lazy.centre_columns = <long long*>arena.take(d * sizeof(long long))
    lazy.centre_values = arena.doubles(d)
    for j in range(d):
        if epoch.centre[j * epoch.layout.column_step] != 0:
            lazy.centre_columns[lazy.centred] = j
            lazy.centre_values[lazy.centred] = -epoch.centre[j * epoch.layout.column_step]
            lazy.centred += 1
    return 0


cdef inline void fold_groups(
    const Descent* descent, const Lazy* lazy, Py_ssize_t d, Py_ssize_t k, Py_ssize_t step
) noexcept nogil:
    cdef double* v = descent.position
    cdef double* u = descent.total
    cdef Py_ssize_t c, j
    for j in range(d):
        for c in range(k):
            if u != NULL:
                u[j * step + c] += lazy.factors[lazy.group_of[j]] * v[j * step + c]
            v[j * step + c] *= lazy.factor[lazy.group_of[j]]


cdef void settle(const Epoch* epoch, Lazy* lazy) noexcept nogil:
    """Fold the groups' running numbers into the arrays, and start them afresh."""
    cdef const Descent* descent = &epoch.descent
    cdef Py_ssize_t group
    if epoch.layout.k == 1:
        fold_groups(descent, lazy, epoch.layout.d, 1, 1)
    else:
        fold_groups(descent, lazy, epoch.layout.d, epoch.layout.k, epoch.layout.column_step)
    for group in range(lazy.groups):
        lazy.threshold[group] *= lazy.factor[group]
        lazy.factor[group], lazy.factors[group] = 1, 0


cdef inline void decay_groups(
    const Epoch* epoch, Lazy* lazy, double rate, double share, int variant
) noexcept nogil:
    cdef double decay = rate * epoch.descent.l2, pull = rate * epoch.descent.l1, inverse
    # The total cancels to a share `factor` of its parts, so it needs settling much sooner.
    cdef double smallest = 1e-4 if epoch.descent.total != NULL else 1e-50
    cdef double* factor = lazy.factor
    cdef const double* metric = lazy.metric
    cdef Py_ssize_t group, faded = 0, groups = lazy.groups if variant & GROUPED else 1
    for group in range(groups):
        factor[group] *= 1 - decay * metric[group]
        faded += factor[group] < smallest
    if faded:
        settle(epoch, lazy)
    for group in range(groups):
        inverse = metric[group] / factor[group]
        lazy.threshold[group] += pull * inverse
        lazy.stride[group] = rate * share * inverse
    if variant & AVERAGED and epoch.descent.total != NULL:
        for group in range(groups):
            lazy.lag[group] = lazy.factors[group] * lazy.stride[group]
            lazy.factors[group] += factor[group]
