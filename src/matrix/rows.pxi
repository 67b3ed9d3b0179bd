# Rows of X with their targets and weights, as the kernels see them: checked once, never copied.
#
# Needs: runtime/checks, runtime/vector.

cdef struct Table:
    Py_ssize_t n, d, stored
    bint sparse, is_float32, long_indices
    const char* values
    Py_ssize_t row_step, column_step  # dense, in bytes
    const char* columns  # sparse
    const long long* starts  # sparse
    const char* y  # n x outputs, or NULL
    Py_ssize_t outputs
    bint y_is_float32
    const double* weights  # or NULL
    const double* origin  # subtracted from dense rows as they are read, or NULL
    bint squared  # read each entry as its square


cdef inline Py_ssize_t item_size(bint is_float32) noexcept nogil:
    return sizeof(float) if is_float32 else sizeof(double)


cdef inline Py_ssize_t index_size(const Table* table) noexcept nogil:
    return sizeof(long long) if table.long_indices else sizeof(int)


cdef inline Py_ssize_t row_length(const Table* table) noexcept nogil:
    """Stored entries in a typical row."""
    return table.stored // max(table.n, 1) + 1 if table.sparse else table.d


cdef inline bint is_column_major(const Table* table) noexcept nogil:
    return not table.sparse and table.row_step == item_size(table.is_float32)


cdef inline double target_of(const Table* table, Py_ssize_t row) noexcept nogil:
    """For a table with one output."""
    return (<const float*>table.y)[row] if table.y_is_float32 else (<const double*>table.y)[row]


cdef inline double weight_of(const Table* table, Py_ssize_t row) noexcept nogil:
    return table.weights[row] if table.weights != NULL else 1.0


cdef class Rows:
    """A borrowed X with its targets and weights. `dense_rows` and `csr_rows` make one."""

    cdef Table table
    cdef list borrowed

    def __cinit__(self):
        self.borrowed = []


def dense_rows(
    X not None, y=None, const double[::1] weights=None, const double[::1] origin=None
):
    """X is a float32 or float64 array of any strides."""
    cdef Rows rows = Rows()
    rows.table.is_float32 = X.itemsize == sizeof(float)
    if rows.table.is_float32:
        borrow_dense[float](rows, X)
    else:
        borrow_dense[double](rows, X)
    if origin is not None:
        require(origin.shape[0] == rows.table.d, "need one origin per column")
        rows.borrowed.append(origin)
        rows.table.origin = &origin[0]
    borrow_response(rows, y, weights)
    return rows


def csr_rows(
    values not None, columns not None, const long long[::1] starts not None, Py_ssize_t d, y=None,
    const double[::1] weights=None,
):
    """The parts of a CSR matrix whose row bounds have been checked."""
    cdef Rows rows = Rows()
    cdef const unsigned char[::1] value_bytes = values.view("u1")
    cdef const unsigned char[::1] column_bytes = columns.view("u1")
    require(values.dtype.char in "fd" and columns.itemsize in (4, 8), "bad CSR types")
    rows.borrowed += [value_bytes, column_bytes, starts]
    rows.table.sparse = True
    rows.table.n = starts.shape[0] - 1
    rows.table.d = d
    rows.table.stored = starts[rows.table.n]
    rows.table.is_float32 = values.itemsize == sizeof(float)
    rows.table.long_indices = columns.itemsize == sizeof(long long)
    rows.table.values = <const char*>&value_bytes[0]
    rows.table.columns = <const char*>&column_bytes[0]
    rows.table.starts = &starts[0]
    borrow_response(rows, y, weights)
    return rows


cdef int borrow_response(Rows rows, y, const double[::1] weights) except -1:
    if y is not None:
        rows.table.y_is_float32 = y.itemsize == sizeof(float)
        if rows.table.y_is_float32:
            borrow_targets[float](rows, y)
        else:
            borrow_targets[double](rows, y)
    if weights is not None:
        require(weights.shape[0] == rows.table.n, "need one weight per row")
        rows.borrowed.append(weights)
        rows.table.weights = &weights[0]
    return 0


cdef int borrow_dense(Rows rows, const real[:, :] X) except -1:
    rows.borrowed.append(X)
    rows.table.n = X.shape[0]
    rows.table.d = X.shape[1]
    rows.table.values = <const char*>&X[0, 0]
    rows.table.row_step = X.strides[0]
    rows.table.column_step = X.strides[1] if X.shape[1] > 1 else sizeof(real)
    return 0


cdef int borrow_targets(Rows rows, const real[:, ::1] y) except -1:
    require(y.shape[0] == rows.table.n, "need one target per row")
    rows.borrowed.append(y)
    rows.table.y = <const char*>&y[0, 0]
    rows.table.outputs = y.shape[1]
    return 0


cdef struct Order:
    # The rows to visit: rows[0:count], or 0, 1, ... count - 1 where rows is NULL.
    const Py_ssize_t* rows
    Py_ssize_t count


cdef inline Py_ssize_t row_at(Order order, Py_ssize_t position) noexcept nogil:
    return order.rows[position] if order.rows != NULL else position


cdef Order checked_order(const Table* table, const Py_ssize_t[::1] rows) except *:
    if rows is None:
        return Order(NULL, table.n)
    cdef size_t largest = 0
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        largest = max(largest, <size_t>rows[i])
    if rows.shape[0] and largest >= <size_t>table.n:
        raise IndexError(f"rows holds {<Py_ssize_t>largest}, but X has {table.n} rows")
    return Order(&rows[0], rows.shape[0])
