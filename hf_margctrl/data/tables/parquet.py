"""Parquet, whose size is checked first: it stores a repeated value once, so a small file can fill any memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_margctrl.data.tables.encoding import most_unpacked_bytes, refuse_bomb
from hf_margctrl.data.tables.layout import column_names
from hf_margctrl.errors import InputError

BATCH_ROWS = 65_536
WIDEST_NUMBER = 16
SHARES_PREFIXES = "DELTA_BYTE_ARRAY"
CURE = "save it as CSV, or as Parquet with use_dictionary=False and no compression"


def read_parquet(path: Path) -> pa.Table:
    refuse_parquet_bomb(path)
    with _explaining_damage(path), pq.ParquetFile(path) as parquet:
        table = parquet.read(use_threads=False)
    plain = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(plain, names=column_names(table.column_names), metadata=table.schema.metadata)


def refuse_parquet_bomb(path: Path) -> None:
    packed = path.stat().st_size
    with _explaining_damage(path):
        metadata = pq.read_metadata(path)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        refuse_bomb(sum(group.total_byte_size for group in groups), packed, path, CURE)
        size, texts = 0, {}
        for index in range(metadata.num_columns):
            column, chunks = metadata.schema.column(index), [group.column(index) for group in groups]
            # A number counts as one byte, since honest tables of mostly zeros shrink by more than the limit.
            size += sum(chunk.num_values for chunk in chunks) * (column.length if column.length > WIDEST_NUMBER else 1)
            if column.physical_type == "BYTE_ARRAY":
                texts[column.path] = chunks
        refuse_bomb(size, packed, path, CURE)
        at_most = sum(chunk.num_values * chunk.total_uncompressed_size for sizes in texts.values() for chunk in sizes)
        if size + at_most > most_unpacked_bytes(packed):
            for name, chunks in texts.items():
                for batch_size in _sizes_of_batches(path, metadata, name, chunks):
                    refuse_bomb(size := size + batch_size, packed, path, CURE)


def _sizes_of_batches(path: Path, metadata: Any, name: str, chunks: list[Any]) -> Iterator[int]:
    """Read as a dictionary, a repeated value stays one. The encoding that cannot be is read a few rows at a time."""
    as_dictionary, n_rows = [name], BATCH_ROWS
    if any(SHARES_PREFIXES in chunk.encodings for chunk in chunks):
        largest = max(chunk.total_uncompressed_size for chunk in chunks)
        as_dictionary, n_rows = [], max(1, min(most_unpacked_bytes(0) // largest, BATCH_ROWS))
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=as_dictionary) as parquet:
        for group in range(metadata.num_row_groups):  # Arrow cannot join the dictionaries of nested columns
            for batch in parquet.iter_batches(n_rows, row_groups=[group], columns=[name], use_threads=False):
                yield sum(map(_plain_bytes, batch.columns))


def _plain_bytes(cells: pa.Array) -> int:
    if isinstance(cells, pa.ExtensionArray):
        return _plain_bytes(cells.storage)
    if pa.types.is_dictionary(cells.type):
        return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)
    if pa.types.is_struct(cells.type):
        return sum(map(_plain_bytes, cells.flatten()))
    return _plain_bytes(cells.values) if pa.types.is_nested(cells.type) else int(cells.nbytes)


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Export it again.") from error
