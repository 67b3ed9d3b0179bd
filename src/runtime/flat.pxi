# Arrays borrowed through the buffer protocol.
#
# On short vectors a typed memoryview costs more to make than the arithmetic does.
#
# Needs: runtime/checks.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer


cdef class Flat:
    """The entries of a C-ordered float64 array of any shape."""

    cdef Py_buffer buffer
    cdef double* values
    cdef Py_ssize_t size

    def __dealloc__(self):
        if self.values != NULL:
            PyBuffer_Release(&self.buffer)


cdef Flat flat(array, Py_ssize_t size):
    """`size` is the number of entries that it must have, or -1."""
    cdef Flat view = Flat.__new__(Flat)
    PyObject_GetBuffer(array, &view.buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    view.values = <double*>view.buffer.buf
    view.size = view.buffer.len // sizeof(double)
    require(view.buffer.format[0] == b"d" and size in (-1, view.size), "wrong type or length")
    return view
