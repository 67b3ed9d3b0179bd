# The diagonal (Jacobi) preconditioner's solve.
#
# Needs: runtime/checks, runtime/vector.


def solve_centred(
    const double[:, ::1] inverse not None, const double[:, ::1] mean not None,
    const double[:, ::1] gradient not None, double[:, ::1] out not None,
):
    """A diagonal solve on centred columns. One row of `inverse` or `mean` serves all outputs."""
    cdef Py_ssize_t c, j
    cdef Py_ssize_t k = gradient.shape[0]
    cdef Py_ssize_t d = mean.shape[1]
    require(
        inverse.shape[1] == gradient.shape[1] == out.shape[1] == d + 1 and out.shape[0] == k
        and inverse.shape[0] > 0 and mean.shape[0] > 0,
        "wrong shape",
    )
    cdef const double* scale
    cdef const double* centre
    cdef const double* g
    cdef double* solved
    cdef double intercept_gradient
    with nogil:
        for c in range(k):
            scale = &inverse[c % inverse.shape[0], 0]
            centre = &mean[c % mean.shape[0], 0]
            g = &gradient[c, 0]
            solved = &out[c, 0]
            intercept_gradient = gradient[c, d]
            for j in range(d):
                solved[j] = scale[j] * (g[j] - centre[j] * intercept_gradient)
            solved[d] = scale[d] * intercept_gradient - dot(solved, centre, d)
