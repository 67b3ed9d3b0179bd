# The matrix product behind passes with many outputs: C += A B, on packed panels.
#
# A and B hold float32 or float64, which is also the precision of their products. C is float64.
# BLAS is no faster, and could not apply the loss between a pass's two products while they are
# in cache.
#
# Needs: runtime/vector.

from libc.string cimport memset

cdef enum:
    MOST_PANEL_ROWS = 6  # of C in registers; with GROUP vectors each, 24 of AVX-512's 32

cdef struct Product:
    # Steps are in entries. B's rows and C's are padded to whole vectors of B's type.
    const void* a
    Py_ssize_t a_row_step, a_column_step
    const void* b
    Py_ssize_t b_row_step
    double* c
    Py_ssize_t c_row_step
    Py_ssize_t rows, inner, columns


ctypedef fused panel_vec:
    float_vec
    vec


cdef inline Py_ssize_t lanes_of(const panel_vec* _b) noexcept nogil:
    return sizeof(panel_vec) // (sizeof(float) if panel_vec is float_vec else sizeof(double))


cdef inline void multiply_registers(
    const Product* product, const panel_vec* b, Py_ssize_t row, Py_ssize_t column, int n_rows,
    int n_vectors
) noexcept nogil:
    cdef panel_vec total[MOST_PANEL_ROWS * GROUP]
    cdef panel_vec line[GROUP]
    cdef Py_ssize_t t, at
    cdef Py_ssize_t lanes = lanes_of(b)
    cdef vec* out
    cdef int i, v, half
    memset(line, 0, sizeof(panel_vec))
    for i in range(n_rows):
        for v in range(n_vectors):
            total[i * GROUP + v] = line[0]
    b += column // lanes
    for t in range(product.inner):
        for v in range(n_vectors):
            line[v] = b[v]
        b += product.b_row_step // lanes
        for i in range(n_rows):
            at = (row + i) * product.a_row_step + t * product.a_column_step
            for v in range(n_vectors):
                if panel_vec is float_vec:
                    total[i * GROUP + v] += line[v] * (<const float*>product.a)[at]
                else:
                    total[i * GROUP + v] += line[v] * (<const double*>product.a)[at]
    for i in range(n_rows):
        out = <vec*>(product.c + (row + i) * product.c_row_step + column)
        for v in range(n_vectors):
            line[0] = total[i * GROUP + v]
            for half in range(lanes // LANES):
                if panel_vec is float_vec:
                    out[v * lanes // LANES + half] += widen(<const float*>line + half * LANES)
                else:
                    out[v] += line[0]


cdef inline void multiply_rows(
    const Product* product, const panel_vec* b, Py_ssize_t row, int n_rows
) noexcept nogil:
    cdef int widest = GROUP if LANES == 8 else 2  # what the registers hold
    cdef Py_ssize_t lanes = lanes_of(b)
    cdef Py_ssize_t column = 0
    while column + (widest - 1) * lanes < product.columns:
        multiply_registers(product, b, row, column, n_rows, widest)
        column += widest * lanes
    while column < product.columns:
        multiply_registers(product, b, row, column, n_rows, 1)
        column += lanes


cdef void multiply_typed(Product product, const panel_vec* b) noexcept nogil:
    cdef Py_ssize_t row = 0
    while row + MOST_PANEL_ROWS <= product.rows:
        multiply_rows(&product, b, row, MOST_PANEL_ROWS)
        row += MOST_PANEL_ROWS
    while row + 2 <= product.rows:
        multiply_rows(&product, b, row, 2)
        row += 2
    if row < product.rows:
        multiply_rows(&product, b, row, 1)


cdef inline void multiply(Product product, bint is_float32) noexcept nogil:
    if is_float32:
        multiply_typed[float_vec](product, <const float_vec*>product.b)
    else:
        multiply_typed[vec](product, <const vec*>product.b)
