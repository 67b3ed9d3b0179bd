# An arena allocator: scratch memory that is freed all at once.
#
# Needs: runtime/vector.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memset

import numpy

cdef enum:
    LARGE_BLOCK = 1 << 22  # bytes: from here on NumPy asks for huge pages, which spare many faults


cdef inline void* aligned(void* address) noexcept nogil:
    return <void*>((<size_t>address + CACHE_LINE - 1) & ~(<size_t>CACHE_LINE - 1))


cdef class Arena:
    """Scratch memory for one call, aligned to cache lines and freed with the object."""

    cdef void* newest
    cdef list large

    cdef void* take(self, Py_ssize_t size) except NULL:
        cdef unsigned char[::1] array
        if size >= LARGE_BLOCK:
            array = numpy.empty(size + 2 * CACHE_LINE, numpy.uint8)
            self.large = [array, self.large]
            return aligned(&array[0])
        cdef void** block = <void**>PyMem_Malloc(size + 2 * CACHE_LINE)
        if block == NULL:
            raise MemoryError(f"could not allocate {size} bytes of scratch memory")
        block[0] = self.newest
        self.newest = block
        return aligned(block + 1)

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        return <double*>self.take(count * sizeof(double))

    cdef double* zeros(self, Py_ssize_t count) except NULL:
        return <double*>memset(self.doubles(count), 0, count * sizeof(double))

    def __dealloc__(self):
        cdef void* older
        while self.newest != NULL:
            older = (<void**>self.newest)[0]
            PyMem_Free(self.newest)
            self.newest = older
