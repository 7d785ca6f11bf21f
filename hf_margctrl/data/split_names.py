"""The names by which files, folders and columns speak of splits."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from hf_margctrl.data.columns import column_key, find_column
from hf_margctrl.data.values import holds_lists

STANDARD_SPLITS = ("train", "validation", "test")
SPELLINGS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "val", "valid", "validate", "dev", "development", "eval", "evaluation"),
    "test": ("test", "testing", "tst"),
}
MOST_SPLITS = 50


def standard_split(name: str) -> str | None:
    """`train`, `validation` or `test` if `name` is a way to write one of them (`Val`, `dev`, `test set`)."""
    key = column_key(name).removesuffix("set").removesuffix("data")
    return next((split for split, spellings in SPELLINGS.items() if key in spellings), None)


def split_in_name(file_name: str) -> str | None:
    """The one split that a name such as `reviews_dev.csv` speaks of."""
    splits = {standard_split(word) for word in re.split(r"[\W_]+", file_name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_name(name: str) -> str:
    """The standard name of a split, or its own where it has none."""
    return standard_split(name) or name.strip()


def with_standard_names(parts: Mapping[Any, Any]) -> dict[str, Any]:
    """Two splits may mean the same (`dev` and `validation`); the second then keeps its own name."""
    named: dict[str, Any] = {}
    for split, part in parts.items():
        name = split_name(str(split))
        named[str(split) if name in {*named, *parts} else name] = part
    return named


def find_split_column(table: pa.Table, wanted: str | None) -> str | None:
    """The column that `--split_column` names, or one whose name and values say that it assigns splits."""
    if wanted is not None:
        return None if wanted.lower() == "none" else find_column(table.column_names, wanted, "split column")
    for name in table.column_names:
        if column_key(name) == "split":
            return name
    for name in table.column_names:
        if column_key(name) in ("set", "subset", "partition", "fold", "dataset", "usage", "splits", "datasplit"):
            values = [] if holds_lists(table[name]) else table[name].drop_null().unique()[:MOST_SPLITS].to_pylist()
            if values and all(standard_split(str(value)) for value in values if value != ""):
                return name
    return None
