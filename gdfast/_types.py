"""Names for the array types that pass between modules."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""float64 unless said otherwise. Parameters are (outputs, columns + 1), the intercept last."""

Matrix: TypeAlias = Any
"""A caller's X: an array, nested lists, a data frame or a SciPy sparse matrix."""

Shuffler: TypeAlias = "np.random.Generator | None"
"""None keeps the rows in order."""

EPSILON = float(np.finfo(np.float64).eps)


class Point(NamedTuple):
    """Parameters, with the cost and its gradient there."""

    x: Array
    value: float
    gradient: Array
