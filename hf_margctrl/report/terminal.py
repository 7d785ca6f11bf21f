"""Results in a terminal: accuracy by group, suspected shortcuts, and runs side by side."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_margctrl.metrics.measures import GAPS
from hf_margctrl.report.rates import RateTable, rate_tables
from hf_margctrl.results.rates import Estimate
from hf_margctrl.results.records import ComparedRun, Difference, Discovery, Results, SplitScores
from hf_margctrl.results.wording import (
    counted,
    evidence_for,
    outcome_of,
    percent,
    printable,
    repeat_counts,
    span,
    with_direction,
)

logger = logging.getLogger(__name__)

MOST_GROUPS_SHOWN = 24
MOST_WEAK_SPOTS_SHOWN = 5
AVERAGE_TITLES = {
    "worst_group_accuracy": "worst-group",
    "worst_class_accuracy": "worst-class",
    "group_balanced_accuracy": "group-balanced",
    "label_balanced_accuracy": "label-balanced",
    "accuracy": "plain",
    "train_weighted_accuracy": "train-weighted",
}


def tell_what_was_read(dataset: Mapping[str, Any]) -> None:
    """Before the work starts, from the `dataset` entry of the results to be."""
    for note in dataset.get("notes", []):
        # A caller's own logging shows warnings alone, and no row is left out unseen.
        logger.log(logging.WARNING if note.startswith("Rows left out") else logging.INFO, "%s", printable(note))
    warn_of(dataset.get("warnings", []))


def warn_of(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logger.warning("Warning: %s", printable(warning))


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


def print_scores(results: Results) -> None:
    for name, split in results.splits.items():
        _print_split(name, split)
    if results.shortcuts:
        _print_shortcuts(results.shortcuts, results.has_model)


def _print_split(name: str, split: SplitScores) -> None:
    groups, title = list(split.groups), f"{name}: {split.n:,} rows"
    if len(groups) > MOST_GROUPS_SHOWN:
        title += f"; the worst {MOST_GROUPS_SHOWN} of {len(groups):,} groups"
        groups = split.groups.worst_first()[:MOST_GROUPS_SHOWN]
    extras = [key for key in ("loss", "margin") if any(key in group for group in groups)]
    table = table_of(title, [split.unit], ["rows", "accuracy", "95% interval", *extras])
    for group in groups:
        cells = ["empty"]
        if group.n:
            cells = [percent(group.accuracy), span(group.shown_interval), *(f"{group[key]:.2f}" for key in extras)]
        style = "bold red" if group == split.worst_group else None
        table.add_row(Text(printable(group.name)), f"{group.n:,}", *cells, style=style)
    known = [f"{title} {percent(split[key])}" for key, title in AVERAGE_TITLES.items() if split.get(key) is not None]
    lines = ["Accuracy: " + ", ".join(known)]
    if worst := split.worst_group:
        lines.append(f"Worst group: {worst.name} ({worst.n:,} rows)")
    if split.auroc is not None:
        lines.append(
            f"{'Mean ' * ('labels' in split)}AUROC {split.auroc:.3f}, calibration error {split.calibration_error:.3f}"
        )
    show(table, *lines, "")
    for rates in rate_tables(split)[:1]:
        _print_rates(rates)


def _print_rates(rates: RateTable) -> None:
    def with_interval(estimate: Estimate | None) -> str:
        return f"{percent(estimate.value)} ({span(estimate.interval)})" if estimate else "-"

    ranks = ["AUROC"] * ("auroc" in rates.measures)
    table = table_of(rates.title, [rates.unit], ["false positives", "false negatives", *ranks], collapse_padding=True)
    for name, row in rates.rows:
        errors = map(with_interval, (row.false_positive_rate, row.false_negative_rate))
        table.add_row(Text(printable(name)), *errors, *(f"{row.auroc.value:.3f}" if row.auroc else "-" for _ in ranks))
    gaps = [f"Equalised-odds gap: {with_interval(gap)}" for title, gap in rates.gaps if title == GAPS["equalised_odds"]]
    show(table, *gaps, *[""] * bool(gaps))


def _print_shortcuts(shortcuts: Discovery, has_model: bool) -> None:
    if shortcuts.checks:
        measure = "flips" if has_model else "alone"
        table = table_of("Checks", ("cue", "outcome"), (measure, "control") if has_model else (measure,))
        for check in shortcuts.checks[:MOST_GROUPS_SHOWN]:
            control = check.trial.control.rate if check.trial and check.trial.control.n else None
            figures = (check.flip_rate, control) if has_model else (check.availability,)
            style = "bold red" if check.passed is False and not check.is_question else None
            table.add_row(Text(printable(check.name)), Text(outcome_of(check)), *map(percent, figures), style=style)
        show(table)
    show(*_remarks(shortcuts), "")


def _remarks(shortcuts: Discovery) -> Iterator[str]:
    if shortcuts.found:
        yield f"Suspected shortcuts in {shortcuts.split}:"
    for rank, found in enumerate(shortcuts.found, 1):
        yield f"{rank}. {with_direction(found)}"
        yield from (f"   {sentence}" for sentence in (*evidence_for(found), *filter(None, [found.question])))
        if found.naming:
            yield f"   This name is model-labelled. As a shortcut: {found.spec}"
    for spot in shortcuts.weak_spots[:MOST_WEAK_SPOTS_SHOWN]:
        if spot.accuracy is not None:
            yield (
                f"Weak spot ({spot.reason}): {spot.label}, {spot.counter_examples or spot.name}. Accuracy "
                f"{percent(spot.accuracy)} against {percent(spot.rest_accuracy)}."
            )
    for title, pairs in repeat_counts(shortcuts.repeats).items() if shortcuts.repeats else ():
        yield f"Rows that {title}: {pairs.n:,}" + "".join(
            f", such as {' and '.join(pair)}" for pair in pairs.examples[:1]
        )
    if shortcuts.lacks:
        yield shortcuts.lacks
    if shortcuts.failed:
        return  # the warning has been given
    if not shortcuts.tried:
        yield "No shortcut was searched for: that takes more rows, or text, images or other columns."
        return
    verdict = "" if shortcuts.found else "No shortcut stood out. "
    yield f"{verdict}Tried {counted(shortcuts.tried, 'cue')} on {counted(shortcuts.found_on, 'row')}."
    if ignored := shortcuts.ignored_columns:
        yield f"Columns not searched: {', '.join(ignored[:10])}{', ...' * (len(ignored) > 10)}"


def print_comparison(results: Results) -> None:
    runs, lines = results.runs, []
    for number, run in enumerate(runs, start=1):
        known = ", ".join(filter(None, (run.method, run.model)))
        lines.append(f"{number}: {run.name}" + (f" ({known})" if known else ""))
    lines += ["", *(f"{run.name} against {runs[0].name}: {_verdict(run.difference)}" for run in runs if run.difference)]
    lines.append("The intervals cover the sampling of rows, not the luck of training seeds.")
    show(_accuracies(runs), *lines, *(f"Warning: {warning}" for warning in results["warnings"]))


def _accuracies(runs: Sequence[ComparedRun]) -> Table:
    scores = [run.scores for run in runs]
    groups = [same for same in zip(*(of_run.groups for of_run in scores), strict=True) if same[0].n]
    title = f"{runs[0].split}: {scores[0].n:,} rows"
    if len(groups) > MOST_GROUPS_SHOWN:
        title += f"; the worst {MOST_GROUPS_SHOWN} of {len(groups):,} groups"
        groups = sorted(groups, key=lambda same: min(group.accuracy for group in same))[:MOST_GROUPS_SHOWN]
    table = table_of(title, [scores[0].unit], ["rows", *(f"run {number}" for number in range(1, len(runs) + 1))])
    for same in groups:
        table.add_row(printable(same[0].name), f"{same[0].n:,}", *(percent(group.accuracy) for group in same))
    table.add_section()
    for key, name in AVERAGE_TITLES.items():
        if all(of_run.get(key) is not None for of_run in scores):
            table.add_row(f"{name} accuracy", "", *(percent(of_run[key]) for of_run in scores), style="bold")
    return table


def _verdict(difference: Difference) -> str:
    (low, high), outcome = difference.interval, difference.outcome.replace("indistinguishable", "no clear difference")
    return (
        f"{AVERAGE_TITLES[difference['metric']]} accuracy {100 * difference.value:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}): {outcome}"
    )
