# The entry points for sums over rows. Each checks what the kernels will trust.
#
# Needs: runtime/checks, runtime/vector, runtime/arena, runtime/flat, matrix/rows, matrix/layout,
#     matrix/moments, model/tile_losses, passes/passes.

from libc.string cimport memcpy

import numpy


cdef int use_per_row(Pass* job, const double[:, ::1] per_row, Py_ssize_t width) except -1:
    require(
        per_row.shape[0] == job.order.count and per_row.shape[1] == width,
        "need one row of values for each row of X",
    )
    job.per_row = <double*>&per_row[0, 0]
    return 0


cdef run_for_sums(Pass* job, Arena arena, Py_ssize_t threads):
    """Run a pass whose sums have the parameters' shape."""
    result = numpy.empty((job.layout.k, job.table.d + 1))
    from_layout(&job.layout, run_pass(job, arena, threads), result)
    return result


def sum_loss(
    Rows rows not None, LossFunction loss not None, const double[:, ::1] theta not None,
    double[:, ::1] gradient, const Py_ssize_t[::1] order, Py_ssize_t threads,
):
    """(summed loss, summed weight), and the summed gradient if there is a place for it."""
    cdef Pass job
    cdef Arena arena = Arena()
    init_pass(&job, VALUE if gradient is None else GRADIENT, rows, order, theta.shape[0])
    job.loss = loss.loss
    job.params = to_layout(arena, &job.layout, theta)
    cdef double* sums = run_pass(&job, arena, threads)
    if gradient is not None:
        from_layout(&job.layout, sums, gradient)
    weighted = job.table.weights != NULL
    return sums[job.size], sums[job.size + 1] if weighted else <double>job.order.count


def sum_hessian_product(
    Rows rows not None, LossFunction loss not None, const double[:, ::1] theta not None,
    const double[:, ::1] direction not None, Py_ssize_t threads,
):
    cdef Pass job
    cdef Arena arena = Arena()
    init_pass(&job, HESSIAN_PRODUCT, rows, None, theta.shape[0])
    job.loss = loss.loss
    job.params = to_layout(arena, &job.layout, theta)
    job.direction = to_layout(arena, &job.layout, direction)
    return run_for_sums(&job, arena, threads)


def sum_curvatures(
    Rows rows not None, LossFunction loss not None, const double[:, ::1] theta not None,
    Py_ssize_t threads,
):
    """For each output, the sum of the rows (x, 1) times their weighted curvatures."""
    cdef Pass job
    cdef Arena arena = Arena()
    init_pass(&job, CURVATURE_SUMS, rows, None, theta.shape[0])
    job.loss = loss.loss
    job.params = to_layout(arena, &job.layout, theta)
    return run_for_sums(&job, arena, threads)


def score_rows(
    Rows rows not None, LossFunction loss, const double[:, ::1] theta not None, bint squared,
    Py_ssize_t threads,
):
    """Each row's scores or, given a loss, its weighted curvatures at those scores."""
    cdef Pass job
    cdef Arena arena = Arena()
    init_pass(&job, MATVEC if loss is None else ROW_CURVATURES, rows, None, theta.shape[0])
    if loss is None:
        job.table.outputs = 0
        job.table.weights = NULL
    else:
        job.loss = loss.loss
    job.params = to_layout(arena, &job.layout, theta)
    job.table.squared = squared
    result = numpy.empty((job.order.count, theta.shape[0]))
    use_per_row(&job, result, theta.shape[0])
    run_pass(&job, arena, threads)
    return result


def row_norms(
    Rows rows not None, const double[::1] metric not None, const double[::1] centre,
    Py_ssize_t threads,
):
    """Each row's sum of metric * (x - centre, 1)^2."""
    cdef Py_ssize_t j
    cdef Py_ssize_t d = rows.table.d
    cdef Arena arena = Arena()
    cdef Rows centred
    cdef double* origin
    require(metric.shape[0] == d + 1, "need one metric per parameter")
    require(centre is None or centre.shape[0] == d, "need one centre per column")
    if centre is not None and not rows.table.sparse:
        origin = <double*>memcpy(arena.zeros(padded(d)), &centre[0], d * sizeof(double))
        if rows.table.origin != NULL:
            add_scaled(origin, 1, rows.table.origin, d)
        centred = Rows()
        centred.table = rows.table
        centred.table.origin = origin
        return score_rows(centred, None, metric[None, :], True, threads).ravel()
    norms = score_rows(rows, None, metric[None, :], True, threads)
    if centre is None:
        return norms.ravel()
    # Expand the square, which keeps the zeros out of it.
    cdef double[:, ::1] linear = numpy.empty((1, d + 1))
    for j in range(d):
        linear[0, j] = -2 * metric[j] * centre[j]
    linear[0, d] = -0.5 * dot(&linear[0, 0], &centre[0], d)
    norms += score_rows(rows, None, linear, False, threads)
    return norms.ravel()


def sum_rows(
    Rows rows not None, const double[:, ::1] factors not None, bint squared, Py_ssize_t threads
):
    """factors' (X, 1), with the entries of X squared if asked."""
    cdef Pass job
    cdef Arena arena = Arena()
    init_pass(&job, RMATVEC, rows, None, factors.shape[1])
    job.table.squared = squared
    use_per_row(&job, factors, factors.shape[1])
    return run_for_sums(&job, arena, threads)


def column_moments(
    Rows rows not None, const double[::1] pivot not None, double weight,
    double[:, ::1] out not None, Py_ssize_t threads,
):
    """out = each column's (non-zero entries, mean, variance), given the rows' total weight.

    Sums are taken about `pivot`, which sparse rows must have had subtracted already. Returns the
    first column whose squares are not finite or have underflowed, or -1.
    """
    cdef Pass job
    cdef Arena arena = Arena()
    cdef Py_ssize_t d = rows.table.d
    init_pass(&job, MOMENTS, rows, None, 1)
    require(pivot.shape[0] == d and out.shape[0] == 3 and out.shape[1] == d, "wrong width")
    job.size = 3 * padded(d)
    job.table.outputs = 0
    if not rows.table.sparse:
        job.params = <double*>memcpy(arena.zeros(padded(d)), &pivot[0], d * sizeof(double))
    cdef double* sums = run_pass(&job, arena, threads)
    if rows.table.sparse:
        return centre_sums(sums, 3, 1, d, &pivot[0], weight or 1, &out[0, 0])
    return centre_sums(sums, 1, padded(d), d, &pivot[0], weight or 1, &out[0, 0])


def sum_gram(Rows rows not None, const double[::1] weights, Py_ssize_t threads):
    """(X, 1)' diag(weights) (X, 1); the rows' own weights if none are given."""
    cdef Pass job
    cdef Arena arena = Arena()
    cdef Py_ssize_t i, j
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t size = rows.table.d + 1
    cdef Py_ssize_t step = padded(rows.table.d + 1)
    init_pass(&job, GRAM, rows, None, 1)
    result = numpy.empty((size, size))
    cdef double[:, ::1] out = result
    if weights is not None:
        require(weights.shape[0] == rows.table.n, "need one weight per row")
        job.table.weights = &weights[0]
    job.size = step * step
    job.table.outputs = 0
    cdef double* sums = run_pass(&job, arena, threads)
    with nogil:
        for i in range(size):
            memcpy(&out[i, i], sums + i * step + i, (size - i) * sizeof(double))
        while first < size:
            for i in range(first, size):
                for j in range(first, min(first + TRANSPOSED_COLUMNS, i)):
                    out[i, j] = sums[j * step + i]
            first += TRANSPOSED_COLUMNS
    return result


def sum_border(
    Rows rows not None, const double[::1] weights not None, const Py_ssize_t[::1] chosen not None,
    Py_ssize_t threads,
):
    """The chosen columns of `sum_gram`, for sparse rows."""
    cdef Pass job
    cdef Arena arena = Arena()
    cdef Py_ssize_t a
    cdef Py_ssize_t size = rows.table.d + 1
    init_pass(&job, BORDER, rows, None, 1)
    require(rows.table.sparse and weights.shape[0] == rows.table.n, "need weighted sparse rows")
    cdef Py_ssize_t[::1] places = numpy.full(size, -1, numpy.intp)
    for a in range(chosen.shape[0]):
        require(0 <= chosen[a] < size, "no such column")
        places[chosen[a]] = a
    job.border = Border(places=&places[0], count=chosen.shape[0])
    job.table.weights = &weights[0]
    job.table.outputs = 0
    job.size = size * chosen.shape[0]
    cdef double* sums = run_pass(&job, arena, threads)
    result = numpy.empty((size, chosen.shape[0]))
    memcpy(flat(result, -1).values, sums, job.size * sizeof(double))
    return result


def copy_rows(Rows rows not None, const Py_ssize_t[::1] order, Py_ssize_t threads):
    """Dense rows, less their origin, as C-ordered float64."""
    cdef Pass job
    require(not rows.table.sparse, "sparse rows are never made dense")
    init_pass(&job, COPY, rows, order, 1)
    job.table.outputs = 0
    job.table.weights = NULL
    result = numpy.empty((job.order.count, rows.table.d))
    use_per_row(&job, result, rows.table.d)
    run_pass(&job, Arena(), threads)
    return result
