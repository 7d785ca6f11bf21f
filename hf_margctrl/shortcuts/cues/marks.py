"""A cue that is known on a few rows, by their ids: marked in a table, or guessed by a search."""

from itertools import zip_longest
from pathlib import Path

import numpy as np

from hf_margctrl.data.columns import find_column
from hf_margctrl.data.tables import read_table
from hf_margctrl.data.values import ALWAYS_MISSING, as_text, folded, tidy, value_keys
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.cues.base import UNKNOWN, ChoiceCue, Cue
from hf_margctrl.shortcuts.sample import Sample


class MarksCue(ChoiceCue, stored_as="marks"):
    row_ids: tuple[str, ...]
    marks: tuple[str, ...]
    labels: tuple[str, ...] = ()  # of those rows, if known. They only show whether the ids are this data's

    noun = "a cue that was marked on some rows"

    @classmethod
    def read(cls, path: Path, column: str) -> "MarksCue":
        table = read_table(path)

        def cells(name: str) -> list[str]:
            found = find_column(table.column_names, name, f"column in {path}")
            # An apostrophe is what keeps a spreadsheet from running a cell.
            return [tidy(cell).removeprefix("'") for cell in as_text(table[found], found).fill_null("").to_pylist()]

        row_ids, marks = cells("row_id"), [folded(mark) for mark in cells(column)]
        labels = cells("label") if "label" in map(str.lower, table.column_names) else []
        if not (filled := [row for row, mark in enumerate(marks) if mark and mark not in ALWAYS_MISSING]):
            raise InputError(f"The column {column!r} of {path} is empty. Write in it what each row shows of the cue.")
        kept = (tuple(listed[row] for row in filled) if listed else () for listed in (row_ids, marks, labels))
        return cls("marks", f"the column {column} of {path.name}", f"marks {path}#{column}", *kept)

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.marks)))

    def fitted(self, sample: Sample) -> Cue:
        """`sample` has every split."""
        names = np.full(sample.size, "") if sample.labels is None else np.array(sample.label_names)[sample.labels]
        labels = dict(zip(sample.row_ids(sample.every_row), names.tolist(), strict=True))
        for row_id, label in zip_longest(self.row_ids, self.labels):
            if row_id not in labels or (label and labels[row_id] and len(set(value_keys([labels[row_id], label]))) > 1):
                raise InputError(
                    f"The shortcut ({self.name}) marks a row {row_id!r} that this data lacks, or gives another class. "
                    "Use the data that the rows were taken from, in the same order."
                )
        return self

    def values(self, sample: Sample) -> np.ndarray:
        known = dict(zip(self.row_ids, self.marks, strict=True))
        return np.array([known.get(row_id, UNKNOWN) for row_id in sample.row_ids(sample.every_row)], dtype=str)
