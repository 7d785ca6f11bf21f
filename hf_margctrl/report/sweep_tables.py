"""A sweep's `results.json` as one table: for a terminal, Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from hf_margctrl.files import write_text
from hf_margctrl.metrics.groups import AVERAGES
from hf_margctrl.report.terminal import AVERAGE_TITLES, show
from hf_margctrl.results.wording import never_a_formula, percent, printable

Results = Mapping[str, Any]

LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
}


def write_tables(folder: Path, results: Results) -> None:
    for name, render in (("table.md", as_markdown), ("table.csv", as_csv), ("table.tex", as_latex)):
        write_text(folder / name, render(results))


def print_sweep(results: Results) -> None:
    for rule in results["rules"]:  # side by side they would not fit
        headings, *rows = _cells({**results, "rules": [rule]})
        table = Table(box=box.SIMPLE_HEAD)
        for index, heading in enumerate(headings):
            table.add_column(heading.replace(" (", "\n("), justify="right" if index else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        show(table)
    show(*_notes(results))


def as_markdown(results: Results) -> str:
    headings, *rows = [[_markdown_text(cell) for cell in row] for row in _cells(results)]
    lines = [f"| {' | '.join(row)} |" for row in [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]]
    return "\n\n".join(["\n".join(lines), *map(_markdown_text, _notes(results))]) + "\n"


def as_latex(results: Results) -> str:
    """A `tabular` for the booktabs package."""
    escapes = str.maketrans(LATEX_ESCAPES)
    cells = _cells(results)
    headings, *rows = [" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in cells]
    begin = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
    lines = [begin, r"\toprule", headings, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*(f"% {note}" for note in _notes(results)), *lines]) + "\n"


def as_csv(results: Results) -> str:
    """One row for each method and rule, with unrounded shares."""
    further = dict.fromkeys(key for winner in _winners(results) for key in winner["mean"] if key not in AVERAGES)
    statistics, more = ([(key, kind) for key in keys for kind in ("mean", "std")] for keys in (AVERAGES, further))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    described = ("method", "needs", "n_trials", "search_seconds")
    of_winner = ("n_seeds", "validation", "command")
    first = ["dataset", "model", *described, "rule", "split"]
    writer.writerow([*first, *map("_".join, statistics), *of_winner, *map("_".join, more)])
    for method in results["methods"]:
        for rule in results["rules"]:
            winner = method["winners"][rule] or {"mean": {}, "std": {}}
            row = [results["dataset"]["name"], results["model"]["name"], *(method[key] for key in described)]
            row += [rule, results["reported_split"], *(winner[statistic].get(key) for key, statistic in statistics)]
            row += [*map(winner.get, of_winner), *(winner[statistic].get(key) for key, statistic in more)]
            writer.writerow(never_a_formula(printable(cell)) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$])", r"\\\1", text)


def _winners(results: Results) -> list[Mapping[str, Any]]:
    return [winner for method in results["methods"] for winner in method["winners"].values() if winner]


def _cells(results: Results) -> list[list[str]]:
    unit = "group" if any("worst_group_accuracy" in winner["mean"] for winner in _winners(results)) else "class"
    worst = f"worst_{unit}_accuracy"
    titles = {worst: AVERAGE_TITLES[worst], "accuracy": "overall"}
    if results["settings"].get("tune_threshold"):
        titles[f"tuned_{worst}"] = f"{AVERAGE_TITLES[worst]}, tuned"
    columns = [(rule, key) for rule in results["rules"] for key in titles]
    headings = [f"{titles[key]} (by {rule})" for rule, key in columns]
    rows = [["method", *headings, "trials", "seconds"]]
    for method in results["methods"]:
        scores = [_mean_and_spread(method["winners"][rule], key) for rule, key in columns]
        title = method["title"] + (" †" if method["needs"] == "training groups" else "")
        rows.append([title, *scores, str(method["n_trials"]), f"{method['search_seconds']:.1f}"])
    return rows


def _mean_and_spread(winner: Mapping[str, Any] | None, key: str) -> str:
    if winner is None:
        return "failed"
    spread = winner["std"][key]
    return percent(winner["mean"][key]) + ("" if spread is None else f" ± {percent(spread)}")


def _notes(results: Results) -> list[str]:
    settings, n_seeds = results["settings"], len(results["settings"]["seeds"])
    spread = f"mean ± standard deviation over {n_seeds} seeds" if n_seeds > 1 else "one seed"
    share = settings.get("validation_from_train")
    validation = f"{share:.0%} of the training split" if share else "the validation split"
    notes = [
        f"{results['model']['name']} ({results['model']['mode']}) on {results['dataset']['name']}. "
        f"{results['reported_split'].capitalize()} accuracy in percent, {spread}. In brackets: the score on "
        f"{validation} that chose the trial and its step. Seconds are those of all the method's trials."
    ]
    if any(method["needs"] == "training groups" for method in results["methods"]):
        notes.append("† Trains on group labels, whichever score chooses.")
    if settings.get("tune_threshold"):
        notes.append("Tuned: at the threshold that the same score picks, as with `train --tune_threshold`.")
    if results["reported_split"] != "test":
        notes.append("There is no test split. These scores are from the rows that chose the winners, so they flatter.")
    return [printable(note) for note in [*notes, *_mishaps(results)]]


def _mishaps(results: Results) -> Iterator[str]:
    for method in results["methods"]:
        trials = [trial for trial in results["trials"] if trial["method"] == method["method"]]
        if errors := [trial["error"] for trial in trials if trial["error"]]:
            yield f"{method['title']}: {len(errors)} of {len(trials)} runs failed. The first: {errors[0]}"
        for rule, winner in method["winners"].items():
            if winner and winner["n_seeds"] < len(winner["runs"]):
                yield f"{method['title']} by {rule}: only {winner['n_seeds']} of {len(winner['runs'])} seeds finished."
