# Each column's mean and variance, and the columns' cross products (the Gram matrix).
#
# Sums are taken about a pivot, the shifted-data method, so that a large mean cancels few digits.
#
# Needs: runtime/checks, runtime/vector, matrix/prefetch, matrix/tiles, matrix/lines.

from libc.math cimport sqrt

import numpy

# Usable mean squares, some orders of magnitude inside the range of float64.
cdef double LARGEST_SQUARE = 1e290
cdef double SMALLEST_SQUARE = 1e-290
# Of the mean square: a smaller variance is within the rounding of the subtraction that gives it.
cdef double LEAST_RELATIVE_VARIANCE = 1e-15

cdef struct MomentSums:
    vec nonzero, first, second


cdef inline void accumulate(
    MomentSums* sums, vec x, vec pivot, vec weight, vec counted
) noexcept nogil:
    sums.nonzero += keep_nonzero(x, counted)
    x -= pivot
    sums.first += weight * x
    sums.second += weight * x * x


cdef inline void dense_moments(
    Tile* tile, const real** lines, const double* pivot, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Py_ssize_t d = tile.table.d
    cdef Py_ssize_t step = padded(d)
    cdef const double* weight = tile.weight
    cdef double* counted = tile.scratch
    cdef MomentSums sums
    cdef Fetch how = tile.fetch
    for i in range(padded(tile.count)):
        counted[i] = weight[i] > 0
    for j in range(d if tile.by_column else step // LANES):
        sums.nonzero = sums.first = sums.second = splat(0)
        if tile.by_column:
            for i in range(padded(tile.count) // LANES):
                accumulate(
                    &sums, load(lines[j] + i * LANES), splat(pivot[j]), load(weight + i * LANES),
                    load(counted + i * LANES),
                )
            out[j] += total_of(sums.nonzero)
            out[step + j] += total_of(sums.first)
            out[2 * step + j] += total_of(sums.second)
            continue
        for i in range(tile.count):
            fetch(<const real*>tile.ahead[i] + j * LANES, how)
            accumulate(
                &sums, load(lines[i] + j * LANES), load(pivot + j * LANES), splat(weight[i]),
                splat(counted[i]),
            )
        (<vec*>out)[j] += sums.nonzero
        (<vec*>(out + step))[j] += sums.first
        (<vec*>(out + 2 * step))[j] += sums.second


cdef inline void sparse_moments(
    Tile* tile, const real** lines, const index** columns, double* out
) noexcept nogil:
    cdef Py_ssize_t i, t
    cdef double x, weight
    cdef double* sums
    cdef const real* values
    cdef const index* places
    for i in range(tile.count):
        weight = tile.weight[i]
        values = lines[i]
        places = columns[i]
        prefetch_entries(tile, i)
        for t in range(tile.lengths[i]):
            x = values[t]
            sums = out + 3 * <Py_ssize_t>places[t]
            sums[0] += 1.0 if x != 0 and weight > 0 else 0.0
            sums[1] += weight * x
            sums[2] += weight * x * x


cdef inline Py_ssize_t centre_sums(
    const double* sums, Py_ssize_t column_step, Py_ssize_t step, Py_ssize_t d, const double* pivot,
    double weight, double* out
) noexcept nogil:
    """Turn the sums into column_moments' answer."""
    cdef Py_ssize_t j
    cdef Py_ssize_t extreme = d
    cdef double offset, square
    cdef bint is_usable
    for j in range(d):
        out[j] = sums[j * column_step]
    for j in range(d):
        offset = sums[j * column_step + step] / weight
        square = sums[j * column_step + 2 * step] / weight
        is_usable = (square < LARGEST_SQUARE) & ((square > SMALLEST_SQUARE) | (offset == 0))
        extreme = min(extreme, d if is_usable else j)
        out[d + j] = pivot[j] + offset
        out[2 * d + j] = max(square - offset * offset, LEAST_RELATIVE_VARIANCE * square)
    return extreme if extreme < d else -1


cdef inline void sparse_gram(
    Tile* tile, const real** lines, const index** columns, double* out
) noexcept nogil:
    cdef Py_ssize_t i, a, b, length
    cdef Py_ssize_t d = tile.table.d
    cdef Py_ssize_t step = tile.width
    cdef double factor
    cdef double* row
    cdef const real* values
    cdef const index* places
    for i in range(tile.count):
        values = lines[i]
        places = columns[i]
        length = tile.lengths[i]
        out[d * step + d] += tile.weight[i]
        for a in range(length):
            factor = tile.weight[i] * values[a]
            row = out + places[a] * step
            row[d] += factor
            for b in range(a, length):
                row[places[b]] += factor * values[b]


cdef struct Border:
    const Py_ssize_t* places  # of each column and then the intercept among the chosen, or -1
    Py_ssize_t count


cdef inline void sparse_border(
    Tile* tile, const real** lines, const index** columns, Border border, double* out
) noexcept nogil:
    cdef Py_ssize_t i, a, b, place, length
    cdef Py_ssize_t d = tile.table.d
    cdef double factor
    for i in range(tile.count):
        length = tile.lengths[i]
        for a in range(length + 1):
            place = border.places[columns[i][a] if a < length else d]
            if place >= 0:
                factor = tile.weight[i] * (lines[i][a] if a < length else 1)
                for b in range(length):
                    out[columns[i][b] * border.count + place] += factor * lines[i][b]
                out[d * border.count + place] += factor


cdef inline void typed_border(
    Tile* tile, const real** lines, Border border, double* out
) noexcept nogil:
    if tile.table.long_indices:
        sparse_border(tile, lines, <const long long**>tile.columns, border, out)
    else:
        sparse_border(tile, lines, <const int**>tile.columns, border, out)


cdef void add_border(Tile* tile, Border border, double* out) noexcept nogil:
    """Add the chosen columns of (X, 1)' W (X, 1), for sparse rows."""
    if tile.is_float32:
        typed_border(tile, <const float**>tile.lines, border, out)
    else:
        typed_border(tile, <const double**>tile.lines, border, out)


cdef void dense_gram(Tile* tile, double* out) noexcept nogil:
    """For a packed tile. BLAS takes several times as long below a few hundred columns."""
    cdef Py_ssize_t i, v
    cdef Py_ssize_t d = tile.table.d
    cdef Py_ssize_t step = tile.width
    cdef double* row
    cdef vec root
    for i in range(tile.count):
        row = tile.packed + i * step
        row[d] = 1
        if tile.weight[i] != 1:
            root = splat(sqrt(tile.weight[i]))
            for v in range(step // LANES):
                (<vec*>row)[v] *= root
    axpy_lines(
        <const double**>tile.lines, no_lookahead(), tile.count, d + 1,
        Factors(values=tile.packed, output_step=1, line_step=step),
        min(round_up(d + 1, GROUP), step), out, step, True,
    )


cdef inline void typed_moments(
    Tile* tile, const real** lines, const double* pivot, double* out, bint cross
) noexcept nogil:
    cdef const int** short_columns = <const int**>tile.columns
    cdef const long long** long_columns = <const long long**>tile.columns
    if not tile.table.sparse and cross:
        dense_gram(tile, out)
    elif not tile.table.sparse:
        dense_moments(tile, lines, pivot, out)
    elif tile.table.long_indices and cross:
        sparse_gram(tile, lines, long_columns, out)
    elif tile.table.long_indices:
        sparse_moments(tile, lines, long_columns, out)
    elif cross:
        sparse_gram(tile, lines, short_columns, out)
    else:
        sparse_moments(tile, lines, short_columns, out)


cdef void add_moments(Tile* tile, const double* pivot, double* out, bint cross) noexcept nogil:
    """Add each column's sums, or with `cross` the upper triangle of (X, 1)' W (X, 1)."""
    if tile.is_float32:
        typed_moments(tile, <const float**>tile.lines, pivot, out, cross)
    else:
        typed_moments(tile, <const double**>tile.lines, pivot, out, cross)


def merge_moments(
    const double[:, ::1] a not None, const double[:, ::1] b not None, double share_of_b
):
    """Rows of (non-zero entries, mean, variance) for two sets of rows together.

    Chan's merge: the variances are averaged, and the gap between the means adds to them.
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t d = a.shape[1]
    cdef double gap
    cdef double share_of_a = 1 - share_of_b
    require(a.shape[0] == b.shape[0] == 3, "wrong shape")
    require(b.shape[1] == d, "wrong width")
    result = numpy.empty((3, d))
    cdef double[:, ::1] out = result
    # Apart, the loops have few enough arrays for the compiler to vectorise them.
    for j in range(d):
        out[0, j] = a[0, j] + b[0, j]
    for j in range(d):
        out[1, j] = a[1, j] + share_of_b * (b[1, j] - a[1, j])
    for j in range(d):
        gap = b[1, j] - a[1, j]
        out[2, j] = share_of_a * (a[2, j] + share_of_b * gap * gap) + share_of_b * b[2, j]
    return result
