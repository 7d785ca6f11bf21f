"""Rows that belong together: copies, and those of one patient, speaker or author. A model can learn them by heart."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import find_column, listing
from hf_margctrl.data.prepare.splits import Splits
from hf_margctrl.data.values import MISSING, Column, categories, is_blank, is_id, is_text, value_codes
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import codes_of

UNIT_NAME = re.compile(
    r"(?i)(^|[\W_])(patient|participant|speaker|author|writer|user|person|customer|client|reviewer|study|session|e-?mail)"
    r"([\W_]?(name|no|number|num|code|key|u?id))?$|^(mrn|pid|uid)$"
)
FEWEST_UNITS = 20  # to be shared out unasked
LEAST_SHARE_REPEATED = 0.05  # of the rows, for a column to join them
SAME_LABEL = 0.99  # of the pairs of rows that share a value, where only that shows the column to be an id
NONE = "none"


def read_units(column: Column, name: str) -> np.ndarray:
    codes = categories(column, name, most=len(column), cure="", match_case=True).codes
    if len(empty := np.flatnonzero(codes == MISSING)):
        raise InputError(
            f"The --split_by column {name!r} is empty in {len(empty):,} of the rows (data row "
            f"{listing((empty + 1).tolist(), 5)}). Give each an id, a new one if it has no fellows."
        )
    return codes


def split_by_column(columns: Sequence[str], wanted: str | None) -> str | None:
    return None if not wanted or wanted.lower() == NONE else find_column(columns, wanted, "--split_by column")


def evident_units(table: pa.Table, labels: np.ndarray, *, are_needed: bool) -> dict[str, np.ndarray]:
    """By name, the columns that are ids of a person or a source, the coarsest first.

    If they `are_needed`, for a split that is to be made, one that cannot be followed is refused.
    """
    found = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_named = bool(UNIT_NAME.search(name) or is_id(name, column))
        if not (
            is_text(column) or pa.types.is_integer(column.type) or (is_named and pa.types.is_floating(column.type))
        ):
            continue
        codes = value_codes(column)
        codes = np.where(is_blank(column), codes.max() + 1 + np.arange(len(column)), codes)
        sizes = np.bincount(codes)
        n_repeated, n_units = int((sizes > 1).sum()), int((sizes > 0).sum())
        if sizes[sizes > 1].sum() < LEAST_SHARE_REPEATED * len(codes):
            continue
        if n_units >= max(FEWEST_UNITS, 3 * len(np.unique(labels))):
            if is_named or (n_repeated >= FEWEST_UNITS and _pairs_agree(codes, labels)):
                found[name] = codes
        elif are_needed and UNIT_NAME.search(name) and n_units > len(np.unique(labels)) and _pairs_agree(codes, labels):
            raise _undecided(name)
    ordered = dict(sorted(found.items(), key=lambda item: len(np.unique(item[1]))))
    if len(ordered) > 1 and np.bincount(joined_units(list(ordered.values()))).max() > len(labels) / 2:
        if are_needed:  # as where users rate products: no cut parts neither
            raise _undecided(*ordered)
        return {}
    return ordered


def are_units(codes: np.ndarray) -> bool:
    """Whether some rows share a value, and no value has so many that a split could not do without them."""
    return 1 < np.bincount(codes).max() <= len(codes) / FEWEST_UNITS


def joined_units(units: Sequence[np.ndarray]) -> np.ndarray:
    """Rows that are together by any of these, also through other rows."""
    joined = np.unique(units[0], return_inverse=True)[1]
    for other in units[1:]:
        from scipy.sparse import coo_array, csgraph  # late: most data needs none

        n_own, codes = joined.max() + 1, np.unique(other, return_inverse=True)[1]
        links = coo_array(
            (np.ones(len(codes), dtype=bool), (joined, n_own + codes)), shape=(n_own + codes.max() + 1,) * 2
        )
        joined = csgraph.connected_components(links, directed=False)[1][joined].astype(np.int64)
    return joined


def n_crossing(units: np.ndarray, splits: Splits, split: str) -> int:
    """How many of a split's rows share their unit with training rows."""
    return int(np.isin(units[splits[split]], units[splits["train"]]).sum()) if {split, "train"} <= splits.keys() else 0


def refuse_crossing(units: np.ndarray, splits: Splits, name: str) -> None:
    for split in ("validation", "test"):
        if n_rows := n_crossing(units, splits, split):
            raise InputError(
                f"{n_rows:,} {split} rows share their {name!r} with training rows, so the data's own splits break "
                "--split_by. Have new ones made from a single table, with --split_column none."
            )


def _pairs_agree(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows that share a value differ in their label next to never, beside how often any two do."""

    def n_pairs(*keys: np.ndarray) -> int:
        sizes = np.bincount(codes_of(*keys))
        return int(sizes @ (sizes - 1))

    by_chance = 1 - n_pairs(labels) / n_pairs(np.zeros_like(labels))
    return bool(by_chance) and 1 - n_pairs(codes, labels) / n_pairs(codes) <= (1 - SAME_LABEL) * by_chance


def _undecided(*names: str) -> InputError:
    flags = " or ".join(shlex.join(["--split_by", name]) for name in names)
    return InputError(
        f"Rows that share their {' or '.join(map(repr, names))} may belong together, and would then flatter the scores "
        f"if a split parted them. To keep them together, pass {flags}; else --split_by none."
    )
