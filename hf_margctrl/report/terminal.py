"""The per-group table in a terminal."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_margctrl.results.records import SplitScores

MOST_GROUPS_SHOWN = 24
AVERAGE_TITLES = {
    "worst_group_accuracy": "worst-group",
    "worst_class_accuracy": "worst-class",
    "group_balanced_accuracy": "group-balanced",
    "label_balanced_accuracy": "label-balanced",
    "accuracy": "plain",
    "train_weighted_accuracy": "train-weighted",
}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def show(*parts: Table | str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def table_of(title: str, names: Sequence[str], figures: Sequence[str], **options: Any) -> Table:
    """Columns of names, which fold, and then of figures."""
    table = Table(
        title=Text(printable(title)), title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, **options
    )
    for heading in names:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def print_split(name: str, split: SplitScores) -> None:
    groups, title = list(split.groups), f"{name}: {split.n:,} rows"
    if len(groups) > MOST_GROUPS_SHOWN:
        title += f"; the worst {MOST_GROUPS_SHOWN} of {len(groups):,} groups"
        groups = split.groups.worst_first()[:MOST_GROUPS_SHOWN]
    extras = [key for key in ("loss", "margin") if any(key in group for group in groups)]
    table = table_of(title, [split.unit], ["rows", "accuracy", "95% interval", *extras])
    for group in groups:
        cells = ["empty"]
        if group.n:
            interval = " to ".join(map(percent, group.interval))
            cells = [percent(group.accuracy), interval, *(f"{group[key]:.2f}" for key in extras)]
        style = "bold red" if group == split.worst_group else None
        table.add_row(Text(printable(group.name)), f"{group.n:,}", *cells, style=style)
    known = [f"{title} {percent(split[key])}" for key, title in AVERAGE_TITLES.items() if split.get(key) is not None]
    lines = ["Accuracy: " + ", ".join(known)]
    if worst := split.worst_group:
        lines.append(f"Worst group: {worst.name} ({worst.n:,} rows)")
    if split.auroc is not None:
        lines.append(f"AUROC {split.auroc:.3f}, calibration error {split.calibration_error:.3f}")
    show(table, *lines, *(f"Warning: {warning}" for warning in split.warnings), "")
