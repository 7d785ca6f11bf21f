"""Several tables as one, without copying them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import column_key
from hf_margctrl.data.values import as_text, holds_lists

BULKY_CELL_BYTES = 2000


def stack(tables: Iterable[pa.Table]) -> pa.Table:
    """Columns are matched by name, are null where a table lacks them, and become text where their types differ."""
    spellings: dict[str, str] = {}
    parts = []
    for table in tables:
        names = [spellings.get(column_key(name), name) for name in table.column_names]
        parts.append(table.rename_columns(names if len(set(names)) == len(names) else table.column_names))
        spellings = {column_key(name): name for name in names} | spellings
    for name in dict.fromkeys(name for part in parts for name in part.column_names):
        kinds = {part[name].type for part in parts if name in part.column_names} - {pa.null()}
        if len(kinds) > 1:
            are_numbers = kinds == {pa.int64(), pa.float64()}  # pandas makes floats of a split that has gaps
            parts = [_widened(part, name, are_numbers) if name in part.column_names else part for part in parts]
    return pa.concat_tables([part.replace_schema_metadata() for part in parts], promote_options="permissive")


def with_column(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    """`table` with this column, in place of any that has its name."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow's `take` first joins a column's chunks, which for images would copy gigabytes. Those are sliced instead."""
    columns = [
        pa.chunked_array([chunk for row in rows for chunk in column.slice(row, 1).chunks], column.type)
        if column.nbytes > BULKY_CELL_BYTES * len(column)
        else column.take(rows)
        for column in table.columns
    ]
    return pa.table(columns, names=table.column_names)


def _widened(table: pa.Table, name: str, are_numbers: bool) -> pa.Table:
    column = table[name] if are_numbers or holds_lists(table[name]) else as_text(table[name], name)
    kind = pa.float64() if are_numbers else pa.list_(pa.string()) if holds_lists(column) else pa.string()
    return with_column(table, name, column.cast(kind, safe=not are_numbers))
