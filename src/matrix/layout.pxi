# Where the kernels keep k x (d + 1) parameters, padded with zeros to whole vectors.
#
# Python's layout is plain: for each output its coefficients, then its intercept. Sparse rows with
# several outputs store the transpose, so that one entry of X meets all its outputs in one place.
# With one output they use Python's arrays as they are, which may be far larger than the rows.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, matrix/rows.

cdef enum:
    TRANSPOSED_COLUMNS = 32  # at a time: a transpose must stay in cache

cdef struct Layout:
    Py_ssize_t k, d, size
    Py_ssize_t output_step, column_step, intercepts


cdef Layout layout_for(const Table* table, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t step
    cdef Py_ssize_t d = table.d
    if table.sparse and k > 1:
        step = padded(k)
        return Layout(
            k=k, d=d, size=(d + 1) * step, output_step=1, column_step=step, intercepts=d * step
        )
    if table.sparse:
        return Layout(k=1, d=d, size=d + 1, output_step=d + 1, column_step=1, intercepts=d)
    step = padded(d) + LANES
    return Layout(k=k, d=d, size=k * step, output_step=step, column_step=1, intercepts=padded(d))


cdef inline Py_ssize_t intercept_at(const Layout* layout, Py_ssize_t c) noexcept nogil:
    return layout.intercepts + c * layout.output_step


cdef void convert_layout(
    const Layout* layout, double* inner, double* plain, bint inward
) noexcept nogil:
    """Copy from Python's plain layout to the kernels' inner one, or back."""
    cdef Py_ssize_t c, j
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t d = layout.d
    cdef Py_ssize_t step = layout.column_step
    cdef Py_ssize_t stretch = d if step == 1 else TRANSPOSED_COLUMNS
    cdef double* here
    cdef double* there
    while start < d:
        for c in range(layout.k):
            here = inner + c * layout.output_step
            there = plain + c * (d + 1)
            for j in range(start, min(start + stretch, d)):
                if inward:
                    here[j * step] = there[j]
                else:
                    there[j] = here[j * step]
        start += stretch
    for c in range(layout.k):
        if inward:
            inner[intercept_at(layout, c)] = plain[c * (d + 1) + d]
        else:
            plain[c * (d + 1) + d] = inner[intercept_at(layout, c)]


cdef double* to_layout(Arena arena, const Layout* layout, const double[:, ::1] plain) except? NULL:
    if plain is None:
        return NULL
    require(
        plain.shape[0] == layout.k and plain.shape[1] == layout.d + 1,
        "parameters must have one row per output and one column per feature, then the intercept",
    )
    if layout.k == 1 and layout.size == layout.d + 1:
        return <double*>&plain[0, 0]
    cdef double* inner = arena.zeros(layout.size)
    convert_layout(layout, inner, <double*>&plain[0, 0], True)
    return inner


cdef int from_layout(const Layout* layout, double* sums, double[:, ::1] out) except -1:
    require(out.shape[0] == layout.k and out.shape[1] == layout.d + 1, "out has the wrong shape")
    convert_layout(layout, sums, &out[0, 0], False)
    return 0
