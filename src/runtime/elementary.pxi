# exp and log1p without branches or library calls, so that the loops around them vectorise.
#
# Needs: nothing.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

cdef union Bits:
    double value
    uint64_t word


cdef inline double exp_of(double x) noexcept nogil:
    """Within 2 ulp; 0 below -708 and infinity above 709."""
    cdef double rounder = 6755399441055744.0  # 1.5 * 2^52: adding it rounds to an integer
    cdef Bits power
    power.value = x * 1.4426950408889634 + rounder
    cdef double n = power.value - rounder
    # ln 2 in two parts, the first short enough that its product with n is exact.
    cdef double r = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10
    cdef double r2 = r * r
    cdef double r4 = r2 * r2
    cdef double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120))
    cdef double middle = (
        (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880))
    )
    cdef double high = (
        (1.0 / 3628800 + r * (1.0 / 39916800))
        + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800.0))
    )
    power.word = (power.word + 1023) << 52
    cdef double result = (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * power.value
    result = 0.0 if x < -708 else result
    return INFINITY if x > 709 else result


cdef inline double log_of_sum(double base, double x) noexcept nogil:
    """log(base + x) for a normal positive sum, by the series of atanh around a power of two."""
    cdef Bits power, exponent
    power.value = (base + x) * 1.4142135623730951
    exponent.value = 4503599627370496.0  # 2^52: its low bits read as an integer
    exponent.word |= power.word >> 52
    power.word = (power.word >> 52) << 52
    cdef double s = (x + (base - power.value)) / (x + (base + power.value))
    cdef double t = s * s
    cdef double t2 = t * t
    cdef double t4 = t2 * t2
    cdef double low = (2.0 / 3 + t * (2.0 / 5)) + t2 * (2.0 / 7 + t * (2.0 / 9))
    cdef double high = (2.0 / 11 + t * (2.0 / 13)) + t2 * (2.0 / 15 + t * (2.0 / 17))
    cdef double series = s * (2 + t * (low + t4 * (high + t4 * (2.0 / 19))))
    return (exponent.value - (4503599627370496.0 + 1023)) * 0.6931471805599453 + series


cdef inline double log1p_of(double x) noexcept nogil:
    return log_of_sum(1, x)


cdef inline double log_of(double x) noexcept nogil:
    return log_of_sum(0, x)
