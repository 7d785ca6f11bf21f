"""A sample's other columns, as numbers and as categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.values import Column, as_text, folded, holds_lists, is_id, numbers, to_numpy
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.sample import Sample

CELLS_PROBED, MOST_NUMBERS_AS_CATEGORIES = 100, 500


@dataclass(frozen=True)
class CategoryCells:
    """Row `rows[i]` has the value `names[codes[i]]`. A row may have several."""

    names: Sequence[str]
    rows: np.ndarray
    codes: np.ndarray

    @cached_property
    def code_of(self) -> dict[str, int]:
        return {folded(name): code for code, name in enumerate(self.names)}


def numbers_in(sample: Sample, name: str) -> np.ndarray | None:
    """With NaN for empty cells. None for a column of ids or of anything else, and where a split lacks it."""
    if (column := sample.derived(_column, name)) is None or is_id(name, column):
        return None
    try:
        numbers(column.slice(0, CELLS_PROBED), name)  # most columns fail here, at no cost
        return numbers(column, name)
    except InputError:
        return None


def categories_in(sample: Sample, name: str) -> CategoryCells | None:
    """Values that differ only in case or outer spaces are one. None for measurements, blobs, records or vectors."""
    column, values, rows = sample.derived(_column, name), sample.derived(numbers_in, name), sample.every_row
    if column is None or (values is not None and len(np.unique(values[:1000])) > MOST_NUMBERS_AS_CATEGORIES):
        return None
    if holds_lists(column):
        if pa.types.is_floating(column.type.value_type):
            return None
        rows = np.repeat(rows, to_numpy(pc.list_value_length(column).fill_null(0)))
        column = pc.list_flatten(column)
    try:
        text = pc.utf8_trim_whitespace(as_text(column, name).fill_null(""))
    except InputError:
        return None
    keys = pc.utf8_lower(text)
    codes = to_numpy(pc.index_in(keys, pc.unique(keys)))
    return CategoryCells(text.take(np.unique(codes, return_index=True)[1]).to_pylist(), rows, codes)


def deciles_of(values: np.ndarray) -> np.ndarray:
    """Each value's, or -1 for NaN."""
    cuts = np.unique(np.quantile(known, np.arange(1, 10) / 10)) if len(known := values[np.isfinite(values)]) else known
    return np.where(np.isfinite(values), np.searchsorted(cuts, values) + np.searchsorted(cuts, values, "right"), -1)


def _column(sample: Sample, name: str) -> Column | None:
    table = sample.read(sample.every_row, [name]) if name in sample.columns else pa.table({})
    return table[name] if table.num_columns else None
