# The state of lazy (just-in-time) updates, which put off the penalties on untouched columns.
#
# Columns with the same metric form a group that L2 decays at one rate. Each group keeps a running
# factor, the sum of those factors and an L1 threshold. With v and u stored in place of the
# position and the total of the iterates:
#     position = factor * v
#     weight = factor * soft_threshold(v, threshold)
#     total = u + factor_sum * v
#
# Needs: runtime/checks, runtime/vector, runtime/arena, matrix/prefetch, model/scaling, sgd/step,
#     sgd/epoch.

from libc.limits cimport INT_MAX
from libc.string cimport memset

# The groups are flushed when a factor falls below this, long before v could overflow.
cdef double LEAST_FACTOR = 1e-50
# The total cancels to `factor` times its parts, so with averaging: four digits lost at most.
cdef double LEAST_AVERAGED_FACTOR = 1e-4

cdef struct LazyState:
    Py_ssize_t groups
    const int* group_of
    const double* metric
    double* factor
    double* factor_sum
    double* threshold
    double* v_step  # what a unit of gradient takes from v in the step at hand
    double* u_step  # what it adds to u
    bint is_large  # the parameters do not stay in cache
    Py_ssize_t centred  # columns that have a centre
    long long* centre_columns
    double* centre_values  # negated
    double* slopes  # of a batch, k for each row
    double* padded_slopes  # of one row
    double* offsets  # for each output: the score of an empty row, then the batch's summed slope

cdef enum Variant:
    # What a row's loop must do; the loops are compiled for the common combinations.
    GROUPED = 1  # there may be more than one group
    AVERAGED = 2
    WITH_L1 = 4
    MULTI_OUTPUT = 8


cdef Py_ssize_t group_columns(const Epoch* epoch, int* group_of, int* firsts) noexcept nogil:
    """Returns the number of groups. Only powers of two are shared by many columns."""
    cdef int by_exponent[EXPONENTS]
    cdef int group
    cdef int groups = 0
    cdef Py_ssize_t j, exponent
    cdef const double* metric = epoch.sgd.metric
    memset(by_exponent, -1, sizeof(by_exponent))
    for j in range(epoch.layout.d):
        exponent = exponent_of(metric[j])
        group = by_exponent[exponent]
        if group < 0:
            group = groups
            firsts[groups] = j
            groups += 1
            if exponent != NO_EXPONENT:
                by_exponent[exponent] = group
        group_of[j] = group
    return groups


cdef int prepare_lazy(LazyState* lazy, Arena arena, const Epoch* epoch) except -1:
    cdef Py_ssize_t j, group
    cdef Py_ssize_t d = epoch.layout.d
    cdef Py_ssize_t k = epoch.layout.k
    require(d < INT_MAX, "too many columns for lazy steps")
    cdef int* group_of = <int*>arena.take(2 * d * sizeof(int))
    cdef Py_ssize_t groups = group_columns(epoch, group_of, group_of + d)
    cdef double* metric = arena.zeros(6 * groups)  # then the five other numbers of each group
    lazy.groups = groups
    lazy.group_of = group_of
    lazy.metric = metric
    lazy.centred = 0
    lazy.factor = metric + groups
    lazy.factor_sum = metric + 2 * groups
    lazy.threshold = metric + 3 * groups
    lazy.v_step = metric + 4 * groups
    lazy.u_step = metric + 5 * groups
    lazy.slopes = arena.doubles(epoch.batch_size * k)
    lazy.padded_slopes = arena.zeros(padded(k))
    lazy.offsets = arena.zeros(padded(k))
    lazy.is_large = epoch.layout.size * sizeof(double) > SCATTERED_CACHED_BYTES
    for group in range(groups):
        j = group_of[d + group]
        metric[group] = epoch.sgd.metric[j]
        lazy.factor[group] = 1
        if epoch.sgd.l1 > 0:
            lazy.threshold[group] = epoch.sgd.threshold[j * epoch.layout.column_step]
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
    const SGDView* sgd, const LazyState* lazy, Py_ssize_t d, Py_ssize_t step
) noexcept nogil:
    cdef double* v = sgd.position
    cdef double* u = sgd.total
    cdef Py_ssize_t c, j
    cdef double factor, factor_sum
    for j in range(d):
        factor = lazy.factor[lazy.group_of[j]]
        factor_sum = lazy.factor_sum[lazy.group_of[j]]
        if u != NULL:
            add_scaled(u + j * step, factor_sum, v + j * step, step)
        for c in range(step):
            v[j * step + c] *= factor


cdef void flush_groups(const Epoch* epoch, LazyState* lazy) noexcept nogil:
    """Fold the groups' running numbers into the arrays, and start them afresh."""
    cdef const SGDView* sgd = &epoch.sgd
    cdef Py_ssize_t group
    if epoch.layout.k == 1:
        fold_groups(sgd, lazy, epoch.layout.d, 1)
    else:
        fold_groups(sgd, lazy, epoch.layout.d, epoch.layout.column_step)
    for group in range(lazy.groups):
        lazy.threshold[group] *= lazy.factor[group]
        lazy.factor[group] = 1
        lazy.factor_sum[group] = 0


cdef inline void decay_groups(
    const Epoch* epoch, LazyState* lazy, double rate, double gradient_scale, int variant
) noexcept nogil:
    cdef double inverse
    cdef double decay = rate * epoch.sgd.l2
    cdef double l1_step = rate * epoch.sgd.l1
    cdef double smallest = LEAST_AVERAGED_FACTOR if epoch.sgd.total != NULL else LEAST_FACTOR
    cdef double* factor = lazy.factor
    cdef const double* metric = lazy.metric
    cdef Py_ssize_t group
    cdef Py_ssize_t too_small = 0
    cdef Py_ssize_t groups = lazy.groups if variant & GROUPED else 1
    for group in range(groups):
        factor[group] *= 1 - decay * metric[group]
        too_small += factor[group] < smallest
    if too_small:
        flush_groups(epoch, lazy)
    for group in range(groups):
        inverse = metric[group] / factor[group]
        lazy.threshold[group] += l1_step * inverse
        lazy.v_step[group] = rate * gradient_scale * inverse
    if variant & AVERAGED and epoch.sgd.total != NULL:
        for group in range(groups):
            lazy.u_step[group] = lazy.factor_sum[group] * lazy.v_step[group]
            lazy.factor_sum[group] += factor[group]
