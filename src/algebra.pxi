# Small solvers that NumPy lacks, or would need a Python loop for.


def solve_factored(const double[:, ::1] lower not None, double[:, ::1] vectors not None):
    """Replace each row v by (L L')^-1 v."""
    cdef Py_ssize_t c, i, d = lower.shape[0]
    cdef double* v
    require(lower.shape[1] == d and vectors.shape[1] == d, "wrong shape")
    with nogil:
        for c in range(vectors.shape[0]):
            v = &vectors[c, 0]
            for i in range(d):
                v[i] = (v[i] - dot(&lower[i, 0], v, i)) / lower[i, i]
            for i in range(d - 1, -1, -1):
                v[i] /= lower[i, i]
                add_scaled(v, -v[i], &lower[i, 0], i)


def coordinate_descent(
    const double[:, ::1] matrix not None, const double[::1] l1 not None, double[::1] x not None,
    double[::1] gradient not None, Py_ssize_t sweeps,
):
    """Descend on a quadratic plus l1 . |x|, keeping `gradient` the quadratic's own at x."""
    cdef Py_ssize_t j, d = matrix.shape[0]
    cdef double moved
    require(matrix.shape[1] == l1.shape[0] == x.shape[0] == gradient.shape[0] == d, "wrong shape")
    with nogil:
        for _ in range(sweeps):
            for j in range(d):
                moved = shrink(x[j] - gradient[j] / matrix[j, j], l1[j] / matrix[j, j])
                if moved != x[j]:
                    add_scaled(&gradient[0], moved - x[j], &matrix[j, 0], d)
                    x[j] = moved


cdef enum:
    VECTOR_BLOCK = 1 << 15

cdef struct Combination:
    # target += factor * source, then the sums of target . probe by blocks
    double* target
    const double* source
    const double* probe
    double factor
    Py_ssize_t size
    double* sums


cdef void combine_block(void* context, Py_ssize_t block, Py_ssize_t _seat) noexcept nogil:
    cdef const Combination* job = <Combination*>context
    cdef Py_ssize_t start = block * VECTOR_BLOCK
    cdef Py_ssize_t count = min(job.size - start, VECTOR_BLOCK)
    if job.factor != 0:
        add_scaled(job.target + start, job.factor, job.source + start, count)
    job.sums[block] = dot(job.target + start, job.probe + start, count)


def add_then_dot(
    double[::1] target not None, double factor, const double[::1] source not None,
    const double[::1] probe not None, Py_ssize_t threads,
):
    """target += factor * source, and return target . probe: one step of the L-BFGS recursion."""
    cdef Py_ssize_t block, size = target.shape[0]
    cdef Py_ssize_t blocks = (size + VECTOR_BLOCK - 1) // VECTOR_BLOCK
    require(source.shape[0] == size and probe.shape[0] == size, "wrong length")
    cdef Arena arena = Arena()
    cdef Combination job = Combination(
        &target[0], &source[0], &probe[0], factor, size, arena.doubles(blocks)
    )
    share(combine_block, &job, blocks, threads)
    cdef double total = 0
    for block in range(blocks):
        total += job.sums[block]
    return total
