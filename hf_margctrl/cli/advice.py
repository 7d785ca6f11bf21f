"""The next command, printed so that it runs as it stands."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.report.marks import MARK_COLUMN
from hf_margctrl.results.records import Discovery, Shortcut
from hf_margctrl.results.wording import printable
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
        command = _repair_command(model, settings, shortcut=suspects[0].spec)
        print(printable(f"If that is a shortcut ({suspects[0].name}), train it out with: {command}"))


def print_how_to_export(suspect: Shortcut, settings: DataSettings) -> None:
    flags = as_flags(changed_flags(settings, DataSettings) | {"shortcut": suspect.spec})
    train, export = (shlex.join(["hf-margctrl", command, *flags]) for command in ("train", "export"))
    print(printable(f"If that is a shortcut ({suspect.name}), train without it: {train}"))
    print(printable(f"Or, for any other model: {export} --output_file cured.csv"))


def print_how_to_label(table: Path, model: object, settings: DataSettings) -> None:
    command = _repair_command(model, settings, counter_examples=table)
    print(printable(f"If it matters only at times, fill in the column label of {table}, and run: {command}"))


def print_how_to_mark(table: Path, model: object, settings: DataSettings) -> None:
    command = _repair_command(model, settings, shortcut=f"column:{table}#{MARK_COLUMN}")
    task = f"write what each row of {table} shows of it in the column {MARK_COLUMN}"
    print(printable(f"To settle the inferred cue, {task}, and run: {command}"))


def _repair_command(model: object, settings: DataSettings, **cure: object) -> str:
    flags: dict[str, Any] = {"model": model, **changed_flags(settings, DataSettings)}
    for name in ("validation_file", "test_file"):
        if name in flags and "train_file" not in flags:  # an audit's only file
            flags["dataset"] = flags.pop(name)
    flags |= {name: value for name in CARRIED_OVER if (value := getattr(settings, name, None))}
    return shlex.join(["hf-margctrl", "repair", *as_flags(flags | cure)])


def print_how_to_train(search: Discovery, folder: Path) -> None:
    if not (saved := search.saved_groups):
        print("No shortcut with values was found, so no groups were saved.")
        return
    column = f"column:{next(iter(saved['columns']))}"
    flags = shlex.join(["--dataset", str(folder / saved["file"]), *saved["flags"], "--shortcut", column])
    print(printable(f"Saved model-labelled groups, numbered by rank. To train without one: hf-margctrl train {flags}"))
