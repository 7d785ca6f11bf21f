"""Which columns the model reads, and those columns in the form that a Task promises."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import column_key, find_column, listed, listing
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.base import Columns, Folders
from hf_margctrl.errors import InputError

ROWS_SAMPLED = 200
# By kind, the setting that names its columns.
INPUT_FLAGS = {name: kind.flag[2:] for name, kind in MODALITIES.items() if kind.flag} | {"table": "feature_columns"}

Found = tuple[str, list[str]]  # a kind of input, and its columns


def feature_names(table: pa.Table, roles: Collection[str]) -> list[str]:
    return [name for name in table.column_names if name not in roles and column_key(name) != "rowid"]


def flag_of(kind: str) -> str:
    return MODALITIES[kind].flag or "--feature_columns"


def named_inputs(columns: list[str], settings: object) -> Found | None:
    """The input columns that flags name."""
    given = {kind: names for kind, flag in INPUT_FLAGS.items() if (names := listed(getattr(settings, flag, None)))}
    flags = list(map(flag_of, given))
    if len(given) > 1:
        raise InputError(f"A model reads one kind of input. Give {flags[0]} or {flags[1]}, not both.")
    for kind, names in given.items():
        if 0 < (most := len(MODALITIES[kind].columns)) < len(names):
            raise InputError(f"{flags[0]} takes one column{', or two for sentence pairs' * (most > 1)}.")
        return kind, [find_column(columns, name, f"{kind} column") for name in names]
    return None


def guess_inputs(
    table: pa.Table, taken: Collection[str], kinds: Collection[str] = MODALITIES, not_texts: Collection[str] = ()
) -> Found:
    """The input columns where there is one sensible answer. Those of `not_texts` can only be features of a table."""
    sample = {name: table[name].slice(0, ROWS_SAMPLED) for name in table.column_names if name not in taken}
    searches = [(kind, MODALITIES[kind].find) for kind in kinds]
    for kind, search in [*searches, *((kind, MODALITIES[kind].find_likely) for kind in kinds)]:
        if names := search({name: cells for name, cells in sample.items() if kind == "table" or name not in not_texts}):
            return kind, names
    flags = " or ".join(f"--{INPUT_FLAGS[kind]}" for kind in reversed(list(kinds)) if kind in INPUT_FLAGS)
    cure = f"Name one with {flags}" if flags else f"It takes one column of {' or '.join(kinds)}s, and the data has"
    raise InputError(f"No column is evidently the model's input. {cure}: {listing(table.column_names)}.")


def input_columns(table: pa.Table, kind: str, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
    """The inputs under their fixed names, and which rows have none."""
    return MODALITIES[kind].read(table, names, folders)
