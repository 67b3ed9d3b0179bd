# A random permutation that is computed, not stored: any stretch of it costs only its own length.
#
# A keyed Feistel network permutes the integers below a power of two, and the values that are not
# row numbers are dropped. Drawing from NumPy instead costs as much as an epoch over narrow rows.

from libc.stdint cimport uint32_t

cdef enum:
    ROUNDS = 6
    CANDIDATES = 256  # at a time, and the fewest in all: small networks mix poorly


cdef inline uint32_t scramble(uint32_t half, uint32_t key) noexcept nogil:
    half = (half + key) * <uint32_t>0x9E3779B1U
    return (half ^ (half >> 15)) * <uint32_t>0x85EBCA6BU


def permute(
    const uint32_t[::1] keys not None, uint64_t n, uint64_t cursor, Py_ssize_t[::1] out not None
):
    """Fill `out` with the next rows of the permutation of range(n), and return the new cursor."""
    require(keys.shape[0] == ROUNDS and n < (<uint64_t>1) << 62, "bad keys or length")
    cdef int bits = 8, r
    while (<uint64_t>1) << bits < n:
        bits += 1
    cdef int low_bits = bits // 2, high_bits = bits - bits // 2
    cdef uint32_t low[CANDIDATES]
    cdef uint32_t high[CANDIDATES]
    cdef uint64_t rows[CANDIDATES]
    cdef Py_ssize_t i, filled = 0, wanted = out.shape[0]
    cdef Py_ssize_t* target = &out[0]
    with nogil:
        while filled < wanted and cursor < (<uint64_t>1) << bits:
            for i in range(CANDIDATES):
                low[i] = <uint32_t>((cursor + i) & (((<uint64_t>1) << low_bits) - 1))
                high[i] = <uint32_t>((cursor + i) >> low_bits)
            for r in range(ROUNDS // 2):
                for i in range(CANDIDATES):
                    high[i] ^= scramble(low[i], keys[2 * r]) >> (32 - high_bits)
                    low[i] ^= scramble(high[i], keys[2 * r + 1]) >> (32 - low_bits)
            for i in range(CANDIDATES):
                rows[i] = (<uint64_t>high[i] << low_bits) | low[i]
            i = 0
            while i < CANDIDATES and filled < wanted:
                target[filled] = rows[i]
                filled += rows[i] < n
                i += 1
            cursor += i
    require(filled == wanted, "the permutation has run out")
    return cursor
