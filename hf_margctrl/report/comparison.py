"""Runs side by side in a terminal."""

from collections.abc import Sequence

from rich.table import Table

from hf_margctrl.report.terminal import AVERAGE_TITLES, MOST_GROUPS_SHOWN, percent, printable, show, table_of
from hf_margctrl.results.records import ComparedRun, Difference, Results


def print_comparison(results: Results) -> None:
    runs = results.runs
    lines = [f"{number}: {_title(run)}" for number, run in enumerate(runs, start=1)]
    lines += ["", *(f"{run.name} against {runs[0].name}: {_verdict(run.difference)}" for run in runs if run.difference)]
    lines.append("The intervals cover the sampling of rows, not the luck of training seeds.")
    show(_accuracies(runs), *lines, *(f"Warning: {warning}" for warning in results["warnings"]))


def _accuracies(runs: Sequence[ComparedRun]) -> Table:
    scores = [run.scores for run in runs]
    groups = [same for same in zip(*(own.groups for own in scores), strict=True) if same[0].n]
    title = f"{runs[0].split}: {scores[0].n:,} rows"
    if len(groups) > MOST_GROUPS_SHOWN:
        title += f"; the worst {MOST_GROUPS_SHOWN} of {len(groups):,} groups"
        groups = sorted(groups, key=lambda same: min(group.accuracy for group in same))[:MOST_GROUPS_SHOWN]
    table = table_of(title, [scores[0].unit], ["rows", *(f"run {number}" for number in range(1, len(runs) + 1))])
    for same in groups:
        table.add_row(printable(same[0].name), f"{same[0].n:,}", *(percent(own.accuracy) for own in same))
    table.add_section()
    for key, name in AVERAGE_TITLES.items():
        if all(own.get(key) is not None for own in scores):
            table.add_row(f"{name} accuracy", "", *(percent(own[key]) for own in scores), style="bold")
    return table


def _title(run: ComparedRun) -> str:
    known = ", ".join(filter(None, (run.method, run.model)))
    return run.name + (f" ({known})" if known else "")


def _verdict(difference: Difference) -> str:
    (low, high), outcome = difference.interval, difference.outcome.replace("indistinguishable", "no clear difference")
    return (
        f"{AVERAGE_TITLES[difference['metric']]} accuracy {100 * difference.value:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}): {outcome}"
    )
