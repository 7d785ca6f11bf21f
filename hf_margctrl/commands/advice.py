"""The next command, printed so that it runs as it stands."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.auditing.saved_groups import PREFIX
from hf_margctrl.report.marks import MARK_COLUMN
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.records import Discovery, Shortcut
from hf_margctrl.settings.data import DataSettings
from hf_margctrl.settings.flags import as_flags, changed_flags

CARRIED_OVER = (
    "label_map",
    "max_length",
    "freeze_backbone",
    "train_layers",
    "lora",
    "not_shortcut",
    "concept_model",
    "positive_label",
    "threshold",
)


def print_how_to_repair(suspects: Sequence[Shortcut], model: object, settings: DataSettings) -> None:
    if suspects:
        suspect = suspects[_best_to_train_on(suspects)]
        command = _repair_command(model, settings, suspect.spec)
        print(printable(f"If that is a shortcut ({suspect.name}), train it out with: {command}"))


def print_how_to_mark(table: Path, model: object, settings: DataSettings) -> None:
    command = _repair_command(model, settings, f"column:{table}#{MARK_COLUMN}")
    task = f"write what each row of {table} shows of it in the column {MARK_COLUMN}"
    print(printable(f"To settle the inferred cue, {task}, and run: {command}"))


def _repair_command(model: object, settings: DataSettings, spec: str | None) -> str:
    flags: dict[str, Any] = {"model": model, **changed_flags(settings, DataSettings)}
    for name in ("validation_file", "test_file"):
        if name in flags and "train_file" not in flags:  # an audit's only file
            flags["dataset"] = flags.pop(name)
    flags |= {name: value for name in CARRIED_OVER if (value := getattr(settings, name, None))}
    return shlex.join(["hf-margctrl", "repair", *as_flags(flags | {"shortcut": spec})])


def print_how_to_train(search: Discovery, folder: Path) -> None:
    if not (saved := search.saved_groups):
        print("No shortcut was found, so no groups were saved.")
        return
    column = f"column:{PREFIX}{_best_to_train_on(search.found) + 1 if search.found else 1}"
    flags = shlex.join(["--dataset", str(folder / saved["file"]), *saved["flags"], "--shortcut", column])
    print(printable(f"Saved model-labelled groups, numbered by rank. To train without one: hf-margctrl train {flags}"))


def _best_to_train_on(found: Sequence[Shortcut]) -> int:
    """The first, except that the sharpest slice is often a corner of a wider one, which makes the better group."""
    mistakes = [one.n * (one.rest_accuracy - one.accuracy) * (one.kind == "slice") for one in found]
    return mistakes.index(max(mistakes)) if found[0].kind == "slice" else 0
