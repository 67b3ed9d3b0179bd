"""Data frames of any library, read through narwhals."""

from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from gdfast._types import Array, Matrix

# Columns that `to_numpy` joins without loss, by the names that Arrow-like libraries give them.
PLAIN_NAMES = frozenset(
    [
        "Float32",
        "Float64",
        "Int8",
        "Int16",
        "Int32",
        "Int64",
        "UInt8",
        "UInt16",
        "UInt32",
        "Boolean",
    ]
)


def is_frame(X: Any) -> bool:
    """Asks the class, since a frame's own attributes include its columns."""
    return hasattr(type(X), "columns")


def is_query(X: Any) -> bool:
    """A lazy frame, which is computed whole."""
    return is_frame(X) and hasattr(type(X), "collect")


def collected(X: Any) -> Any:
    return _wrapped(X).to_native() if is_query(X) else X


def column_names(X: Any) -> tuple[str, ...] | None:
    if not is_frame(X):
        return None
    return tuple(map(str, X.column_names if hasattr(type(X), "column_names") else list(X.columns)))


def read(name: str, frame: Any) -> Matrix:
    """An array of real numbers with NaN for missing ones, or CSC if a column is sparse."""
    # Wrapping a frame takes a third as long as a small fit, so plain numbers go straight through.
    dtypes = set(list(frame.dtypes)) if hasattr(type(frame), "dtypes") else set()  # noqa: C414
    if dtypes and hasattr(frame, "to_numpy") and all(map(_is_plain, dtypes)):
        is_mixed_numpy = len(dtypes) > 1 and isinstance(dtypes.pop(), np.dtype)
        return frame.to_numpy(np.float64) if is_mixed_numpy else frame.to_numpy()
    if any(hasattr(dtype, "fill_value") for dtype in dtypes):
        return _read_sparse(name, frame)
    table = _wrapped(frame)
    is_single = {str(dtype) for dtype in table.schema.values()} == {"Float32"}
    array = np.empty(table.shape, np.float32 if is_single else np.float64, order="F")
    for j, column in enumerate(table.iter_columns()):
        array[:, j] = _numbers(name, column)
    return array


def take_rows(frame: Any, rows: Array) -> Any:
    return _wrapped(frame)[rows].to_native()


def exact_column(frame: Any, j: int) -> list[Any]:
    return list(_wrapped(frame)[:, j].to_list())


def is_number(item: Any) -> bool:
    """NumPy's dates, durations and complex numbers convert to floats too, but are none."""
    others = str | bytes | complex | np.complexfloating | np.datetime64 | np.timedelta64
    return hasattr(item, "__float__") and not isinstance(item, others)


def _wrapped(frame: Any) -> Any:
    import narwhals.stable.v2 as nw

    table = nw.from_native(frame, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    return table if isinstance(table, nw.DataFrame) else nw.from_arrow(frame, backend="pyarrow")


@lru_cache(maxsize=32)
def _is_plain(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiub"
    return str(dtype) in PLAIN_NAMES and not hasattr(dtype, "na_value")


def _numbers(name: str, column: Any) -> Array:
    import narwhals.stable.v2 as nw

    dtype = column.dtype
    if dtype in (nw.Boolean, nw.Decimal, nw.Int128, nw.UInt128):
        column = column.cast(nw.Float64)
    elif not (dtype.is_numeric() or dtype in (nw.Object, nw.Unknown)):
        _refuse(name, column.name, dtype)  # a category is a label even where it looks like a number
    values: Array = column.to_numpy()
    if values.dtype.kind == "O":
        values = np.where(column.is_null().to_numpy(), np.nan, values)
    if not (values.dtype.kind in "fiub" or all(map(is_number, values))):
        _refuse(name, column.name, column.to_native().dtype)
    return values


def _read_sparse(name: str, frame: Any) -> Any:
    """Only pandas has sparse columns, and narwhals does not know them."""
    import narwhals.stable.v2 as nw
    from scipy.sparse import csc_array

    rows = []
    values = []
    for _, column in frame.items():
        if not _omits_zeros(column):
            dense = _numbers(name, nw.from_native(column, series_only=True)).astype(np.float64)
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
        else:
            rows.append(column.array.sp_index.to_int_index().indices)
            values.append(column.array.sp_values)
    starts = np.cumsum([0, *map(len, rows)])
    return csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=frame.shape)


def _omits_zeros(column: Any) -> bool:
    fill = getattr(column.dtype, "fill_value", None)
    return is_number(fill) and fill == 0 and column.dtype.kind in "fiub"


def _refuse(name: str, column: Any, dtype: Any) -> NoReturn:
    raise TypeError(
        f"{name} must hold real numbers, but column {column!r} has dtype {dtype}; "
        "encode it as numbers or drop it"
    )
