# The two products of a tile with the parameters: scores (X w) and their transpose (X' r).
#
# Both are built from two loops over lines: `dot_lines` and `combine_lines`. A column-major tile
# is the transpose of a row-major one, so it uses the same two loops the other way round.
# Where both run, each prefetches half of the lines to come, so that memory is never idle.

cdef enum:
    GROUP = 4  # lines or outputs that share each load
    STRETCH = 64  # lines whose lane sums are folded together

cdef struct Lookahead:
    const char** lines
    Fetch how
    Py_ssize_t pace  # bytes to prefetch for each vector read
    Py_ssize_t skip  # bytes of each line that are left to the other loop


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
                fetch(ahead.lines[first + i] + ahead.skip + v * ahead.pace, ahead.how)
        for c in range(n_outputs):
            factor = load(factors + c * factor_step + v * LANES)
            for i in range(n_lines):
                total[c][i] += x[i] * factor
    for i in range(n_lines):
        if ahead.how != NO_FETCH:
            fetch(ahead.lines[first + i] + ahead.skip + vectors * ahead.pace - 1, ahead.how)
        for c in range(n_outputs):
            store(sums + (c * STRETCH + i) * LANES, total[c][i])


cdef inline void dot_outputs(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t vectors,
    const double* factors, Py_ssize_t factor_step, double* out, Py_ssize_t out_step, int n_outputs
) noexcept nogil:
    cdef double sums[GROUP * STRETCH * LANES]
    cdef Py_ssize_t c, i, some, first = 0
    while first < count:
        i, some = 0, min(count - first, STRETCH)
        while i + GROUP <= some:
            dot_group(
                lines, ahead, first + i, vectors, factors, factor_step, sums + i * LANES, GROUP,
                n_outputs,
            )
            i += GROUP
        while i < some:
            dot_group(
                lines, ahead, first + i, vectors, factors, factor_step, sums + i * LANES, 1,
                n_outputs,
            )
            i += 1
        for c in range(n_outputs):
            for i in range(some):
                out[c * out_step + first + i] += sum_lanes(sums + (c * STRETCH + i) * LANES)
        first += some


cdef inline void dot_lines(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t length,
    const double* factors, Py_ssize_t factor_step, Py_ssize_t k, double* out, Py_ssize_t out_step
) noexcept nogil:
    """out[c, i] += lines[i] . factors[c]"""
    cdef int together = GROUP if LANES == 8 else 2  # what the registers hold
    cdef Py_ssize_t c = 0, vectors = padded(length) // LANES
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


cdef inline void combine_line(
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


cdef inline void combine_group(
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
            combine_line(total, lines, ahead, i, offset, factors, n_vectors, 1)
            combine_line(total + GROUP, lines, ahead, i + 1, offset, factors, n_vectors, 1)
            i += 2
        for v in range(n_vectors):
            total[v] += total[GROUP + v]
    while i < count:
        combine_line(total, lines, ahead, i, offset, factors, n_vectors, n_outputs)
        i += 1
    for c in range(n_outputs):
        for v in range(n_vectors):
            (<vec*>(out + c * out_step))[v] += total[c * GROUP + v]


cdef inline void combine_outputs(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t offset, Factors factors,
    Py_ssize_t k, double* out, Py_ssize_t out_step, int n_vectors
) noexcept nogil:
    cdef Py_ssize_t c = 0
    while c + GROUP <= k:
        combine_group(lines, ahead, count, offset, factors, c, out, out_step, n_vectors, GROUP)
        c += GROUP
    while c < k:
        combine_group(lines, ahead, count, offset, factors, c, out, out_step, n_vectors, 1)
        c += 1


cdef inline void combine_lines(
    const real** lines, Lookahead ahead, Py_ssize_t count, Py_ssize_t length, Factors factors,
    Py_ssize_t k, double* out, Py_ssize_t out_step, bint upper_triangle
) noexcept nogil:
    """out[c, :] += sum over i of factors[c, i] * lines[i]"""
    cdef int widest = GROUP if LANES == 8 or k == 1 else 3  # what the registers hold
    cdef Py_ssize_t vectors, outputs = k, offset = 0
    while offset < length:
        vectors = min(padded(length - offset) // LANES, widest)
        if upper_triangle:
            outputs = min(k, offset + vectors * LANES)
        if vectors == GROUP:
            combine_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, GROUP)
        elif vectors == 3:
            combine_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 3)
        elif vectors == 2:
            combine_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 2)
        else:
            combine_outputs(lines, ahead, count, offset, factors, outputs, out, out_step, 1)
        offset += vectors * LANES


cdef inline void row_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed, Py_ssize_t k, Fetch how
) noexcept nogil:
    cdef Py_ssize_t d = layout.d, step = layout.output_step, capacity = tile.capacity
    cdef Lookahead ahead = Lookahead(tile.ahead, how, LANES * sizeof(real), 0)
    if transposed:
        combine_lines(
            lines, ahead, tile.count, d, Factors(per_row, capacity, 1), k, params, step, False
        )
        return
    if tile.read_twice and k == 1:
        ahead.pace //= 2
        ahead.skip = padded(d) // LANES * ahead.pace
    dot_lines(lines, ahead, tile.count, d, params, step, k, per_row, capacity)


cdef void one_output_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed
) noexcept nogil:
    if tile.fetch == STREAM:
        row_product(tile, lines, layout, params, per_row, transposed, 1, STREAM)
    elif tile.fetch == KEEP:
        row_product(tile, lines, layout, params, per_row, transposed, 1, KEEP)
    else:
        row_product(tile, lines, layout, params, per_row, transposed, 1, NO_FETCH)


cdef void several_outputs_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed
) noexcept nogil:
    if tile.fetch == NO_FETCH or transposed:
        row_product(tile, lines, layout, params, per_row, transposed, layout.k, NO_FETCH)
    else:
        row_product(tile, lines, layout, params, per_row, False, layout.k, KEEP)


cdef void column_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed
) noexcept nogil:
    cdef Py_ssize_t j = 0, d = layout.d, k = layout.k, step = layout.output_step
    cdef Py_ssize_t count = tile.count, capacity = tile.capacity
    cdef Lookahead none = Lookahead(NULL, NO_FETCH, 0, 0)
    if transposed:
        dot_lines(lines, none, d, count, per_row, capacity, k, params, step)
        return
    while j < d:  # the hardware streams only a few columns at a time
        combine_lines(
            lines + j, none, min(d - j, 8), count, Factors(params + j, step, 1), k, per_row,
            capacity, False,
        )
        j += 8


cdef inline double entry(const real* values, Py_ssize_t t, bint squared) noexcept nogil:
    cdef double x = values[t]
    return x * x if squared else x


cdef inline void sparse_row_product(
    const real* values, const index* columns, Py_ssize_t length, double* params, double* per_row,
    bint transposed, bint squared
) noexcept nogil:
    cdef double sums[GROUP]
    cdef double factor = per_row[0]
    cdef Py_ssize_t t = 0
    cdef int i
    if transposed:
        for t in range(length):
            params[columns[t]] += factor * entry(values, t, squared)
        return
    for i in range(GROUP):
        sums[i] = 0
    while t + GROUP <= length:
        for i in range(GROUP):
            sums[i] += entry(values, t + i, squared) * params[columns[t + i]]
        t += GROUP
    while t < length:
        sums[0] += entry(values, t, squared) * params[columns[t]]
        t += 1
    per_row[0] += (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void sparse_row_products(
    const real* values, const index* columns, Py_ssize_t length, double* params, Py_ssize_t step,
    double* per_output, bint transposed, bint squared
) noexcept nogil:
    cdef Py_ssize_t t, v
    cdef vec x
    cdef vec* column
    for t in range(length):
        x, column = splat(entry(values, t, squared)), <vec*>(params + columns[t] * step)
        for v in range(step // LANES):
            if transposed:
                column[v] += x * (<vec*>per_output)[v]
            else:
                (<vec*>per_output)[v] += x * column[v]


cdef void sparse_product(
    Tile* tile, const real** lines, const index** columns, const Layout* layout, double* params,
    double* per_row, bint transposed
) noexcept nogil:
    cdef Py_ssize_t i, c, length
    cdef bint squared = tile.table.squared
    for i in range(tile.count):
        length = tile.lengths[i]
        if tile.fetch != NO_FETCH and not (transposed and tile.read_twice):
            prefetch_entries(tile.table, tile.order, tile.start + i, tile.lookahead)
        if layout.k == 1 and squared:
            sparse_row_product(lines[i], columns[i], length, params, per_row + i, transposed, True)
        elif layout.k == 1:
            sparse_row_product(lines[i], columns[i], length, params, per_row + i, transposed, False)
        else:
            fill(tile.packed, layout.k, 0)
            for c in range(layout.k):
                tile.packed[c] = per_row[c * tile.capacity + i]
            sparse_row_products(
                lines[i], columns[i], length, params, layout.column_step, tile.packed, transposed,
                squared,
            )
            for c in range(layout.k):
                per_row[c * tile.capacity + i] = tile.packed[c]


cdef inline void typed_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed
) noexcept nogil:
    if tile.by_column:
        column_product(tile, lines, layout, params, per_row, transposed)
    elif not tile.table.sparse and layout.k == 1:
        one_output_product(tile, lines, layout, params, per_row, transposed)
    elif not tile.table.sparse:
        several_outputs_product(tile, lines, layout, params, per_row, transposed)
    elif tile.table.long_indices:
        sparse_product(
            tile, lines, <const long long**>tile.columns, layout, params, per_row, transposed
        )
    else:
        sparse_product(tile, lines, <const int**>tile.columns, layout, params, per_row, transposed)


cdef inline void product(
    Tile* tile, const Layout* layout, double* params, double* per_row, bint transposed
) noexcept nogil:
    if tile.single:
        typed_product(tile, <const float**>tile.lines, layout, params, per_row, transposed)
    else:
        typed_product(tile, <const double**>tile.lines, layout, params, per_row, transposed)


cdef void score_tile(
    Tile* tile, const Layout* layout, const double* params, double* z
) noexcept nogil:
    """z[c, i] = x_i . w_c + b_c"""
    cdef Py_ssize_t c
    for c in range(layout.k):
        fill(z + c * tile.capacity, tile.count, params[intercept_at(layout, c)])
    product(tile, layout, <double*>params, z, False)


cdef void spread_tile(Tile* tile, const Layout* layout, double* r, double* sums) noexcept nogil:
    """sums[c] += sum over i of r[c, i] * (x_i, 1), for r padded with zeros"""
    cdef Py_ssize_t c
    for c in range(layout.k):
        sums[intercept_at(layout, c)] += sum_padded(r + c * tile.capacity, tile.count)
    product(tile, layout, sums, r, True)
