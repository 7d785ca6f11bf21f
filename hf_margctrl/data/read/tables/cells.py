"""Python strings as Arrow arrays. `pyarrow.array` would import pandas, which takes longer than most reads."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.limits import MOST_CELL_BYTES
from hf_margctrl.errors import InputError

BATCH_ROWS = 10_000


def text_array(cells: Sequence[str | None]) -> pa.Array:
    texts = [cell or "" for cell in cells]
    content = "".join(texts).encode(errors="replace")  # JSON can hold half of a surrogate pair
    offsets = _offsets(texts if content.isascii() else [text.encode(errors="replace") for text in texts])
    buffers = [_validity(cells), offsets, pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def list_array(cells: Sequence[Sequence[str | None] | None]) -> pa.Array:
    lists = [cell or () for cell in cells]
    items = text_array([item for cell in lists for item in cell])
    return pa.Array.from_buffers(
        pa.list_(pa.string()), len(cells), [_validity(cells), _offsets(lists)], children=[items]
    )


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[pa.ChunkedArray]:
    """Rows of at most `width` cells as columns, a batch at a time so that few Python objects are alive."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        for column, cells in zip_longest(chunks, zip_longest(*batch, fillvalue=""), fillvalue=[""] * len(batch)):
            column.append(text_array(cells))  # type: ignore[arg-type]
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def refuse_long_cells(table: pa.Table, path: Path | str) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            lengths = pc.binary_length(column)
            longest = pc.max(lengths)
            if (longest.as_py() or 0) > MOST_CELL_BYTES:
                row = pc.indices_nonzero(pc.equal(lengths, longest))[0].as_py()
                raise long_cell(f"Data row {row + 1} of {path} (column {name!r})")


def long_cell(where: str) -> InputError:
    return InputError(f"{where} has a cell over the limit of {MOST_CELL_BYTES:,} bytes. Shorten it or remove the row.")


def _validity(cells: Sequence[object]) -> pa.Buffer | None:
    if None not in cells:
        return None
    return pa.py_buffer(np.packbits([cell is not None for cell in cells], bitorder="little"))


def _offsets(cells: Sequence[Sequence[object]]) -> pa.Buffer:
    lengths = np.fromiter(chain([0], map(len, cells)), dtype=np.int32)
    return pa.py_buffer(np.cumsum(lengths, dtype=np.int32))
