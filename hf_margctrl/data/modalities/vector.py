"""Vectors: one column of equally long lists of numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import listing, only_input
from hf_margctrl.data.hashes import hashes_of_vectors
from hf_margctrl.data.modalities.base import Columns, Folders, Modality
from hf_margctrl.data.row_cache import ROWS_AT_ONCE, gathered
from hf_margctrl.data.values import Column, holds_lists, is_blank, numbers
from hf_margctrl.errors import InputError

VECTOR_COLUMNS = ("inputs", "input", "features", "embedding", "embeddings", "vector", "x")


class Vectors(Modality):
    name = "vector"
    pipeline_tag = "tabular-classification"
    columns = ("inputs",)
    default_model = "linear"
    keeps_a_gpu_busy = False

    def find(self, sample: Columns) -> list[str]:
        vectors = [name for name, column in sample.items() if _holds_vectors(column)]
        return only_input(vectors, VECTOR_COLUMNS, "a column called inputs")

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        name, column = names[0], table[names[0]]
        if not holds_lists(column) or (is_missing := is_blank(column)).all():
            raise InputError(f"The column {name!r} holds no vectors. Give each row a list of numbers.")
        length, *others = lengths = sorted(pc.unique(pc.list_value_length(column).drop_null()).to_pylist())
        if others:
            raise InputError(f"The vectors in {name!r} differ in length ({listing(lengths, 5)}). Pad or cut them.")
        parts = [batch[0] for batch in pa.table([column], [name]).to_batches(ROWS_AT_ONCE) if len(batch)]
        starts = np.cumsum([0, *map(len, parts)])[:-1]
        blocks = (_values_in(part, name, start) for part, start in zip(parts, starts, strict=True))
        if column.type.value_type == pa.float32():  # views of the column, which may be larger than memory
            values = list(blocks)
        else:
            ends = length * np.cumsum(np.add.reduceat(~is_missing, starts, dtype=int))
            values = np.split(gathered(blocks, int(ends[-1])), ends[:-1])
        offsets = (length * np.cumsum(np.append(0, present)) for present in np.split(~is_missing, starts[1:]))
        chunks = [
            pa.ListArray.from_arrays(pa.array(starts_of, pa.int32()), flat)
            for starts_of, flat in zip(offsets, values, strict=True)
        ]
        return {"inputs": pa.chunked_array(chunks)}, is_missing

    def hashes(self, column: Column) -> np.ndarray:
        return hashes_of_vectors(column)

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.batches import VectorInputs

        return VectorInputs(vectors_of(split))


def vectors_of(split: Any) -> np.ndarray:
    tables = split.select_columns("inputs").with_format("arrow").iter(ROWS_AT_ONCE)
    return gathered(
        (pc.list_flatten(table["inputs"]).to_numpy().reshape(len(table), -1) for table in tables), len(split)
    )


def _values_in(block: Column, name: str, first_row: int) -> np.ndarray:
    flat = pc.list_flatten(block)
    values = (
        flat.to_numpy(zero_copy_only=False) if flat.type == pa.float32() else numbers(flat, name).astype(np.float32)
    )
    if not (finite := np.isfinite(values)).all():
        row = first_row + pc.list_parent_indices(block)[int(np.argmin(finite))].as_py() + 1
        raise InputError(f"The vector in data row {row} of {name!r} has a missing or infinite value. Fill it in.")
    return values


def _holds_vectors(column: Column) -> bool:
    try:
        return holds_lists(column) and len(numbers(pc.list_flatten(column), "")) > 0
    except InputError:
        return False
