"""Tables that a person is asked to fill in: marks for `--shortcut column:FILE#mark`, and `--counter_examples`."""

import csv
from collections.abc import Sequence
from pathlib import Path

import pyarrow.compute as pc

from hf_margctrl.data.task import Task
from hf_margctrl.files import atomic_path
from hf_margctrl.results.records import Shortcut
from hf_margctrl.results.wording import never_a_formula
from hf_margctrl.shortcuts.cues.marks import MarksCue

MARKS_FILE, MARK_COLUMN = "rows_to_mark.csv", "mark"
LABELS_FILE = "rows_to_label.csv"
LONGEST_CELL = 2000


def write_rows_to_mark(path: Path, task: Task, guessed: MarksCue) -> None:
    shown = {}
    for split, rows in task.splits.items():
        row_ids = rows.with_format("arrow")["row_id"][:]
        places = [place for row_id in guessed.row_ids if (place := pc.index(row_ids, row_id).as_py()) >= 0]
        for place, row in zip(places, task.original(split, places).to_pylist() if places else [], strict=True):
            shown[row_ids[place].as_py()] = [_cell(row[name]) for name in task.input_names]
    lines = [
        [row_id, label, "", guess, *shown[row_id]]
        for row_id, label, guess in zip(guessed.row_ids, guessed.labels, guessed.marks, strict=True)
    ]
    header = ["row_id", "label", MARK_COLUMN, "model_guess", *(f"input: {name}" for name in task.input_names)]
    _write(path, [header, *lines])


def write_rows_to_label(draft: Path, folder: Path, findings: Sequence[Shortcut]) -> str | None:
    """The file's name, if a finding needs counter-examples. One that `folder` has may be filled in, so it stays."""
    rows = next((found.worth_labelling for found in findings if found.worth_labelling), None)
    if not rows or (folder / LABELS_FILE).exists():
        return None
    _write(draft / LABELS_FILE, [["label", *rows[0]], *(["", *row.values()] for row in rows)])
    return LABELS_FILE


def _write(path: Path, lines: Sequence[Sequence[str]]) -> None:
    # With its byte order mark, Excel reads it as UTF-8.
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(never_a_formula, line) for line in lines)


def _cell(value: object) -> str:
    """An image that is held as bytes has only its name to show, if that."""
    value = value.get("path") if isinstance(value, dict) else value
    return "" if value is None or isinstance(value, bytes) else str(value)[:LONGEST_CELL]
