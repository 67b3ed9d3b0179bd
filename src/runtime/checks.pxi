# The check that entry points make of their arguments. The loops have no bounds checks.
#
# Needs: nothing.


cdef inline int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0
