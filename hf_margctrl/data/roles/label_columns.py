"""Which columns hold the labels, where their names alone do not say."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import (
    LABEL_COLUMNS,
    MORE_LABEL_COLUMNS,
    are_nameless,
    find_label_columns,
    listing,
    match_column,
)
from hf_margctrl.data.modalities.paths import PATH_COLUMNS
from hf_margctrl.data.roles.one_label import label_of_parts, one_hot_classes
from hf_margctrl.data.split_names import standard_split
from hf_margctrl.data.values import Column, holds_lists, is_text, numbers
from hf_margctrl.errors import InputError

USUAL_NAMES = (*LABEL_COLUMNS, *MORE_LABEL_COLUMNS)
NAMES_IN_EXPORTS = ("cats", "accept", "annotations", "annotation")  # of spaCy, Prodigy and Label Studio
ROWS_SAMPLED = 1000


def with_label_columns(
    table: pa.Table, wanted: Sequence[str | None] | None, several: bool | None = None
) -> tuple[pa.Table, list[str]]:
    """The table, in which a label that was spread over columns is one again, and the names of its label columns."""
    named = [name for name in wanted or [] if name is not None]
    if len(named) < 2 and not any(match_column(table.column_names, name) for name in named or USUAL_NAMES):
        if not named and are_nameless(table.column_names):
            return table, [_nameless_label(table)]
        for name in named or (*USUAL_NAMES, *NAMES_IN_EXPORTS):
            if (found := match_column(table.column_names, name)) and pa.types.is_nested(table[found].type):
                return table, [found]
            if not found and (joined := with_parts_joined(table, name)) is not None:
                return joined, [name]
        if not named and (indicators := _indicators(table)):
            parts = {name: table[name] for name in indicators}
            if several or one_hot_classes(parts) is None:
                return table, indicators
            label = label_of_parts(parts)
            return table.drop_columns(indicators).append_column("label", label), ["label"]
    return table, find_label_columns(table.column_names, named)


def with_parts_joined(table: pa.Table, name: str) -> pa.Table | None:
    """With one column `name` for those such as `name.pos` and `name.neg`, if together they give one class a row."""
    for separator in "._":
        prefix = f"{name}{separator}".casefold()
        spread = [header for header in table.column_names if header.casefold().startswith(prefix)]
        parts = {header[len(prefix) :]: table[header] for header in spread}
        if parts and (separator == "." or len(parts) > 1) and (column := label_of_parts(parts)) is not None:
            return table.drop_columns(spread).append_column(name, column)
    return None


def _indicators(table: pa.Table) -> list[str]:
    """The columns of 0 and 1 in a list of files that has no others. They can only be the files' labels."""
    files = [name for name in table.column_names if match_column(PATH_COLUMNS, name)]
    others = [name for name in table.column_names if name not in files]
    with suppress(InputError):
        if (
            files
            and others[1:]
            and all(np.isin(np.nan_to_num(numbers(table[name], name)), (0, 1)).all() for name in others)
        ):
            return others
    return []


def _nameless_label(table: pa.Table) -> str:
    short = [name for name in table.column_names if _may_be_classes(table[name])]
    repeating = [name for name in short if 2 * pc.count_distinct(table[name]).as_py() <= len(table)]
    if len(found := repeating or short) != 1:
        first = [f"{name!r} ({str(table[name][0].as_py())[:30]})" for name in found or table.column_names]
        raise InputError(f"The table has no header. Name the column of classes with --label_column: {listing(first)}.")
    return found[0]


def _may_be_classes(column: Column) -> bool:
    """Not sentences, file names, measurements, splits or one value throughout."""
    if holds_lists(column) or not is_text(column):
        return False
    values = [value.strip() for value in pc.unique(column).drop_null()[:ROWS_SAMPLED].to_pylist() if value.strip()]
    are_repeated = 10 * len(values) <= min(len(column), ROWS_SAMPLED)
    unlike = sum(bool(re.search(r"\.(?!0$)\w+$", value)) or (" " in value and not are_repeated) for value in values)
    return len(values) > 1 and 2 * unlike <= len(values) and not all(map(standard_split, values))
