"""Several labels a row: one column of lists or of joined names, or a column of 0 and 1 for each label."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import listing
from hf_margctrl.data.limits import MOST_CLASSES, MOST_LABELS
from hf_margctrl.data.roles.labels import in_order, named_indices, without_stated_markers
from hf_margctrl.data.roles.no_label import markers_among
from hf_margctrl.data.roles.one_label import holds_object, labels_in
from hf_margctrl.data.values import (
    MISSING,
    NUMBER,
    TRUTH,
    Column,
    as_text,
    categories,
    holds_lists,
    is_blank,
    is_text,
    tidy,
    to_numpy,
)
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import MISSING_CELL, cell_classes

SEPARATOR = re.compile(r"[,;|\uff0c]")

# These also stand inside names, so they separate only where the parts are labels of other rows.
OTHER_SEPARATOR = re.compile(r"\s*(?:[#/+&:\\\n]+|\s)\s*")
BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
QUOTED = re.compile(r"""(['"])(.*?)\1""")


@dataclass(frozen=True)
class LabelMatrix:
    names: list[str]
    cells: np.ndarray  # (rows, labels) of 1, 0 and `MISSING_CELL`
    notes: list[str] = field(default_factory=list)

    @property
    def codes(self) -> np.ndarray:
        """A class to stratify by: 1 + the row's rarest label, 0 with none, and `MISSING` if nothing is known."""
        has = self.cells == 1
        rarest = np.where(has, has.sum(axis=0), np.inf).argmin(axis=1)
        return np.where((self.cells == MISSING_CELL).all(axis=1), MISSING, has.any(axis=1) * (rarest + 1))

    def as_column(self) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(pa.array(self.cells.ravel()), len(self.names))


def refuse_several(column: Column, name: str, classes: Sequence[str] | None) -> None:
    """Read as classes, each combination would be one, and the run would score badly for no reason that it shows."""
    cure = "Pass --multi_label for one yes-or-no task for each label"
    if holds_lists(column):
        raise InputError(f"The column {name!r} holds a list of labels in each row. {cure}, or keep one label a row.")
    cells = pc.unique(column).drop_null()[:MOST_CLASSES].to_pylist() if is_text(column) else []
    cells = [] if set(cells) <= set(classes or ()) else cells
    split = _splitter(cells)
    parts = {
        cell: list(map(str.casefold, split(cell)))
        for cell in cells
        if not NUMBER.fullmatch(cell.strip()) or "," in cell
    }
    joined = {cell: pieces for cell, pieces in parts.items() if len(pieces) > 1}
    alone, uses = (
        {cell.strip("[](){}'\" ").casefold() for cell in cells},
        Counter(piece for pieces in joined.values() for piece in pieces),
    )
    # "Smith, John" is one class, since its parts are no labels of other rows. 1,5 is one too, unless 1,2,5 is there.
    telling = [cell for cell, pieces in joined.items() if not NUMBER.fullmatch(cell.strip())]
    recurring = [cell for cell in telling if all(piece in alone or uses[piece] > 1 for piece in joined[cell])]
    if any(alone >= set(joined[cell]) for cell in telling) or len(recurring) > max(len(joined) / 2, 2):
        raise InputError(
            f"The column {name!r} joins several labels in a row, as in {recurring[0]!r}. {cure}, or "
            "--multi_label false to keep each combination as a class."
        )


def read_label_matrix(
    table: pa.Table,
    columns: Sequence[str],
    wanted: Sequence[str] | None,
    declared: Mapping[str, list[str]],
    unlabelled: Sequence[str] | None = None,
) -> LabelMatrix:
    """`declared` has the names behind the columns that hold lists of numbers."""
    if len(columns) > 1:
        matrix = _of_columns(table, columns, wanted)
    else:
        matrix = _of_one_column(table[columns[0]], columns[0], wanted, declared.get(columns[0]), unlabelled)
    if len(matrix.names) < 2:
        raise InputError(
            f"The column {columns[0]!r} has fewer than two labels. Name every label's column in --label_column, or "
            "leave out --multi_label."
        )
    if twice := [name for name, count in Counter(cell_classes(matrix.names)).items() if count > 1]:
        raise InputError(f"The label {twice[0]!r} is named twice, or is the denial of another. Drop or rename one.")
    return matrix


def names_in_cells(column: Column, name: str) -> pa.Array:
    """A list of names for each row. An empty text has none, and a missing list is null."""
    if holds_lists(column):
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    text = as_text(column, name).fill_null("")
    cells = (distinct := pc.unique(text)).to_pylist()
    if not any(map(holds_object, cells)):
        _refuse_mixed_forms(cells, name)
    lists = pa.array(map(_splitter(cells), cells), pa.list_(pa.string()))
    return lists.take(to_numpy(pc.index_in(text, distinct)))


def _of_columns(table: pa.Table, columns: Sequence[str], wanted: Sequence[str] | None) -> LabelMatrix:
    if wanted and len(wanted) != len(columns):
        raise InputError(f"--label_names has {len(wanted)} names for {len(columns)} label columns. Give one for each.")
    names = list(wanted or columns)
    order = names if set(names) == set(columns) else columns
    cells = np.column_stack([_answers(table[name], name) for name in order])
    gaps = [
        f"{name} ({count:,})" for name, count in zip(names, (cells == MISSING_CELL).sum(axis=0), strict=True) if count
    ]
    return LabelMatrix(names, cells, [f"Cells that are empty or -1 are ignored: {listing(gaps, 8)}."] * bool(gaps))


def _answers(column: Column, name: str) -> np.ndarray:
    cure = "Each of several label columns holds 0 or 1, or is empty. Cut scores at a threshold first."
    found = categories(column, name, most=MOST_CLASSES, cure=cure)
    keys = [TRUTH.get(value.casefold(), value) for value in found.names]
    if strangers := [key for key in keys if key not in ("0", "1", "-1", "-100")]:
        raise InputError(f"The column {name!r} holds {listing(strangers, 5)}. {cure}")
    # Beside 0, or among gaps, -1 says that the answer is unsure. As the only other value, it says no.
    is_signed = keys == ["-1", "1"] and (found.codes != MISSING).all()
    answers = [0 if is_signed and key == "-1" else max(int(key), MISSING_CELL) for key in keys]
    return np.array([*answers, MISSING_CELL], dtype=np.int8)[found.codes]


def _of_one_column(
    column: Column,
    name: str,
    wanted: Sequence[str] | None,
    declared: list[str] | None,
    unlabelled: Sequence[str] | None,
) -> LabelMatrix:
    lists = names_in_cells(column, name)
    items, lengths, is_missing = lists.flatten(), to_numpy(pc.list_value_length(lists).fill_null(0)), is_blank(lists)
    if declared:
        found = named_indices(items, name, declared)
    else:
        found = categories(items, name, most=MOST_LABELS, cure="Choose the column of labels with --label_column.")
        are_answers = {TRUTH.get(value.casefold(), value) for value in found.names} <= {"0", "1", "-1"}
        if are_answers and len(widths := np.unique(lengths[lengths > 0])) == 1 and widths[0] > 1:
            return _of_vectors(_answers(items, name).reshape(-1, widths[0]), lengths > 0, name, wanted)
        found = without_stated_markers(found, markers_among(found.names, wanted or (), None))
        _refuse_mixed_items(found.names, name, is_ragged=are_answers and lengths.max(initial=0) > 2)
    kept = without_stated_markers(found, unlabelled)
    is_stated = (kept.codes == MISSING) & (found.codes != MISSING)
    found, of_item = in_order(kept, name, wanted) if wanted else kept, np.repeat(np.arange(len(lists)), lengths)
    cells, is_named = np.zeros((len(lists), len(found.names)), dtype=np.int8), found.codes != MISSING
    cells[of_item[is_named], found.codes[is_named]] = 1
    cells[is_missing] = cells[of_item[is_stated]] = MISSING_CELL
    n_empty = int((~cells.any(axis=1)).sum())
    return LabelMatrix(found.names, cells, [f"{n_empty:,} rows name no label, and are a no for each."] * bool(n_empty))


def _of_vectors(answers: np.ndarray, is_filled: np.ndarray, name: str, wanted: Sequence[str] | None) -> LabelMatrix:
    if wanted and len(wanted) != answers.shape[1]:
        raise InputError(f"The column {name!r} has {answers.shape[1]} answers a row. Give as many --label_names.")
    cells = np.full((len(is_filled), answers.shape[1]), MISSING_CELL, dtype=np.int8)
    cells[is_filled] = answers
    return LabelMatrix(list(wanted or (f"LABEL_{number}" for number in range(answers.shape[1]))), cells)


def _splitter(cells: Sequence[str]) -> Callable[[str], list[str]]:
    """What takes each of a column's distinct cells apart."""
    if any(map(holds_object, cells)):  # an export that wraps several choices, and leaves a single one bare
        return labels_in
    if any(SEPARATOR.search(cell) or BRACKETED.fullmatch(cell.strip()) for cell in cells):
        return _parts
    alone = {tidy(cell).casefold() for cell in cells}
    for separator in dict.fromkeys(
        found.strip() or " " for cell in cells for found in OTHER_SEPARATOR.findall(cell.strip())
    ):
        split = partial(_split_at, separator)
        if any(len(parts := split(cell)) > 1 and alone >= set(map(str.casefold, parts)) for cell in cells):
            return split
    return _parts


def _split_at(separator: str, cell: str) -> list[str]:
    return [stripped for part in cell.split(separator.strip() or None) if (stripped := tidy(part))]


def _parts(cell: str) -> list[str]:
    cell = cell.strip()
    if not BRACKETED.fullmatch(cell):
        parts = SEPARATOR.split(cell)
    elif not (parts := [text for _, text in QUOTED.findall(cell)]):
        # NumPy prints its numbers with spaces between them.
        parts = re.split(r"\.?(?:[,\s]|$)" if re.fullmatch(r"[\d\s.,-]*", cell[1:-1]) else SEPARATOR, cell[1:-1])
    return [stripped for part in parts if (stripped := tidy(part))]


def _refuse_mixed_forms(cells: Sequence[str], name: str) -> None:
    by_form: dict[object, str] = {}
    plain = [cell for cell in cells if cell.strip() and not BRACKETED.fullmatch(cell.strip())]
    if plain and (bracketed := [cell for cell in cells if BRACKETED.fullmatch(cell.strip())]):
        by_form = {"list": bracketed[0], "plain": plain[0]}
    else:
        by_form = {separator: cell for cell in plain for separator in SEPARATOR.findall(cell)}
    if len(by_form) > 1:
        raise _mixed(name, *list(by_form.values())[:2])


def _refuse_mixed_items(names: Sequence[str], name: str, is_ragged: bool) -> None:
    by_form = {bool(NUMBER.fullmatch(label)): label for label in names}
    if len(by_form) > 1 and {"0", "1"} & set(names):  # a year may be a tag, but these are answers or positions
        raise _mixed(name, *by_form.values())
    if is_ragged:
        raise InputError(f"The lists of 0 and 1 in {name!r} differ in length. Give each row an answer for every label.")
    if score := next((label for label in names if NUMBER.fullmatch(label) and not label.lstrip("-").isdigit()), None):
        raise InputError(f"The column {name!r} holds scores such as {score}. Cut them at a threshold into 0 and 1.")


def _mixed(name: str, first: str, other: str) -> InputError:
    return InputError(
        f"The column {name!r} mixes forms, as in {first[:60]!r} and {other[:60]!r}. Write every row's labels one way, "
        "such as names joined by commas."
    )
