"""Rows of cells as Arrow columns, and the limit on a cell's length."""

from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.limits import MOST_CELL_BYTES
from hf_margctrl.data.values import is_text
from hf_margctrl.errors import InputError

BATCH_ROWS = 10_000


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[pa.ChunkedArray]:
    """Rows of at most `width` cells as columns, a batch at a time so that few Python objects are alive."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        for column, cells in zip_longest(chunks, zip_longest(*batch, fillvalue=""), fillvalue=[""] * len(batch)):
            column.append(pa.array(cells, pa.string()))  # type: ignore[arg-type]
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def refuse_long_cells(table: pa.Table, path: Path | str) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (
            is_text(column)
            and (row := pc.index(pc.greater(pc.binary_length(column), MOST_CELL_BYTES), True).as_py()) >= 0
        ):
            raise long_cell(f"Data row {row + 1} of {path} (column {name!r})")


def long_cell(where: str) -> InputError:
    return InputError(f"{where} has a cell over the limit of {MOST_CELL_BYTES:,} bytes. Shorten it or remove the row.")
