"""The ranking of suspected shortcuts in a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_margctrl.report.terminal import percent, printable

MOST_WEAK_SPOTS_SHOWN = 5


def print_shortcuts(shortcuts: Mapping[str, Any]) -> None:
    """Print `results["shortcuts"]`."""
    console = Console(markup=False, highlight=False, emoji=False)
    if shortcuts["found"]:
        console.print(_ranking(shortcuts))
    for line in _remarks(shortcuts):
        console.print(printable(line), soft_wrap=True)
    console.print()


def _ranking(shortcuts: Mapping[str, Any]) -> Table:
    title = Text(printable(f"Suspected shortcuts in {shortcuts['split']}"))
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, collapse_padding=True)
    table.add_column("", justify="right", no_wrap=True)
    for heading in ("cue", "class"):
        table.add_column(heading, overflow="fold")
    for heading in ("rows", "accuracy", "95% interval", "without"):
        table.add_column(heading, justify="right", no_wrap=True)
    for rank, found in enumerate(shortcuts["found"], 1):
        names = (Text(printable(found[key])) for key in ("cue", "label"))
        interval = " to ".join(map(percent, found["interval"]))
        scores = (percent(found["accuracy"]), interval, percent(found["rest_accuracy"]))
        table.add_row(str(rank), *names, f"{found['n']:,}", *scores)
    return table


def _remarks(shortcuts: Mapping[str, Any]) -> Iterator[str]:
    for rank, found in enumerate(shortcuts["found"], 1):
        if first := found["confirmation"]:
            yield f"{rank}. " + "; ".join(_flips(trial) for trial in (first, first["reverse"]) if trial)
    for spot in shortcuts["weak_spots"][:MOST_WEAK_SPOTS_SHOWN]:
        yield (
            f"Weak spot ({spot['reason']}): {spot['label']}, {spot['cue']}. Accuracy "
            f"{percent(spot['accuracy'])} against {percent(spot['rest_accuracy'])}."
        )
    if shortcuts.get("failed"):
        return  # the warning has been given
    if not shortcuts["tried"]:
        yield "No shortcut was searched for: that takes more rows, or text, images or other columns."
        return
    verdict = "" if shortcuts["found"] else "No shortcut stood out. "
    yield (
        f"{verdict}Tried {shortcuts['tried']:,} cues on {shortcuts['found_on']:,} rows, and tested the best "
        f"{shortcuts['tested']} on {shortcuts['measured_on']:,} others."
    )
    if ignored := shortcuts["ignored_columns"]:
        yield f"Columns not searched: {', '.join(ignored[:10])}{', ...' * (len(ignored) > 10)}"


def _flips(trial: Mapping[str, Any]) -> str:
    return f"{trial['edit']}: {trial['flipped']} of {trial['n']} flip (control: {trial['control']['flipped']})"
