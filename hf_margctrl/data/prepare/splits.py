"""Making the splits that a dataset lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.seen import SELECTED_ON, UNSEEN
from hf_margctrl.data.split_names import MOST_SPLITS, STANDARD_SPLITS, split_name
from hf_margctrl.data.values import MISSING, Column, categories, holds_lists, is_blank, value_codes
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import usual_categories

SHARES = {"validation": 0.1, "test": 0.2}

Splits = dict[str, np.ndarray]  # each one's rows


@dataclass(frozen=True)
class Together:
    """What a cut must respect, for each row of the whole table."""

    units: np.ndarray | None = None
    are_only_copies: bool = False
    seen: np.ndarray | None = None  # how well the given model knows it
    reasons: Sequence[str] = ()  # for the note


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
    together: Together,
) -> tuple[Splits, list[str], list[str]]:
    """`splits` with train, validation and test all present, the names of those that were made, and notes."""
    splits, notes = with_training_split(splits), []
    shares = {split: share for split, share in SHARES.items() if split not in splits}
    if validation_from_train is not None:
        if "validation" in splits:
            notes.append("The data's own validation split is unused, as --validation_from_train asks.")
        # The share is of what is left for training once a test split has been made.
        shares["validation"] = validation_from_train * (1 - shares.get("test", 0))
    if shares:
        rows = splits["train"]
        cut = partial(_cut_together, _strata(labels, groups), together, seed)
        is_partly_seen = together.seen is not None and together.seen[rows].any()
        splits |= _cut_unseen(rows, shares, together, cut) if is_partly_seen else cut(rows, shares)
        made = " and ".join(f"a {split} split of {len(splits[split]):,}" for split in sorted(shares, reverse=True))
        how = ", ".join(["stratified", *together.reasons])
        notes.append(f"Made {made} out of {len(rows):,} rows, {how}, with --split_seed {seed}.")
    return splits, sorted(shares), notes


def with_training_split(splits: Splits) -> Splits:
    if "train" not in splits and len(splits) > 1:
        raise InputError(
            f"The data has no training split, only {listing(list(splits))}. Call one of them train, or pass "
            "--split_column none to have new splits made."
        )
    return dict(splits) if "train" in splits else {"train": next(iter(splits.values()))}


def _cut_unseen(rows: np.ndarray, shares: dict[str, float], together: Together, cut: Callable[..., Splits]) -> Splits:
    """A model is tested on rows that it never saw and, if there are any, validated on rows that it never trained on."""
    assert together.seen is not None
    made, wanted, seen = {}, {split: share * len(rows) for split, share in shares.items()}, together.seen
    if together.units is not None:
        np.maximum.at(of_unit := np.zeros(together.units.max() + 1, dtype=int), together.units, seen)
        seen = of_unit[together.units]
    for split in sorted(shares):
        free = rows[seen[rows] <= (UNSEEN if split == "test" else SELECTED_ON)]
        if split == "test" and not len(free):
            raise InputError("The model has seen every row, so none can test it. Add new rows, or a --test_file.")
        free = rows if split == "validation" and 2 * len(free) < wanted[split] else free
        # A few rows over are the rounding of the model's own cut.
        is_all = len(free) < 1.5 * wanted[split]
        made[split] = free if is_all else cut(free, {split: wanted[split] / len(free)})[split]
        rows = np.setdiff1d(rows, made[split])
    if not len(rows):
        raise InputError("Too few rows are left to train on beside those that test the model. Add rows.")
    return made | {"train": rows}


def _cut_together(
    strata: np.ndarray, together: Together, seed: int, rows: np.ndarray, shares: dict[str, float]
) -> Splits:
    if (units := together.units) is None:
        return _cut(rows, strata, shares, seed)
    if not together.are_only_copies:
        return _cut_by_unit(rows, strata, units, shares, seed)
    # Copies follow the first of them. One input that would fill a split, such as "n/a", stays in training.
    _, firsts, sizes = np.unique(units[rows], return_index=True, return_counts=True)
    is_huge = sizes > max(min(shares.values()) * len(rows), 10 * np.median(sizes))
    parts = _cut(rows, strata, shares, seed, among=rows[firsts[~is_huge]])
    made = {split: rows[np.isin(units[rows], units[parts[split]])] for split in shares}
    return made | {"train": np.setdiff1d(rows, np.concatenate(list(made.values())))}


def _cut_by_unit(
    rows: np.ndarray, strata: np.ndarray, units: np.ndarray, shares: dict[str, float], seed: int
) -> Splits:
    """The shares are of units, who are stratified by their usual rows if there are enough of them."""
    usual, numbers = usual_categories(strata[rows], units[rows])
    if len(usual) <= len(shares):
        raise InputError(
            f"The --split_by column has {len(usual)} values, too few for {len(shares) + 1} splits. Name a finer one."
        )
    usual *= np.median(np.bincount(usual)[usual]) >= 5
    return {
        split: rows[np.isin(numbers, members)]
        for split, members in _cut(np.arange(len(usual)), usual, shares, seed).items()
    }


def _cut(
    rows: np.ndarray, strata: np.ndarray, shares: dict[str, float], seed: int, among: np.ndarray | None = None
) -> Splits:
    """Each stratum gives its share to each new split: at least one row if it can, and never its last one."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    if among is not None:  # in the order that all the rows would have, so that a few copies move few other rows
        rows, shuffled = among, shuffled[np.isin(shuffled, among)]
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
                f"{len(rows)} different rows are too few to cut a {split} split from and still train on every "
                f"class and group. "
                f"Add rows, or give a {split} split of your own."
            )
        made[split] = np.sort(ordered[(rank >= np.repeat(taken, sizes)) & (rank < np.repeat(taken + counts, sizes))])
        taken = taken + counts
    return {"train": np.sort(ordered[rank >= np.repeat(taken, sizes)]), **made}
