# Update rules (plain, momentum, Nesterov, AdaGrad, RMSProp, Adam), as one fused in-place loop.
#
# Needs: runtime/checks, runtime/vector, runtime/thread_pool.

from libc.math cimport pow, sqrt, sqrtf

cpdef enum RuleKind:
    PLAIN
    MOMENTUM
    NESTEROV
    ADAGRAD
    RMSPROP
    ADAM

cdef enum:
    UPDATE_BLOCKS = 16  # for threads to share, where each has at least SMALLEST_BLOCK entries

cdef struct Rule:
    int kind
    double first_decay, second_decay, epsilon, weight_decay
    double first_correction, second_correction  # Adam's, for the step at hand


cdef class UpdateRule:
    cdef Rule rule

    def __cinit__(
        self, int kind, *, double first_decay=0, double second_decay=0, double epsilon=0,
        double weight_decay=0,
    ):
        self.rule = Rule(
            kind=kind, first_decay=first_decay, second_decay=second_decay, epsilon=epsilon,
            weight_decay=weight_decay, first_correction=1, second_correction=1,
        )


cdef inline void set_bias_correction(Rule* rule, double step) noexcept nogil:
    """Adam's moments start at zero, and are scaled up to make up for it. `step` counts from 1."""
    if rule.kind == ADAM:
        rule.first_correction = 1 / (1 - pow(rule.first_decay, step))
        rule.second_correction = 1 / (1 - pow(rule.second_decay, step))


cdef inline bint keeps_first(int kind) noexcept nogil:
    return kind == MOMENTUM or kind == NESTEROV or kind == ADAM


cdef inline bint keeps_second(int kind) noexcept nogil:
    return kind == ADAGRAD or kind == RMSPROP or kind == ADAM


cdef inline real denominator(Rule rule, real second) noexcept nogil:
    second *= <real>rule.second_correction
    if real is float:
        return sqrtf(second) + <real>rule.epsilon
    else:
        return sqrt(second) + rule.epsilon


cdef inline double gain(Rule rule, const double* second, Py_ssize_t i) noexcept nogil:
    """How far a steady unit gradient moves parameter i at a rate of 1."""
    if keeps_second(rule.kind):
        return 1 / denominator(rule, second[i])
    return 1 / (1 - rule.first_decay)


cdef inline void apply_rule_of_kind(
    int kind, Rule rule, real rate, real* params, const real* gradient, real* first, real* second,
    Py_ssize_t count
) noexcept nogil:
    cdef real keep_first = <real>rule.first_decay
    cdef real add_first = <real>(1 - rule.first_decay)
    cdef real keep_second = <real>rule.second_decay
    cdef real add_second = <real>(1 - rule.second_decay)
    cdef real keep = <real>(1 - rate * rule.weight_decay)
    cdef real g, move
    cdef Py_ssize_t i
    rate *= <real>rule.first_correction
    for i in range(count):
        move = g = gradient[i]
        if keeps_first(kind):
            move = keep_first * first[i] + (add_first * g if kind == ADAM else g)
            first[i] = move
            if kind == NESTEROV:
                move = g + keep_first * move
        if keeps_second(kind):
            g = second[i] + g * g if kind == ADAGRAD else (
                keep_second * second[i] + add_second * g * g
            )
            second[i] = g
            move /= denominator(rule, g)
        params[i] = keep * params[i] - rate * move


cdef void apply_rule(
    Rule rule, real rate, real* params, const real* gradient, real* first, real* second,
    Py_ssize_t count
) noexcept nogil:
    if rule.kind == MOMENTUM:
        apply_rule_of_kind(MOMENTUM, rule, rate, params, gradient, first, second, count)
    elif rule.kind == NESTEROV:
        apply_rule_of_kind(NESTEROV, rule, rate, params, gradient, first, second, count)
    elif rule.kind == ADAGRAD:
        apply_rule_of_kind(ADAGRAD, rule, rate, params, gradient, first, second, count)
    elif rule.kind == RMSPROP:
        apply_rule_of_kind(RMSPROP, rule, rate, params, gradient, first, second, count)
    elif rule.kind == ADAM:
        apply_rule_of_kind(ADAM, rule, rate, params, gradient, first, second, count)
    else:
        apply_rule_of_kind(PLAIN, rule, rate, params, gradient, first, second, count)


cdef struct Update:
    Rule rule
    double rate
    bint is_float32
    Py_ssize_t count, block
    void* params
    const void* gradient
    void* first
    void* second


cdef inline void update_range(const Update* job, real* params, Py_ssize_t start) noexcept nogil:
    apply_rule(
        job.rule, <real>job.rate, params + start, <const real*>job.gradient + start,
        <real*>job.first + start, <real*>job.second + start, min(job.count - start, job.block),
    )


cdef void update_block(void* context, Py_ssize_t block, Py_ssize_t _thread) noexcept nogil:
    cdef const Update* job = <Update*>context
    if job.is_float32:
        update_range(job, <float*>job.params, block * job.block)
    else:
        update_range(job, <double*>job.params, block * job.block)


cdef int update_arrays(
    Update* job, real[::1] params, const real[::1] gradient, real[:, ::1] moments,
    Py_ssize_t threads
) except -1:
    cdef Py_ssize_t kept = keeps_first(job.rule.kind) + keeps_second(job.rule.kind)
    job.count = params.shape[0]
    require(gradient.shape[0] == job.count, "need one gradient per parameter")
    require(
        moments.shape[0] == kept and moments.shape[1] == job.count,
        "state was made by another optimizer or for other parameters",
    )
    job.params = &params[0]
    job.gradient = &gradient[0]
    job.first = job.second = &params[0]  # placeholders that a rule without moments never reads
    if kept:
        job.first = &moments[0, 0]
        job.second = &moments[kept - 1, 0]
    job.block = round_up(max(job.count // UPDATE_BLOCKS, SMALLEST_BLOCK), CACHE_LINE)
    parallel_for(update_block, job, (job.count + job.block - 1) // job.block, threads)
    return 0


def update(
    UpdateRule rule not None, params not None, gradient not None, moments not None,
    double rate, double step, Py_ssize_t threads,
):
    """One in-place step on flat float32 or float64 arrays."""
    cdef Update job
    job.rule = rule.rule
    job.rate = rate
    job.is_float32 = params.itemsize == sizeof(float)
    set_bias_correction(&job.rule, step)
    if job.is_float32:
        update_arrays[float](&job, params, gradient, moments, threads)
    else:
        update_arrays[double](&job, params, gradient, moments, threads)
