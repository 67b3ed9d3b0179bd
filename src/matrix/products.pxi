# The two products of a tile with the parameters: matvec (X w) and rmatvec (X' r).
# A column-major tile is the transpose of a row-major one, so it swaps the two loops over lines.
#
# Needs: runtime/vector, matrix/prefetch, matrix/tiles, matrix/layout, matrix/lines.

cdef enum:
    STREAMED_COLUMNS = 8  # read together: the hardware streams only a few columns at a time
    ENTRIES_AHEAD = 8  # how early a sparse entry's parameters are prefetched, with several outputs


cdef inline void row_product(
    Tile* tile, const real** lines, const Layout* layout, double* params, double* per_row,
    bint transposed, Py_ssize_t k, Fetch how
) noexcept nogil:
    cdef Py_ssize_t d = layout.d
    cdef Py_ssize_t step = layout.output_step
    cdef Py_ssize_t capacity = tile.capacity
    cdef Lookahead ahead = Lookahead(lines=tile.ahead, how=how, stride=LANES * sizeof(real), skip=0)
    if transposed:
        axpy_lines(
            lines, ahead, tile.count, d, Factors(values=per_row, output_step=capacity, line_step=1),
            k, params, step, False,
        )
        return
    if tile.read_twice and k == 1:
        ahead.stride //= 2
        ahead.skip = padded(d) // LANES * ahead.stride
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
    cdef Py_ssize_t j = 0
    cdef Py_ssize_t d = layout.d
    cdef Py_ssize_t k = layout.k
    cdef Py_ssize_t step = layout.output_step
    cdef Py_ssize_t count = tile.count
    cdef Py_ssize_t capacity = tile.capacity
    cdef Lookahead none = no_lookahead()
    if transposed:
        dot_lines(lines, none, d, count, per_row, capacity, k, params, step)
        return
    while j < d:
        axpy_lines(
            lines + j, none, min(d - j, STREAMED_COLUMNS), count,
            Factors(values=params + j, output_step=step, line_step=1), k, per_row, capacity, False,
        )
        j += STREAMED_COLUMNS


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
        for v in range(0 if t + ENTRIES_AHEAD >= length else (step - 1) // MOST_LANES + 1):
            prefetch(params + columns[t + ENTRIES_AHEAD] * step + MOST_LANES * v)
        x = splat(entry(values, t, squared))
        column = <vec*>(params + columns[t] * step)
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
            prefetch_entries(tile, i)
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
    if tile.is_float32:
        typed_product(tile, <const float**>tile.lines, layout, params, per_row, transposed)
    else:
        typed_product(tile, <const double**>tile.lines, layout, params, per_row, transposed)


cdef inline void start_scores(
    const Tile* tile, const Layout* layout, const double* params, double* z
) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(layout.k):
        fill(z + c * tile.capacity, tile.count, params[intercept_at(layout, c)])


cdef inline void sum_intercepts(
    const Tile* tile, const Layout* layout, const double* r, double* sums
) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(layout.k):
        sums[intercept_at(layout, c)] += sum_padded(r + c * tile.capacity, tile.count)


cdef void matvec_tile(
    Tile* tile, const Layout* layout, const double* params, double* z
) noexcept nogil:
    """z[c, i] = x_i . w_c + b_c"""
    start_scores(tile, layout, params, z)
    product(tile, layout, <double*>params, z, False)


cdef void rmatvec_tile(Tile* tile, const Layout* layout, double* r, double* sums) noexcept nogil:
    """sums[c] += sum over i of r[c, i] * (x_i, 1), for r padded with zeros"""
    sum_intercepts(tile, layout, r, sums)
    product(tile, layout, sums, r, True)
