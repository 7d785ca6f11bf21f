"""Tables of numbers and categories. Their columns stay ordinary columns, so cues go by their names and values."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.modalities.base import Columns, Folders, Modality
from hf_margctrl.data.modalities.table_encoding import DATE, WRITTEN_NUMBER, TableEncoding
from hf_margctrl.data.source import Source
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import Column, filled_cells, is_id, is_text, numbers
from hf_margctrl.errors import InputError


class Tables(Modality):
    name = "table"
    has_clusters = False
    pipeline_tag = "tabular-classification"
    default_model = "linear"
    encoded_as = "vector"
    keeps_a_gpu_busy = False

    def find_likely(self, sample: Columns) -> list[str]:
        """All but the ids. A column of names, paths or files may be the real input, so then none is guessed."""
        candidates = {name: column for name, column in sample.items() if not is_id(name, column)}
        return list(candidates) if len(candidates) > 1 and all(map(_is_feature, candidates.values())) else []

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        return {}, np.zeros(len(table), dtype=bool)

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        """A CSV has no types, and an estimator was fitted on those that its cells imply."""
        for name in names:
            if source.cells_are_text and is_text(table[name]):
                table = with_column(table, name, _typed(table[name], name))
        return table

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.batches import VectorInputs

        return VectorInputs(processor(split))

    def is_read_by(self, config: Any) -> bool:
        return hasattr(config, "table_encoding")

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        return TableEncoding(config.table_encoding)


def _is_feature(column: Column) -> bool:
    if not is_text(column):
        return pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type)
    words = [cell for cell in filled_cells(column) if not (WRITTEN_NUMBER.fullmatch(cell) or DATE.match(cell))]
    return 2 * len(set(words)) <= len(column)


def _typed(column: Column, name: str) -> Column:
    cells = pc.if_else(pc.equal(column, ""), None, column)
    for kind in (pa.int64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    with suppress(InputError):
        return pa.array(numbers(cells, name), from_pandas=True)
    return cells
