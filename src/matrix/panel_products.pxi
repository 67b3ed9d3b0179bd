# A dense tile's two products with many outputs. The tile is packed by row and by column first.
#
# Needs: runtime/vector, runtime/arena, matrix/rows, matrix/tiles, matrix/layout, matrix/products,
#     matrix/panels.

from libc.math cimport fabs
from libc.string cimport memcpy, memset

cdef enum:
    # With fewer outputs, packing costs more than it saves.
    LEAST_FLOAT32_OUTPUTS = 16
    LEAST_FLOAT64_OUTPUTS = 64
    PANEL_BYTES = 1 << 18  # a packed tile stays in the L2 cache while the parameters stream past
    PANEL_ROW_UNIT = 64  # GROUP vectors of float32 on the widest build
    MOST_PANEL_TILE_ROWS = 256
    TRANSPOSED_ROWS = 8  # at a time

FEWEST_OUTPUTS_FOR_FLOAT32 = LEAST_FLOAT32_OUTPUTS
cdef double LEAST_FLOAT32 = 1e-20  # a smaller factor counts as 0: subnormal products are slow

cdef struct Panels:
    bint in_float32
    Py_ssize_t row_step, column_step
    void* by_row
    void* by_column
    void* factors


cdef inline bint suits_panels(const Table* table, Py_ssize_t k, bint in_float32) noexcept nogil:
    least = LEAST_FLOAT32_OUTPUTS if in_float32 else LEAST_FLOAT64_OUTPUTS
    return not table.sparse and k >= least


cdef Py_ssize_t rows_per_panel(const Layout* layout, bint in_float32) noexcept nogil:
    cdef Py_ssize_t row_bytes = max(layout.d * item_size(in_float32), layout.k * item_size(True))
    cdef Py_ssize_t rows = PANEL_BYTES // row_bytes // PANEL_ROW_UNIT * PANEL_ROW_UNIT
    return clamp(rows, PANEL_ROW_UNIT, MOST_PANEL_TILE_ROWS)


cdef inline Py_ssize_t odd_lines(Py_ssize_t count, Py_ssize_t item) noexcept nogil:
    """Entries in an odd number of cache lines, so that the rows fall into different sets."""
    return (round_up(count * item, CACHE_LINE) // CACHE_LINE | 1) * CACHE_LINE // item


cdef int prepare_panels(Panels* panels, Arena arena, const Tile* tile, bint in_float32) except -1:
    cdef Py_ssize_t item = item_size(in_float32)
    cdef Py_ssize_t d = tile.table.d
    panels.in_float32 = in_float32
    panels.row_step = odd_lines(d, item)
    panels.column_step = odd_lines(tile.capacity, item)
    panels.by_row = arena.zeros(tile.capacity * panels.row_step * item // sizeof(double))
    panels.by_column = arena.zeros(d * panels.column_step * item // sizeof(double))
    panels.factors = arena.take(tile.k * tile.capacity * sizeof(float) * in_float32)
    return 0


cdef void narrow(float* target, const double* source, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = <float>(0.0 if fabs(source[i]) < LEAST_FLOAT32 else source[i])


cdef const double* with_narrowed_copy(
    Arena arena, const Layout* layout, const double* params
) except? NULL:
    if params == NULL:
        return NULL
    cdef double* both = arena.doubles(layout.size + layout.size // 2 + 1)
    memcpy(both, params, layout.size * sizeof(double))
    narrow(<float*>(both + layout.size), params, layout.size)
    return both


cdef inline void copy_line(real* target, const Tile* tile, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t j
    cdef const char* line = tile.lines[i]
    if tile.is_float32:
        for j in range(tile.table.d):
            target[j] = (<const float*>line)[j]
    else:
        for j in range(tile.table.d):
            target[j] = <real>(<const double*>line)[j]


cdef void pack_panels_as(const Panels* panels, const Tile* tile, real* by_row) noexcept nogil:
    cdef real* by_column = <real*>panels.by_column
    cdef Py_ssize_t i, j
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t row_step = panels.row_step
    cdef Py_ssize_t column_step = panels.column_step
    while first < tile.count:
        for i in range(first, first + TRANSPOSED_ROWS):
            if i < tile.count:
                copy_line(by_row + i * row_step, tile, i)
            else:
                memset(by_row + i * row_step, 0, row_step * sizeof(real))
        for j in range(tile.table.d):
            for i in range(TRANSPOSED_ROWS):
                by_column[j * column_step + first + i] = by_row[(first + i) * row_step + j]
        first += TRANSPOSED_ROWS


cdef void pack_panels(const Panels* panels, const Tile* tile) noexcept nogil:
    if panels.in_float32:
        pack_panels_as(panels, tile, <float*>panels.by_row)
    else:
        pack_panels_as(panels, tile, <double*>panels.by_row)


cdef void panel_matvec(
    const Panels* panels, const Tile* tile, const Layout* layout, const double* params, double* z
) noexcept nogil:
    """`matvec_tile`. In float32, the parameters are followed by their narrowed copy."""
    cdef Product product = Product(
        a=params + layout.size * panels.in_float32, a_row_step=layout.output_step, a_column_step=1,
        b=panels.by_column, b_row_step=panels.column_step,
        c=z, c_row_step=tile.capacity,
        rows=layout.k, inner=layout.d, columns=tile.count,
    )
    start_scores(tile, layout, params, z)
    multiply(product, panels.in_float32)


cdef void panel_rmatvec(
    const Panels* panels, const Tile* tile, const Layout* layout, const double* r, double* sums
) noexcept nogil:
    """`rmatvec_tile`"""
    cdef Product product = Product(
        a=r, a_row_step=tile.capacity, a_column_step=1,
        b=panels.by_row, b_row_step=panels.row_step,
        c=sums, c_row_step=layout.output_step,
        rows=layout.k, inner=tile.count, columns=layout.d,
    )
    sum_intercepts(tile, layout, r, sums)
    if panels.in_float32:
        narrow(<float*>panels.factors, r, layout.k * tile.capacity)
        product.a = panels.factors
    multiply(product, panels.in_float32)
