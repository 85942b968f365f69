"""Columns between NumPy and the plain dicts that the extension makes Arrow arrays of."""

from __future__ import annotations

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trustbell import _native
from trustbell._values import is_a

Column = dict[str, Any]


def is_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or hasattr(value, "__arrow_c_stream__")


def table_of_frame(frame: Any) -> _native.Table:
    # pandas has Arrow's interface only through pyarrow, which its users need not have.
    if not is_a(frame, "pandas", "DataFrame"):
        return _native.Table.from_stream(frame.__arrow_c_stream__())
    columns = [(str(name), _of_series(series)) for name, series in frame.items()]
    # As in the files that pandas writes, the index is a column unless it only counts the rows.
    if frame.index.name is not None or not is_a(frame.index, "pandas", "RangeIndex"):
        for level, name in enumerate(frame.index.names):
            if name is None or name not in frame.columns:
                series = frame.index.get_level_values(level).to_series()
                columns.append((f"__index_level_{level}__" if name is None else str(name), _of_series(series)))
    return _native.Table.from_columns(columns)


def _of_series(series: Any) -> Column:
    if is_a(series.dtype, "pandas", "CategoricalDtype"):
        return {"codes": _of_series(series.cat.codes), "categories": of_array(series.cat.categories.to_numpy())}
    if series.dtype.kind == "M":
        return of_array(series.to_numpy("datetime64[ns]"))
    if sys.modules["pandas"].api.types.infer_dtype(series) == "string":
        # Logs repeat a few words, and each then crosses once.
        codes, words = series.factorize()
        return {"codes": of_array(codes.astype(np.int32)), "categories": {"texts": words.tolist()}}
    values = series.to_numpy()
    if values.dtype == object and series.hasnans:
        values = np.where(series.isna(), None, values)
    return of_array(values)


def of_array(array: NDArray[Any]) -> Column:
    """A missing object is `None`."""
    if array.ndim > 1:
        return {"width": int(np.prod(array.shape[1:])), "items": of_array(array.reshape(-1))}
    if array.dtype.kind == "m":
        return of_array(array.astype(np.int64))
    if array.dtype.kind in "biufM":
        return {"dtype": array.dtype.name, "bytes": array.astype(array.dtype.name, copy=False).tobytes()}
    cells = array.tolist()
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {str}:
        return {"texts": cells}
    if all(issubclass(kind, (Real, np.bool_)) for kind in kinds):
        return of_array(np.array([np.nan if cell is None else cell for cell in cells]))
    if kinds <= {list, tuple, np.ndarray}:
        return _of_vectors(cells)
    return {"texts": [None if cell is None else str(cell) for cell in cells]}


def _of_vectors(cells: list[Any]) -> Column:
    try:
        return of_array(np.array(cells))
    except ValueError:
        # Their lengths differ. The importer names the row, if it needs this column.
        rows = [np.ravel(() if cell is None else cell) for cell in cells]
        return {"lengths": of_array(np.array([len(row) for row in rows])), "items": of_array(np.concatenate(rows))}


def to_array(column: Column) -> NDArray[Any]:
    if "bytes" in column:
        return np.frombuffer(column["bytes"], column["dtype"])
    if "texts" in column:
        return np.array(column["texts"], object)
    items = to_array(column["items"])
    if "width" in column:
        return items.reshape(-1, column["width"])
    offsets = column["offsets"]
    return np.fromiter((items[start:end] for start, end in zip(offsets, offsets[1:])), object)
