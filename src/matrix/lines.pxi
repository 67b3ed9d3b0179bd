# The two inner loops over dense lines: their dot products, and their weighted sum (axpy).
#
# A line is a row, or a stretch of a column. Both loops are register-blocked: a group of lines or
# outputs shares each load. Where both run on the same lines, each prefetches half of those to
# come, so memory is never idle.
#
# Needs: runtime/vector, matrix/prefetch.

cdef struct Lookahead:
    const char** lines
    Fetch how
    Py_ssize_t stride  # bytes to prefetch for each vector read
    Py_ssize_t skip  # bytes of each line that are left to the other loop


cdef inline Lookahead no_lookahead() noexcept nogil:
    return Lookahead(lines=NULL, how=NO_FETCH, stride=0, skip=0)


cdef inline void dot_group(
    const real** lines, Lookahead ahead, Py_ssize_t first, Py_ssize_t vectors,
    const double* factors, Py_ssize_t factor_step, double* sums, int n_lines, int n_outputs
) noexcept nogil:
    cdef vec total[GROUP][GROUP]
    cdef vec x[GROUP]
    cdef vec factor
    cdef Py_ssize_t v
    cdef int i, c
    for c in range(n_outputs):
        for i in range(n_lines):
            total[c][i] = splat(0)
    for v in range(vectors):
        for i in range(n_lines):
            x[i] = load(lines[first + i] + v * LANES)
            if ahead.how != NO_FETCH:
                fetch(ahead.lines[first + i] + ahead.skip + v * ahead.stride, ahead.how)
        for c in range(n_outputs):
            factor = load(factors + c * factor_step + v * LANES)
            for i in range(n_lines):
                total[c][i] += x[i] * factor
    for i in range(n_lines):
        if ahead.how != NO_FETCH:
            fetch(ahead.lines[first + i] + ahead.skip + vectors * ahead.stride - 1, ahead.how)
        for c in range(n_outputs):
            store_folded(sums + (c * STRETCH + i) * folded_lanes(), total[c][i])


cdef inline void dot_outputs(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t vectors,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step, int n_outputs
) noexcept nogil:
    cdef double sums[GROUP * STRETCH * 4]  # a folded vector has at most four lanes
    cdef Py_ssize_t c, i, some
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t lanes = folded_lanes()
    while first < count:
        i = 0
        some = min(count - first, STRETCH)
        while i + GROUP <= some:
            dot_group(
                lines, ahead, first + i, vectors, factors, factor_step, sums + i * lanes, GROUP,
                n_outputs,
            )
            i += GROUP
        while i < some:
            dot_group(
                lines, ahead, first + i, vectors, factors, factor_step, sums + i * lanes, 1,
                n_outputs,
            )
            i += 1
        for c in range(n_outputs):
            for i in range(some):
                out[c * out_step + first + i] += sum_folded(sums + (c * STRETCH + i) * lanes)
        first += some


cdef inline void dot_lines(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t length,
    const double* factors, Py_ssize_t factor_step, Py_ssize_t k, double* out, Py_ssize_t out_step
) noexcept nogil:
    """out[c, i] += lines[i] . factors[c]"""
    cdef int together = GROUP if LANES == 8 else 2  # what the registers hold
    cdef Py_ssize_t c = 0
    cdef Py_ssize_t vectors = padded(length) // LANES
    while c + together <= k:
        dot_outputs(
            lines, ahead, count, vectors, factors + c * factor_step, factor_step,
            out + c * out_step, out_step, together,
        )
        c += together
    while c < k:
        dot_outputs(
            lines, ahead, count, vectors, factors + c * factor_step, factor_step,
            out + c * out_step, out_step, 1,
        )
        c += 1


cdef struct Factors:
    const double* values
    Py_ssize_t output_step, line_step


cdef inline void axpy_line(
    vec* total, const real** lines, Lookahead ahead, Py_ssize_t i, Py_ssize_t offset,
    Factors factors, int n_vectors, int n_outputs
) noexcept nogil:
    cdef vec x[GROUP]
    cdef vec factor
    cdef int v, c
    cdef const real* line = lines[i] + offset
    for v in range(n_vectors):
        x[v] = load(line + v * LANES)
        if ahead.how != NO_FETCH and v * LANES * sizeof(real) % (2 * CACHE_LINE) == 0:
            fetch(ahead.lines[i] + (offset + v * LANES) * sizeof(real) // 2, ahead.how)
    for c in range(n_outputs):
        factor = splat(factors.values[c * factors.output_step + i * factors.line_step])
        for v in range(n_vectors):
            total[c * GROUP + v] += x[v] * factor


cdef inline void axpy_group(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t offset, Factors factors,
    Py_ssize_t first, double* out, Py_ssize_t out_step, int n_vectors, int n_outputs
) noexcept nogil:
    cdef vec total[GROUP * GROUP]
    cdef Py_ssize_t i = 0
    cdef int v, c
    factors.values += first * factors.output_step
    out += first * out_step + offset
    for c in range(GROUP):
        for v in range(n_vectors):
            total[c * GROUP + v] = splat(0)
    if n_outputs == 1:  # too few sums to hide the latency of each, so odd lines get their own
        while i + 2 <= count:
            axpy_line(total, lines, ahead, i, offset, factors, n_vectors, 1)
            axpy_line(total + GROUP, lines, ahead, i + 1, offset, factors, n_vectors, 1)
            i += 2
        for v in range(n_vectors):
            total[v] += total[GROUP + v]
    while i < count:
        axpy_line(total, lines, ahead, i, offset, factors, n_vectors, n_outputs)
        i += 1
    for c in range(n_outputs):
        for v in range(n_vectors):
            (<vec*>(out + c * out_step))[v] += total[c * GROUP + v]


cdef inline void axpy_outputs(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t offset, Factors factors,
    Py_ssize_t k, double* out, Py_ssize_t out_step, int n_vectors
) noexcept nogil:
    cdef Py_ssize_t c = 0
    while c + GROUP <= k:
        axpy_group(lines, ahead, count, offset, factors, c, out, out_step, n_vectors, GROUP)
        c += GROUP
    while c < k:
        axpy_group(lines, ahead, count, offset, factors, c, out, out_step, n_vectors, 1)
        c += 1


cdef inline void axpy_lines(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t length, Factors factors,
    Py_ssize_t k, double* out, Py_ssize_t out_step, bint upper_triangle
) noexcept nogil:
    """out[c, :] += sum over i of factors[c, i] * lines[i]"""
    cdef int widest = GROUP if LANES == 8 or k == 1 else 3  # what the registers hold
    cdef Py_ssize_t vectors
    cdef Py_ssize_t outputs = k
    cdef Py_ssize_t offset = 0
    while offset < length:
        vectors = min(padded(length - offset) // LANES, widest)
        if upper_triangle:
            outputs = min(k, offset + vectors * LANES)
        if vectors == GROUP:
            axpy_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, GROUP)
        elif vectors == 3:
            axpy_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 3)
        elif vectors == 2:
            axpy_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 2)
        else:
            axpy_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 1)
        offset += vectors * LANES
