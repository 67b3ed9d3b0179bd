# The two loops of limited-memory BFGS, threaded for long vectors.

cdef enum:
    VECTOR_BLOCK = 1 << 13

cdef struct Combination:
    # target += factor * source, then target . probe, summed by blocks
    double* target
    const double* source
    const double* probe
    double factor
    Py_ssize_t size, blocks, threads
    double* sums


cdef void combine_block(void* context, Py_ssize_t block, Py_ssize_t _seat) noexcept nogil:
    cdef const Combination* job = <Combination*>context
    cdef Py_ssize_t start = block * VECTOR_BLOCK
    cdef Py_ssize_t count = min(job.size - start, VECTOR_BLOCK)
    if job.factor != 0:
        add_scaled(job.target + start, job.factor, job.source + start, count)
    job.sums[block] = dot(job.target + start, job.probe + start, count)


cdef Combination combination(
    Arena arena, double* target, Py_ssize_t size, Py_ssize_t threads
) except *:
    cdef Py_ssize_t blocks = (size + VECTOR_BLOCK - 1) // VECTOR_BLOCK
    return Combination(
        target, target, target, 0, size, blocks, min(threads, blocks // 2), arena.doubles(blocks)
    )


cdef double combine(Combination* job, const double* probe) noexcept:
    cdef double total = 0
    cdef Py_ssize_t block
    job.probe = probe
    if job.blocks == 1:  # too short to be worth releasing the GIL
        combine_block(job, 0, 0)
    else:
        share(combine_block, job, job.blocks, job.threads)
    for block in range(job.blocks):
        total += job.sums[block]
    return total


def inner_product(const double[::1] a not None, const double[::1] b not None, Py_ssize_t threads):
    require(a.shape[0] == b.shape[0], "wrong length")
    cdef Arena arena = Arena()
    cdef Combination job = combination(arena, <double*>&a[0], a.shape[0], threads)
    return combine(&job, &b[0])


def two_loops(
    const double[:, :, ::1] pairs not None, list order not None, list curvatures not None,
    vector, solve, Py_ssize_t threads,
):
    """The inverse curvature times `vector`, which is overwritten.

    pairs[order[i]] is a step and its change in gradient, oldest first, with their product in
    curvatures[i]. solve(vector) is the preconditioner.
    """
    cdef Py_ssize_t i, slot, size = pairs.shape[2], count = len(order)
    cdef Arena arena = Arena()
    cdef double* shares = arena.doubles(count)
    cdef double[::1] values = vector
    require(pairs.shape[1] == 2 and values.shape[0] == size and len(curvatures) == count, "shape")
    for slot in order:
        require(0 <= slot < pairs.shape[0], "no such pair")
    cdef Combination job = combination(arena, &values[0], size, threads)
    for i in range(count - 1, -1, -1):
        slot = order[i]
        shares[i] = combine(&job, &pairs[slot, 0, 0]) / <double>curvatures[i]
        job.factor, job.source = -shares[i], &pairs[slot, 1, 0]
    combine(&job, job.target)
    values = vector = solve(vector)
    require(values.shape[0] == size, "wrong length")
    job.target, job.factor = &values[0], 0
    for i in range(count):
        slot = order[i]
        job.factor = shares[i] - combine(&job, &pairs[slot, 1, 0]) / <double>curvatures[i]
        job.source = &pairs[slot, 0, 0]
    combine(&job, job.target)
    return vector
