"""Vectors: one column of equally long lists of numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import listing, only_input
from hf_margctrl.data.modalities.base import Columns, Folders, Modality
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
        values = numbers(pc.list_flatten(column), name).astype(np.float32)
        if not (finite := np.isfinite(values)).all():
            row = np.flatnonzero(~is_missing)[np.argmin(finite) // length] + 1
            raise InputError(f"The vector in data row {row} of {name!r} has a missing or infinite value. Fill it in.")
        offsets = np.concatenate([[0], np.cumsum(~is_missing) * length])
        return {"inputs": pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))}, is_missing

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.batches import VectorInputs

        vectors = split.select_columns("inputs").with_format("arrow")[:]["inputs"].combine_chunks().flatten()
        return VectorInputs(np.array(vectors).reshape(len(split), -1))


def _holds_vectors(column: Column) -> bool:
    try:
        return holds_lists(column) and len(numbers(pc.list_flatten(column), "")) > 0
    except InputError:
        return False
