# An arena allocator: scratch memory that is freed all at once.
#
# Needs: runtime/vector.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memset


cdef class Arena:
    """Scratch memory for one call, aligned to cache lines and freed with the object."""

    cdef void* newest

    cdef void* take(self, Py_ssize_t size) except NULL:
        cdef void** block = <void**>PyMem_Malloc(size + 2 * CACHE_LINE)
        if block == NULL:
            raise MemoryError(f"could not allocate {size} bytes of scratch memory")
        block[0] = self.newest
        self.newest = block
        return <void*>((<size_t>(block + 1) + CACHE_LINE - 1) & ~(<size_t>CACHE_LINE - 1))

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
