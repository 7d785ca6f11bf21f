"""Split names, and making the splits that a dataset lacks."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import column_key, find_column, listing
from hf_margctrl.data.values import MISSING, Column, categories, holds_lists, is_blank, value_codes
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import usual_categories

STANDARD_SPLITS = ("train", "validation", "test")
SPELLINGS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "val", "valid", "validate", "dev", "development", "eval", "evaluation"),
    "test": ("test", "testing", "tst"),
}
SHARES = {"validation": 0.1, "test": 0.2}
MOST_SPLITS = 50

Splits = dict[str, np.ndarray]  # each one's rows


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


def rows_by_split(column: Column, name: str) -> Splits:
    """The rows of each split that a column names. 0, 1 and 2 are train, validation and test."""
    cure = "Choose another column with --split_column, or pass --split_column none."
    found = categories(column, name, most=MOST_SPLITS, cure=cure)
    if (empty := (found.codes == MISSING) | is_blank(column)).any():
        raise InputError(
            f"The split column {name!r} is empty in {empty.sum():,} of the rows (the first is data row "
            f"{np.argmax(empty) + 1}). Fill in train, validation or test, or pass --split_column none."
        )
    if found.names == ["0", "1", "2"]:
        names = list(STANDARD_SPLITS)
    elif all(value.isdigit() for value in found.names):
        raise InputError(
            f"The split column {name!r} holds {listing(found.names)}, which does not say which split is which. "
            "Write train, validation and test, or pass --split_column none."
        )
    else:
        names = [split_name(value) for value in found.names]
    return {split: np.flatnonzero(np.array([other == split for other in names])[found.codes]) for split in names}


def _strata(labels: np.ndarray, groups: dict[str, Column]) -> np.ndarray:
    """Label x attribute values, unless that leaves most rows in strata too small to share out."""
    strata = labels
    for column in groups.values():
        if not holds_lists(column):
            codes = value_codes(column)
            _, finer, sizes = np.unique(strata * (codes.max() + 1) + codes, return_inverse=True, return_counts=True)
            if np.median(sizes[finer]) >= 5:
                strata = finer
    return strata


def complete_splits(
    splits: Splits,
    labels: np.ndarray,
    groups: dict[str, Column],
    seed: int,
    validation_from_train: float | None,
    owners: np.ndarray | None = None,
) -> tuple[Splits, list[str]]:
    """`splits` with train, validation and test all present, and notes on what was made."""
    splits, notes = dict(splits), []
    if "train" not in splits:
        if len(splits) > 1:
            raise InputError(
                f"The data has no training split, only {listing(list(splits))}. Call one of them train, or pass "
                "--split_column none to have new splits made."
            )
        splits = {"train": next(iter(splits.values()))}
    shares = {split: share for split, share in SHARES.items() if split not in splits}
    if validation_from_train is not None:
        if "validation" in splits:
            notes.append("The data's own validation split is unused, as --validation_from_train asks.")
        # The share is of what is left for training once a test split has been made.
        shares["validation"] = validation_from_train * (1 - shares.get("test", 0))
    if shares:
        n_rows = len(splits["train"])
        rows, strata = splits["train"], _strata(labels, groups)
        splits |= (
            _cut(rows, strata, shares, seed) if owners is None else _cut_by_owner(rows, strata, owners, shares, seed)
        )
        made = " and ".join(f"a {split} split of {len(splits[split]):,}" for split in sorted(shares, reverse=True))
        how = "stratified" if owners is None else "keeping together those that --split_by joins"
        notes.append(f"Made {made} out of {n_rows:,} rows, {how}, with --split_seed {seed}.")
    return splits, notes


def _cut_by_owner(
    rows: np.ndarray, strata: np.ndarray, owners: np.ndarray, shares: dict[str, float], seed: int
) -> Splits:
    """The shares are of owners, who are stratified by their usual rows if there are enough of them."""
    usual, numbers = usual_categories(strata[rows], owners[rows])
    if len(usual) <= len(shares):
        raise InputError(
            f"The --split_by column has {len(usual)} values, too few for {len(shares) + 1} splits. Name a finer one."
        )
    usual *= np.median(np.bincount(usual)[usual]) >= 5
    return {
        split: rows[np.isin(numbers, own)] for split, own in _cut(np.arange(len(usual)), usual, shares, seed).items()
    }


def _cut(rows: np.ndarray, strata: np.ndarray, shares: dict[str, float], seed: int) -> Splits:
    """Each stratum gives its share to each new split: at least one row if it can, and never its last one."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, sizes = np.unique(strata[ordered], return_index=True, return_counts=True)
    rank = np.arange(len(rows)) - np.repeat(starts, sizes)
    taken = np.zeros_like(sizes)
    made = {}
    # The test split is cut first, so that --validation_from_train does not change it.
    order = sorted(shares)
    for position, split in enumerate(order):
        spare = np.maximum(sizes - taken - 1, 0)
        spare -= (spare > 1) * (len(order) - 1 - position)
        counts = np.minimum(np.maximum(np.rint(sizes * shares[split]).astype(int), sizes > len(order)), spare)
        if not counts.any():
            raise InputError(
                f"{len(rows)} rows are too few to cut a {split} split from and still train on every class and group. "
                f"Add rows, or give a {split} split of your own."
            )
        made[split] = np.sort(ordered[(rank >= np.repeat(taken, sizes)) & (rank < np.repeat(taken + counts, sizes))])
        taken = taken + counts
    return {"train": np.sort(ordered[rank >= np.repeat(taken, sizes)]), **made}
