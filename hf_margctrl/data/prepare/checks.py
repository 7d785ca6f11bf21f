"""The check before training: refusals of what cannot work, and warnings of what would spoil the result."""

import re
from collections.abc import Iterator
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key, listing
from hf_margctrl.data.limits import MOST_GROUPS
from hf_margctrl.data.prepare.splits import Splits
from hf_margctrl.data.roles.no_label import doubtful_markers
from hf_margctrl.data.split_names import STANDARD_SPLITS
from hf_margctrl.data.task import Task
from hf_margctrl.data.values import MISSING_AMONG_NUMBERS, Column, is_text, to_numpy, value_codes
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.groups import GroupKey, group_sizes

FEWEST_ROWS_TO_MEASURE = 20  # under it, a 95% interval can be wider than 40 points
LEAKING_SHARE = 0.99
FEWEST_ROWS_FOR_A_LEAK = 20
ROWS_SEARCHED_FOR_LEAKS = 5000
MOST_CLASS_NAMES_SEARCHED = 20

PART_OF_A_FILE = re.compile(
    r"(?i)(\w+[ _-])?(offset|onset|start|begin|end)([ _-]?(time|s|ms|sec(ond)?s?|frame|sample))?|b?box\w*|[xy][ "
    r"_]?(min|[01])?"
)


def refuse_untrainable(labels: np.ndarray, splits: Splits, names: list[str], *, are_declared: bool) -> None:
    """A class that was declared may lack training rows; one that only turns up elsewhere is likelier a slip."""
    trained = np.unique(labels[splits["train"]])
    if len(trained) < 2:
        raise InputError(
            f"Every training row has the class {names[trained[0]]!r}. Training needs two classes: check --label_column."
        )
    for split, rows in splits.items():
        if not are_declared and len(strangers := np.setdiff1d(labels[rows], trained)):
            raise InputError(
                f"The {split} split has classes with no training rows: {listing([repr(names[i]) for i in strangers])}. "
                "Correct the spelling, add training rows, or name every class in --label_names to go on regardless."
            )


def refuse_one_sided(cells: np.ndarray, splits: Splits, names: list[str]) -> None:
    """Each of several labels needs both answers to learn from, and some cells to be chosen and scored on."""
    for answer, rows in ((1, "positive"), (0, "negative")):
        if lacking := list(compress(names, ~(cells[splits["train"]] == answer).any(axis=0))):
            raise InputError(
                f"These labels have no {rows} row in the training split: {listing(lacking, 8)}. Add some, or take the "
                "labels out of the data, --label_column and --label_names."
            )
    for split in STANDARD_SPLITS[1:]:
        if lacking := list(compress(names, (cells[splits[split]] == MISSING_CELL).all(axis=0))):
            raise InputError(f"The {split} split has only empty cells for {listing(lacking, 8)}. Fill some in.")


def thin_labels(cells: np.ndarray, splits: Splits, names: list[str]) -> Iterator[str]:
    for split in filter(splits.__contains__, STANDARD_SPLITS[1:]):
        counts = (cells[splits[split]] == 1).sum(axis=0)
        if few := [
            f"{names[label]} ({counts[label]})"
            for label in np.argsort(counts)
            if counts[label] < FEWEST_ROWS_TO_MEASURE
        ]:
            yield f"The {split} split has too few positive rows to measure these labels well: {listing(few, 8)}."


def refuse_too_many_groups(task: Task) -> None:
    for split in task.splits:
        attributes = task.attributes(split)
        if attributes and (count := len(attributes.cells) * len(task.label_names)) > MOST_GROUPS:
            raise InputError(
                f"{len(task.label_names):,} classes and {listing(task.group_columns)} make {count:,} groups, over the "
                f"limit of {MOST_GROUPS:,}. Give fewer --group_columns, or bin them with --group_bins."
            )


def refuse_parts_of_files(table: pa.Table, name: str) -> None:
    """Whole files are read, so rows that mean a stretch or a region of one would all get the same input."""
    n_files = pc.count_distinct(table[name]).as_py() if is_text(table[name]) else len(table)
    for part in filter(PART_OF_A_FILE.fullmatch, table.column_names):
        cells = pa.array(map(str, table[part].to_pylist()))
        is_offset = column_key(part) == "offset" and pc.any(pc.match_substring_regex(cells, "[1-9]")).as_py()
        if is_offset or (
            n_files < len(table) and codes_of(value_codes(table[name]), value_codes(cells)).max() >= n_files
        ):
            raise InputError(
                f"The column {part!r} picks out a part of each file in {name!r}, but only whole files are read. Save "
                f"each part as a file of its own or, if whole files are meant, drop {part!r}."
            )


def placeholder_classes(names: list[str]) -> Iterator[str]:
    doubtful = doubtful_markers(names)
    for name in names:
        is_sign = "+" in names and name == "-"
        if (name in doubtful or name.casefold() in MISSING_AMONG_NUMBERS) and name != "none" and not is_sign:
            yield f"{name!r} is trained on as a class. If it means that a row has no label, pass --unlabelled {name!r}."


def thin_groups(task: Task, labels: np.ndarray, splits: Splits) -> Iterator[str]:
    """Classes and groups that a split lacks, or has too few rows of to measure."""
    names = task.label_names
    counted = {split: group_sizes(labels[rows], names, task.attributes(split)) for split, rows in splits.items()}
    sizes = {split: {group: size for group, size in counted[split].items() if size} for split in splits}
    grouped = [split for split in splits if task.group_columns and task.group_columns[0] in task.splits[split].features]
    everywhere = dict.fromkeys(group for split in grouped for group in sizes[split])

    def describe(group: GroupKey) -> str:
        return " / ".join(filter(None, [group[0], " ".join(f"{name}={value}" for name, value in group[1])]))

    for split in (split for split in splits if split in STANDARD_SPLITS):
        absent = dict.fromkeys(names[label] for label in np.setdiff1d(range(len(names)), labels[splits[split]]))
        if absent and not task.is_pairs:
            yield f"The {split} split has no rows of these classes: {listing(list(absent), 8)}."
        empty = [describe(group) for group in everywhere if group not in sizes[split] and group[0] not in absent]
        if empty and split in grouped:
            yield f"The {split} split has no rows of these groups: {listing(empty, 8)}."
        by_size = sorted(sizes[split].items(), key=lambda item: item[1])
        small = [f"{describe(group)} ({size})" for group, size in by_size if size < FEWEST_ROWS_TO_MEASURE]
        if small and split != "train":
            yield (
                f"The {split} split has too few rows (under {FEWEST_ROWS_TO_MEASURE}) to measure these "
                f"{'groups' if split in grouped else 'classes'} well: {listing(small, 8)}."
            )


def leaks(table: pa.Table, task: Task, labels: np.ndarray, train_rows: np.ndarray) -> Iterator[str]:
    """Columns from which the training labels can be read off."""
    if len(train_rows) < FEWEST_ROWS_FOR_A_LEAK:
        return
    rows = np.sort(np.random.default_rng(0).permutation(train_rows)[:ROWS_SEARCHED_FOR_LEAKS])
    for name in table.column_names:
        if name in ("label", "row_id", task.split_by) or not (
            pa.types.is_primitive(table[name].type) or is_text(table[name])
        ):
            continue
        column, is_input = table[name].take(rows), task.kind == "text" and name in task.modality.columns
        if is_input and _names_its_class(column, labels[rows], task.label_names):
            yield f"The {name} of nearly every training row holds its class's name, which the model will read off."
        elif _determines(value_codes(column), labels[rows]):
            if is_input or name in task.group_columns:
                effect = "so training sees next to no row on which relying on it fails"
            else:
                effect = "so the model may rely on any trace of it in the inputs"
            yield f"The column {name!r} gives away the label of nearly every training row, {effect}."


def _determines(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each value's commonest label is nearly always right, and much more often than a constant guess."""
    n_values, n_classes = codes.max() + 1, labels.max() + 1
    if 5 * n_values > len(codes):  # ids determine anything
        return False
    pairs, counts = np.unique(codes * n_classes + labels, return_counts=True)
    right = np.zeros(n_values, dtype=np.int64)
    np.maximum.at(right, pairs // n_classes, counts)
    return bool(len(labels) - right.sum() <= (1 - LEAKING_SHARE) * (len(labels) - np.bincount(labels).max()))


def _names_its_class(texts: Column, labels: np.ndarray, names: list[str]) -> bool:
    if len(names) > MOST_CLASS_NAMES_SEARCHED:
        return False
    words = pc.binary_join_element_wise("", pc.utf8_lower(texts.cast(pa.string())), "", " ")
    words = pc.replace_substring_regex(words, r"[^\pL\pN]+", " ")
    spaced = pc.replace_substring_regex(pa.array([f" {name.lower()} " for name in names]), r"[^\pL\pN]+", " ")
    found = np.stack([to_numpy(pc.match_substring(words, name)) for name in spaced.to_pylist()], axis=1)
    # The longest name found counts, since "not spam" also holds "spam".
    read_off = np.where(found.any(axis=1), np.argmax(found * [len(name) for name in names], axis=1), -1)
    return bool(np.mean(read_off == labels) >= 0.95)
