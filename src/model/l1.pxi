# What every use of an L1 penalty shares: the soft threshold, and the orthants of OWL-QN.
#
# Needs: runtime/flat.


cdef inline double soft_threshold(double value, double threshold) noexcept nogil:
    cdef double inside = threshold if value > threshold else value
    return value - (-threshold if inside < -threshold else inside)


cdef inline double sign_of(double value) noexcept nogil:
    return (value > 0) - (value < 0)


def project_onto_orthant(vector, orthant, only_at_zeros_of=None):
    """In place, zero the entries whose sign is against the orthant's."""
    cdef Flat v = flat(vector, -1)
    cdef Flat signs = flat(orthant, v.size)
    cdef Flat x = None if only_at_zeros_of is None else flat(only_at_zeros_of, v.size)
    cdef const double* held = NULL if x is None else x.values
    cdef Py_ssize_t i
    for i in range(v.size):
        if v.values[i] * signs.values[i] < 0 and (held == NULL or held[i] == 0):
            v.values[i] = 0
