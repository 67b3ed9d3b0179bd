"""Turns a caller's arrays, lists and frames into float arrays, copying only where it must."""

import mmap
from typing import Any, NoReturn

import numpy as np

from gdfast._data import frames
from gdfast._types import Array

FLOAT64 = np.dtype(np.float64)
FLOAT32 = np.dtype(np.float32)
SLAB_ENTRIES = 2**18  # converted at a time: few enough to stay in cache


def is_native_float(array: Array) -> bool:
    """The kernels can read it where it lies."""
    return (array.dtype == FLOAT64 or array.dtype == FLOAT32) and array.flags.aligned


def is_memory_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def needs_slabs(X: Any) -> bool:
    """A memory map that the kernels cannot read where it lies, and must not be loaded whole."""
    return isinstance(X, np.ndarray) and not is_native_float(X) and is_memory_mapped(X)


def rows_per_slab(X: Array) -> int:
    require_table(X.shape)
    return int(SLAB_ENTRIES // X.shape[1] + 1)


def place(position: tuple[int, ...], first_row: int = 0, names: Any = None) -> str:
    if not position:
        return "its only entry"
    where = f"row {first_row + position[0]}"
    if len(position) > 1:
        where += f", column {position[1]}" + (f" ({names[position[1]]!r})" if names else "")
    return where


def first_where(mask: Any) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def refuse_non_finite(name: str, value: float, where: str) -> NoReturn:
    what = "NaN (a missing value)" if np.isnan(value) else "infinity"
    raise ValueError(f"{name} contains {what} at {where}")


def require_finite(name: str, array: Array, first_row: int = 0, names: Any = None) -> None:
    if not (finite := np.isfinite(array)).all():
        position = first_where(~finite)
        refuse_non_finite(name, array[position], place(position, first_row, names))


def as_floats(name: str, values: Any, first_row: int = 0) -> Array:
    """An aligned float32 or float64 array of any shape. Missing values become NaN."""
    if type(values) is not np.ndarray:
        values = _as_array(name, values, first_row)
    array: Array = values
    if is_native_float(array):
        return array
    if array.dtype.kind == "O":
        return _from_objects(name, array, first_row)
    if array.dtype.kind not in "fiub":
        kind = {"c": "Complex data not supported", "U": "got text", "S": "got text"}
        raise (ValueError if array.dtype.kind == "c" else TypeError)(
            f"{name} must hold real numbers: {kind.get(array.dtype.kind, 'got other values')} "
            f"(dtype {array.dtype}){_first_text(array, first_row)}"
        )
    return array.astype(FLOAT32 if np.can_cast(array.dtype, FLOAT32) else FLOAT64)


def as_float64(name: str, values: Any) -> Array:
    """A finite, C-ordered float64 array."""
    array = np.asarray(as_floats(name, values), FLOAT64, order="C")
    require_finite(name, array)
    return array


def require_table(shape: tuple[int, ...], name: str = "X") -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, rows by columns; got shape {shape}. Reshape your data with "
            f"{name}.reshape(-1, 1) for one column, or {name}.reshape(1, -1) for one row"
        )
    if shape[1] == 0:
        raise ValueError(
            f"{name} has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def _as_array(name: str, values: Any, first_row: int) -> Array:
    if values is None:
        raise TypeError(f"{name} must be an array of numbers; got None")
    if frames.is_frame(values):
        values = frames.read(name, frames.collected(values))
        return np.asarray(values if isinstance(values, np.ndarray) else values.toarray())
    if hasattr(type(values), "tocsr"):
        raise TypeError(f"{name} must be dense; got a sparse matrix")
    if (
        hasattr(type(values), "mask")
        and isinstance(values, np.ma.MaskedArray)
        and values.mask.any()
    ):
        where = place(first_where(values.mask), first_row)
        raise ValueError(f"{name} contains a masked value at {where}")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have the same length in every row") from error


def _from_objects(name: str, array: Array, first_row: int) -> Array:
    for position, item in np.ndenumerate(array):
        if item is not None and not frames.is_number(item):
            if repr(item) == "<NA>":
                refuse_non_finite(name, np.nan, place(position, first_row))
            raise TypeError(
                f"{name} has {item!r} at {place(position, first_row)}: every argument must be "
                "a number, not a string, a complex number or another object"
            )
    return array.astype(FLOAT64)


def _first_text(array: Array, first_row: int) -> str:
    """One word in nested lists turns them all to text: find that word."""
    if array.dtype.kind in "US":
        for position, item in np.ndenumerate(array):
            try:
                float(item)
            except ValueError:
                return f", such as {str(item)!r} at {place(position, first_row)}"
    return ""
