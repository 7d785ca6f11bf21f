"""Tables of numbers and categories. Their columns stay ordinary columns, and only the user's own model reads them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.modalities.base import Columns, Folders, Modality
from hf_margctrl.data.read.source import Source
from hf_margctrl.data.read.stacking import with_column
from hf_margctrl.data.values import Column, is_text, numbers
from hf_margctrl.errors import InputError


class Tables(Modality):
    name = "table"
    pipeline_tag = "tabular-classification"
    cue_kinds = ()

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        return {}, np.zeros(len(table), dtype=bool)

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        """A CSV has no types, and an estimator was fitted on those that its cells imply."""
        for name in names:
            if source.cells_are_text and is_text(table[name]):
                table = with_column(table, name, _typed(table[name], name))
        return table


def _typed(column: Column, name: str) -> Column:
    cells = pc.if_else(pc.equal(column, ""), None, column)
    for kind in (pa.int64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    with suppress(InputError):
        return pa.array(numbers(cells, name), from_pandas=True)
    return cells
