# The L1 and L2 penalties.


cdef inline double soft_threshold(double value, double threshold) noexcept nogil:
    cdef double inside = threshold if value > threshold else value
    return value - (-threshold if inside < -threshold else inside)


def penalise(
    const double[:, ::1] theta not None, double[:, ::1] gradient, double share,
    const double[::1] l2 not None, double l1,
):
    """Return the penalty, and make a summed gradient share * gradient + l2 * coefficients."""
    cdef Py_ssize_t c, j, start, count, k = theta.shape[0], d = l2.shape[0]
    require(theta.shape[1] == d + 1, "need one penalty per column")
    require(
        gradient is None or gradient.shape[0] == k and gradient.shape[1] == d + 1, "wrong shape"
    )
    cdef double terms[STRETCH]
    cdef double total = 0
    cdef const double* w
    cdef double* g
    for c in range(k):
        w, start = &theta[c, 0], 0
        while start < d:
            count = min(d - start, STRETCH)
            fill(terms, count, 0)
            for j in range(count):
                terms[j] = (0.5 * l2[start + j] * fabs(w[start + j]) + l1) * fabs(w[start + j])
            total += sum_padded(terms, count)
            start += count
        if gradient is not None:
            g = &gradient[c, 0]
            for j in range(d):
                g[j] = share * g[j] + l2[j] * w[j]
            g[d] *= share
    return total
