# A Feistel shuffle: a permutation that is computed, not stored, so a stretch costs only its length.
#
# A keyed Feistel network permutes the cells of a grid that just holds the rows, and the cells that
# are not row numbers are dropped. Drawing from NumPy costs as much as an epoch over narrow rows.
#
# Needs: runtime/checks.

from libc.stdint cimport uint32_t, uint64_t

cdef enum:
    ROUNDS = 6  # of the network, each with a key from Python
    CANDIDATES = 256  # at a time, and the fewest in all: small networks mix poorly
    LEAST_BITS = 4  # of the grid's width, which with the least height gives that many cells
    LEAST_HEIGHT = 16


cdef inline uint32_t round_function(uint32_t half, uint32_t key) noexcept nogil:
    half = (half + key) * <uint32_t>0x9E3779B1U
    return (half ^ (half >> 15)) * <uint32_t>0x85EBCA6BU


def permute(
    const uint32_t[::1] keys not None, uint64_t n, uint64_t cursor, Py_ssize_t[::1] out not None
):
    """Fill `out` with the next rows of the permutation of range(n), and return the new cursor."""
    require(keys.shape[0] == ROUNDS and n < (<uint64_t>1) << 58, "bad keys or length")
    cdef int r
    cdef int bits = LEAST_BITS
    while (<uint64_t>4) << 2 * bits < 2 * n:
        bits += 1
    cdef uint32_t raised
    cdef uint32_t height = max((n >> bits) + 1, LEAST_HEIGHT)
    cdef uint64_t cells = <uint64_t>height << bits
    cdef uint32_t low[CANDIDATES]
    cdef uint32_t high[CANDIDATES]
    cdef uint64_t rows[CANDIDATES]
    cdef Py_ssize_t i, count
    cdef Py_ssize_t filled = 0
    cdef Py_ssize_t wanted = out.shape[0]
    cdef Py_ssize_t* target = &out[0]
    with nogil:
        while filled < wanted and cursor < cells:
            for i in range(CANDIDATES):
                low[i] = <uint32_t>((cursor + i) & (((<uint64_t>1) << bits) - 1))
                high[i] = <uint32_t>((cursor + i) >> bits)
            for r in range(ROUNDS // 2):
                for i in range(CANDIDATES):
                    raised = high[i] + <uint32_t>(
                        <uint64_t>round_function(low[i], keys[2 * r]) * height >> 32
                    )
                    high[i] = min(raised, raised - height)  # modulo the height
                    low[i] ^= round_function(high[i], keys[2 * r + 1]) >> (32 - bits)
            for i in range(CANDIDATES):
                rows[i] = (<uint64_t>high[i] << bits) | low[i]
            count = min(<uint64_t>CANDIDATES, cells - cursor)
            i = 0
            while i < count and filled < wanted:
                target[filled] = rows[i]
                filled += rows[i] < n
                i += 1
            cursor += i
    require(filled == wanted, "the permutation has run out")
    return cursor
