"""The ranking of suspected shortcuts in a terminal."""

from collections.abc import Iterator

from rich.text import Text

from hf_margctrl.report.terminal import percent, printable, show, table_of
from hf_margctrl.results.records import Discovery, EditTrial

MOST_WEAK_SPOTS_SHOWN = 5


def print_shortcuts(shortcuts: Discovery) -> None:
    figures = ("rows", "accuracy", "95% interval", "without")
    table = table_of(f"Suspected shortcuts in {shortcuts.split}", ("", "cue", "class"), figures, collapse_padding=True)
    for rank, found in enumerate(shortcuts.found, 1):
        names = (Text(printable(name)) for name in (found.name, found.label))
        interval = " to ".join(map(percent, found.interval))
        table.add_row(
            str(rank), *names, f"{found.n:,}", percent(found.accuracy), interval, percent(found.rest_accuracy)
        )
    show(*[table] * bool(shortcuts.found), *_remarks(shortcuts), "")


def _remarks(shortcuts: Discovery) -> Iterator[str]:
    for rank, found in enumerate(shortcuts.found, 1):
        if first := found.confirmation:
            yield f"{rank}. " + "; ".join(map(_flips, first.trials))
    for spot in shortcuts.weak_spots[:MOST_WEAK_SPOTS_SHOWN]:
        yield (
            f"Weak spot ({spot.reason}): {spot.label}, {spot.name}. Accuracy "
            f"{percent(spot.accuracy)} against {percent(spot.rest_accuracy)}."
        )
    if shortcuts.failed:
        return  # the warning has been given
    if not shortcuts.tried:
        yield "No shortcut was searched for: that takes more rows, or text, images or other columns."
        return
    verdict = "" if shortcuts.found else "No shortcut stood out. "
    yield (
        f"{verdict}Tried {shortcuts.tried:,} cues on {shortcuts.found_on:,} rows, and tested the best "
        f"{shortcuts.tested} on {shortcuts.measured_on:,} others."
    )
    if ignored := shortcuts.ignored_columns:
        yield f"Columns not searched: {', '.join(ignored[:10])}{', ...' * (len(ignored) > 10)}"


def _flips(trial: EditTrial) -> str:
    return f"{trial.edit}: {trial.flipped} of {trial.n} flip (control: {trial.control.flipped})"
