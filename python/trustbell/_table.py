"""A stage's results."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trustbell import _display, _native
from trustbell._columns import to_array

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

SHOWN_ROWS = 30


class Table:
    """An Arrow table. `table["name"]` is a column as a NumPy array, and any library that reads Arrow takes it whole."""

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        """Their names. A sweep's axes come first."""
        return self._table.names()

    @property
    def notes(self) -> list[str]:
        """What qualifies these results."""
        return list(json.loads(self.metadata.get("remarks", "[]")))

    @property
    def metadata(self) -> dict[str, str]:
        """That of its schema. For transitions, it has the labels that their numbers stand for, as JSON."""
        return self._table.metadata()

    def __len__(self) -> int:
        return self._table.rows()

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    # Python would otherwise try `table[0]`. Whether rows or columns are meant is for the caller to say.
    __iter__ = None

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A column of vectors has two dimensions. A missing number is NaN, and missing text is `None`."""
        if name not in self:
            raise KeyError(f"the table has no column {name!r}, only {', '.join(self.columns)}")
        return to_array(self._table.column(self.columns.index(name)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.to_stream()

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Each column as a NumPy array."""
        return {name: self[name] for name in self.columns}

    def to_pandas(self) -> pandas.DataFrame:
        """A vector is an array in its cell. It needs no pyarrow."""
        import pandas

        columns = self.to_dict()
        for name, column in columns.items():
            if column.ndim > 1:
                columns[name] = np.fromiter(column, object, len(column))
        return pandas.DataFrame(columns, copy=False)

    def to_polars(self) -> polars.DataFrame:
        """It needs no pyarrow."""
        import polars

        return polars.DataFrame(self)

    def to_arrow(self) -> pyarrow.Table:
        """It shares this table's memory."""
        import pyarrow

        return pyarrow.table(self)

    def _shown(self) -> tuple[list[list[str]], list[str]]:
        head = Table(self._table.head(SHOWN_ROWS)).to_dict()
        rows = [[_display.cell(value) for value in row] for row in zip(*head.values())]
        count = [f"The first {SHOWN_ROWS} of {len(self)} rows."] if len(self) > SHOWN_ROWS else []
        return rows, count

    def __repr__(self) -> str:
        rows, count = self._shown()
        return "\n".join([_display.text_table(self.columns, rows), *count])

    def _repr_html_(self) -> str:
        rows, count = self._shown()
        return _display.html_table(self.columns, rows) + _display.html_notes(count + self.notes)
