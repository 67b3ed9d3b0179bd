# A centred and scaled copy of some dense rows, in float32 or float64, for BLAS to multiply.
#
# Needs: runtime/checks, runtime/vector, matrix/rows.

cdef enum:
    STRIDED_ROWS = 16  # copied side by side where a row is not contiguous: a cache line of float32

cdef struct Standardising:
    Order order
    const double* row_scale
    const double* centre
    const double* scale
    void* out
    bint is_narrow  # out holds float32


cdef inline void put(Standardising job, Py_ssize_t at, double x) noexcept nogil:
    if job.is_narrow:
        (<float*>job.out)[at] = <float>x
    else:
        (<double*>job.out)[at] = x


cdef void copy_scaled(const Table* table, Standardising job, const real* values) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t d = table.d
    cdef Py_ssize_t row_step = table.row_step // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t column_step = table.column_step // <Py_ssize_t>sizeof(real)
    cdef const real* row
    cdef double x, factor
    for i in range(job.order.count if column_step == 1 else 0):
        row = values + job.order.rows[i] * row_step
        factor = job.row_scale[i]
        for j in range(d):
            put(job, i * d + j, (row[j] - job.centre[j]) * job.scale[j] * factor)
    while column_step != 1 and first < job.order.count:
        for j in range(d):
            for i in range(first, min(first + STRIDED_ROWS, job.order.count)):
                x = values[job.order.rows[i] * row_step + j * column_step] - job.centre[j]
                put(job, i * d + j, x * job.scale[j] * job.row_scale[i])
        first += STRIDED_ROWS


def copy_standardised(
    Rows rows not None, const Py_ssize_t[::1] order not None, const double[::1] row_scale not None,
    const double[::1] centre not None, const double[::1] scale not None, out not None,
):
    """out[i] = row_scale[i] * (X[order[i]] - centre) * scale, for rows without an origin."""
    cdef const Table* table = &rows.table
    require(not table.sparse and table.origin == NULL, "need dense rows as they are stored")
    require(centre.shape[0] == scale.shape[0] == table.d, "need a centre and scale per column")
    require(row_scale.shape[0] == order.shape[0], "need a scale for each row")
    require(out.shape == (order.shape[0], table.d), "out has the wrong shape")
    cdef Standardising job = Standardising(
        order=checked_order(table, order), row_scale=&row_scale[0], centre=&centre[0],
        scale=&scale[0], out=NULL, is_narrow=out.itemsize == sizeof(float),
    )
    cdef float[:, ::1] narrow_out
    cdef double[:, ::1] wide_out
    if job.is_narrow:
        narrow_out = out
        job.out = &narrow_out[0, 0]
    else:
        wide_out = out
        job.out = &wide_out[0, 0]
    with nogil:
        if table.is_float32:
            copy_scaled(table, job, <const float*>table.values)
        else:
            copy_scaled(table, job, <const double*>table.values)
