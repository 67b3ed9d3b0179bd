# The machine's widest SIMD vector of doubles, and short loops over arrays: fill, sum, dot, axpy.
#
# Needs: nothing.

from libc.string cimport memset

cdef extern from * nogil:
    """
    #ifdef __GNUC__
    typedef double gd_vec __attribute__((vector_size(8 * GD_LANES), aligned(8), may_alias));
    typedef double gd_half __attribute__((vector_size(4 * GD_LANES), aligned(8), may_alias));
    #define gd_keep_nonzero(x, v) ((gd_vec)(((x) != 0) & (__typeof__((x) != 0))(v)))
    typedef float gd_floats __attribute__((vector_size(8 * GD_LANES), aligned(4), may_alias));
    typedef float gd_narrow __attribute__((vector_size(4 * GD_LANES), aligned(4), may_alias));
    #define gd_widen(values) __builtin_convertvector(*(const gd_narrow*)(values), gd_vec)
    #define gd_prefetch(address, locality) __builtin_prefetch(address, 0, locality)
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #else
    typedef double gd_vec, gd_half;
    #define gd_keep_nonzero(x, v) ((x) != 0 ? (v) : 0)
    typedef float gd_floats;
    #define gd_widen(values) ((double)*(values))
    #define gd_prefetch(address, locality)
    #endif
    """
    # Inlining is forced because it is what specialises a loop: a literal passed for a count
    # or a flag is folded away, so one source serves every loss, rule and block size.
    ctypedef double vec "gd_vec"
    ctypedef double half_vec "gd_half"
    ctypedef float float_vec "gd_floats"  # as many bytes as `vec`
    enum: LANES "GD_LANES"
    vec keep_nonzero "gd_keep_nonzero"(vec x, vec v)
    vec widen "gd_widen"(const float* values)
    void prefetch_to "gd_prefetch"(const void* address, int locality)

ctypedef fused real:
    float
    double

ctypedef fused index:
    int
    long long

cdef enum:
    CACHE_LINE = 64  # bytes
    MOST_LANES = 8  # in a vector of the widest build; as many doubles fill a cache line
    GROUP = 4  # lines or outputs that share each load: 4 x 4 sums take half of AVX-512's registers
    STRETCH = 64  # terms that a loop gathers on the stack before it sums them


cdef inline void prefetch(const void* address) noexcept nogil:
    prefetch_to(address, 3)


cdef inline vec load(const real* values) noexcept nogil:
    """float32 widens as it loads, so all arithmetic is float64."""
    cdef vec wide
    cdef int lane
    if real is double:
        return (<const vec*>values)[0]
    else:
        for lane in range(LANES):
            (<double*>&wide)[lane] = values[lane]
        return wide


cdef inline void store(double* values, vec v) noexcept nogil:
    (<vec*>values)[0] = v


cdef inline vec splat(double value) noexcept nogil:
    cdef vec zero
    memset(&zero, 0, sizeof(vec))
    return value - zero


cdef inline int folded_lanes() noexcept nogil:
    return 4 if LANES == 8 else LANES


cdef inline void store_folded(double* values, vec v) noexcept nogil:
    """Store at most four lanes with the sum of v's. Compilers add more than four poorly."""
    if LANES == 8:
        (<half_vec*>values)[0] = (<half_vec*>&v)[0] + (<half_vec*>&v)[1]
    else:
        store(values, v)


cdef inline double sum_folded(const double* v) noexcept nogil:
    if LANES >= 4:
        return (v[0] + v[2]) + (v[1] + v[3])
    return v[0] + v[1] if LANES == 2 else v[0]


cdef inline double total_of(vec v) noexcept nogil:
    cdef double folded[4]
    store_folded(folded, v)
    return sum_folded(folded)


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return (count + unit - 1) // unit * unit


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return round_up(count, LANES)


cdef inline Py_ssize_t clamp(Py_ssize_t value, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return max(low, min(value, high))


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    """Writes whole vectors: `values` must be padded."""
    cdef Py_ssize_t v
    for v in range(padded(count) // LANES):
        store(values + v * LANES, splat(value))


cdef inline double sum_padded(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    for v in range(padded(count) // LANES):
        total += load(values + v * LANES)
    return total_of(total)


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0)
    cdef vec odd = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= count:
        even += load(a + i) * load(b + i)
        odd += load(a + i + LANES) * load(b + i + LANES)
        i += 2 * LANES
    while i < count:
        rest += a[i] * b[i]
        i += 1
    even += odd
    return total_of(even) + rest


cdef inline void add_scaled(
    double* target, double factor, const double* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] += factor * source[i]
