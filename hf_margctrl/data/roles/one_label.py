"""One label a row, in the wrappings that tools export: `["pos"]`, `{"choices": ["pos"]}`, `[0, 1]`, `{"pos": 1}`."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key
from hf_margctrl.data.limits import MOST_CLASSES
from hf_margctrl.data.values import MISSING, TRUTH, Column, holds_lists, is_text, numbers, tidy, value_codes
from hf_margctrl.errors import InputError

# Where an object keeps its label, the likeliest first.
NAMING_KEYS = ("label", "labels", "name", "classname", "class", "category", "choices", "result", "value", "text")
LONGEST_WRAPPED = 10_000


def unwrapped(column: Column, *, reads_one_hot: bool = True) -> Column:
    """The column with each row's bare label, or as it is if some row has several or a label is not wrapped."""
    if is_text(column):
        cells = (distinct := pc.unique(column))[: MOST_CLASSES + 1].to_pylist()
        if len(cells) > MOST_CLASSES or not any(cell and cell.lstrip().startswith(("[", "{", "(")) for cell in cells):
            return column
        rows = pc.index_in(column, distinct)
        if all(
            re.fullmatch(r"\[[^\[\]'\",;|]*\]|", (cell or "").strip()) for cell in cells
        ):  # as Spark and NumPy print
            cells = [_bare_items(cell or "") for cell in cells]
    elif holds_lists(column) and not pa.types.is_nested(column.type.value_type):
        rows = value_codes(pc.binary_join(column.cast(pa.list_(pa.string())), "\0"))
        cells = column.take(np.unique(rows, return_index=True)[1]).to_pylist()
    elif pa.types.is_nested(column.type):
        rows, cells = np.arange(len(column)), column.to_pylist()
    else:
        return column
    labels = list(map(labels_in, cells))
    if reads_one_hot and (positions := _one_hot_positions(labels)):
        labels = positions
    # With one name and empty lists, the empty list is an answer.
    is_one_tag = holds_lists(column) and [] in labels and len({label[0] for label in labels if label}) == 1
    if is_one_tag or any(len(set(label)) > 1 for label in labels):
        return column
    return pa.array([label[0] if label else None for label in labels], pa.string()).take(rows)


def label_of_parts(parts: Mapping[str, Column]) -> Column | None:
    """The label of an object that became a column for each key, or of one-hot columns. None if they hold no such."""
    keys = {column_key(key): column for key, column in parts.items()}
    if (hot := one_hot_classes(parts)) is not None:
        return pa.array(list(parts)).take(pa.array(hot, mask=hot == MISSING))
    return next((keys[key] for key in NAMING_KEYS if key in keys), None)


def one_hot_classes(columns: Mapping[str, Column]) -> np.ndarray | None:
    """Which column says yes in each row, if no row has two."""
    try:
        answers = np.column_stack([_as_bits(column, name) for name, column in columns.items()])
    except InputError:
        return None
    if len(columns) < 2 or not np.isin(answers, (0, 1)).all() or answers.sum(axis=1).max() != 1:
        return None
    return np.where(answers.any(axis=1), answers.argmax(axis=1), MISSING)


def _as_bits(column: Column, name: str) -> np.ndarray:
    if is_text(column) or pa.types.is_boolean(column.type):
        text = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string())))
        column = pc.coalesce(pa.array(list(TRUTH.values())).take(pc.index_in(text, pa.array(list(TRUTH)))), text)
    return np.nan_to_num(numbers(column, name))


def _bare_items(cell: str) -> list[str]:
    inside = cell.strip()[1:-1]
    return [item.rstrip(".") for item in inside.split()] if re.fullmatch(r"[\d\s.]*", inside) else [inside]


def holds_object(cell: str) -> bool:
    return isinstance(_parsed(cell), dict)


def labels_in(cell: Any) -> list[str]:
    if isinstance(cell, str):
        cell = _parsed(cell)
    if isinstance(cell, list | tuple | set):
        return [label for item in cell for label in labels_in(item)]
    if not isinstance(cell, dict):
        return [] if cell is None or not str(cell).strip() else [str(cell)]
    keys = {column_key(str(key)): value for key, value in cell.items()}
    if keys.get("wascancelled") is True:
        return []
    if named := next((key for key in NAMING_KEYS if key in keys), None):
        return labels_in(keys[named])
    bits = [_bit(value or 0) for value in cell.values()]
    # Any other object counts as several labels, and so is not unwrapped.
    return [str(key) for key, bit in zip(cell, bits, strict=True) if bit] if None not in bits else ["{", "}"]


def _parsed(cell: str) -> Any:
    if len(cell) <= LONGEST_WRAPPED and cell.lstrip().startswith(("[", "{", "(")) and not re.search(r"'\s+'", cell):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
                if isinstance(value := parse(cell.strip()), list | tuple | set | dict):
                    return value
    return cell


def _bit(value: Any) -> int | None:
    return {"0": 0, "1": 1}.get(TRUTH.get(tidy(str(value)).casefold(), ""))


def _one_hot_positions(labels: Sequence[list[str]]) -> list[list[str]] | None:
    widths = {len(label) for label in labels if label}
    if len(widths) != 1 or widths == {1}:
        return None
    rows = [list(map(_bit, label)) for label in labels]
    if not all(bits.count(1) == 1 and None not in bits for bits in rows if bits):
        return None
    return [[str(bits.index(1))] if bits else [] for bits in rows]
