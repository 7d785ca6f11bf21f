"""`hf-margctrl compare`: runs side by side, from their stored predictions."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.report.terminal import print_comparison
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import ComparedRun, Results, SplitScores
from hf_margctrl.results.replacing import replacing_run
from hf_margctrl.results.stored import RESULTS_FILE, read_predictions, read_results, write_results
from hf_margctrl.settings.compare import CompareSettings

logger = logging.getLogger(__name__)

SMALL_GROUP = 30
LEAST_SHARED = 0.5  # of the smaller run's rows


@dataclass(frozen=True)
class StoredRun:
    name: str
    results: Results
    split: str
    rows: SplitPredictions


def compare(settings: CompareSettings) -> None:
    folder = Path(settings.output_dir).expanduser()
    with claimed(folder):
        if (folder / RESULTS_FILE).exists() and read_results(folder).get("kind") != "compare":
            raise InputError(f"{folder} holds a run, whose results would be lost. Choose another --output_dir.")
        results, runs = _compared(settings)
        with replacing_run(folder) as draft:
            write_report(draft, results, {run.name: run.rows for run in runs})
            write_results(draft, results)
    print_comparison(results)
    logger.info("Results are in %s and %s", folder / RESULTS_FILE, folder / REPORT_FILE)


def _compared(settings: CompareSettings) -> tuple[Results, list[StoredRun]]:
    runs, remarks = _on_shared_rows([_read_run(name, settings.split) for name in settings.runs])
    runs, more = _in_shared_groups(runs)
    described = [_describe(run, runs[0]) for run in runs]
    warnings = [*remarks, *more, *_warnings(runs, described[0].scores)]
    results = Results.of({"kind": "compare", "reference": runs[0].name, "runs": described, "warnings": warnings})
    return results, runs


def _read_run(name: str, split: str | None) -> StoredRun:
    folder = Path(name).expanduser()
    results = read_results(folder)
    if results.get("kind") in ("sweep", "compare"):
        raise InputError(
            f"{name} holds the results of `{results['kind']}`, which keeps no predictions. Name train or audit runs; "
            "a sweep's results.json has the command that trains each winner."
        )
    splits = read_predictions(folder)
    split = split or next(known for known in ("test", "validation", *splits) if known in splits)
    if split not in splits:
        raise unknown(f"split of {name}:", split, splits)
    return StoredRun(name, results, split, splits[split])


def _on_shared_rows(runs: list[StoredRun]) -> tuple[list[StoredRun], list[str]]:
    """Made splits follow --group_columns, so two training runs on one dataset may hold out slightly different rows."""
    first = runs[0]
    if len({run.rows.fingerprint() for run in runs}) == 1:
        return runs, []
    shared = first.rows.row_ids
    for run in runs:
        shared = shared.filter(pc.is_in(shared, run.rows.row_ids))
    cut = [replace(run, rows=run.rows.of_ids(shared, first.rows.label_names)) for run in runs]
    fewest = min(len(run.rows.labels) for run in runs)
    for run, of_run in zip(runs, cut, strict=True):
        has_made_splits = "train" in (first.results.kind, run.results.kind)
        is_same_data = sorted(run.rows.label_names) == sorted(first.rows.label_names) and np.array_equal(
            of_run.rows.labels, cut[0].rows.labels
        )
        is_whole = run.rows.fingerprint() == first.rows.fingerprint()
        if not is_whole and not (
            not run.rows.is_multi_label and has_made_splits and is_same_data and len(shared) >= LEAST_SHARED * fewest
        ):
            ours, theirs = (
                f"{compared.name} ({compared.split}, {len(compared.rows.labels):,} rows)" for compared in (first, run)
            )
            raise InputError(
                f"{ours} and {theirs} did not score the same rows with the same labels. Give both runs the same data "
                "and --split_seed, or score both models on one split with `hf-margctrl audit`."
            )
    return cut, [f"The runs held out different rows, so they are compared on the {len(shared):,} that all of them did."]


def _in_shared_groups(runs: list[StoredRun]) -> tuple[list[StoredRun], list[str]]:
    """The rows are the same, so every run can be scored by the groups of the first that has any."""
    first, *others = [run for run in runs if run.rows.group_columns] or runs[:1]
    attributes = first.rows.attributes()
    if attributes and not len(attributes.rows):
        raise InputError(f"No row of {first.name} is in any group. Audit the models with other --group_columns.")
    remarks = [
        f"{run.name} has other groups ({', '.join(run.rows.group_columns)}). All runs are scored by those of the first "
        f"that has any ({', '.join(first.rows.group_columns)})."
        for run in others
        if _members(run.rows.attributes()) != _members(attributes)
    ]
    groups = {"group_columns": first.rows.group_columns, "group_mode": first.rows.group_mode}
    return [replace(run, rows=replace(run.rows, **groups)) for run in runs], remarks  # type: ignore[arg-type]


def _members(attributes: Attributes | None) -> set[bytes]:
    """Each cell's rows, whatever the columns are called and in whatever order they were given."""
    if attributes is None:
        return set()
    by_cell = attributes.rows[np.argsort(attributes.members, kind="stable")]
    return {rows.tobytes() for rows in np.split(by_cell, np.bincount(attributes.members).cumsum())}


def _describe(run: StoredRun, reference: StoredRun) -> ComparedRun:
    scores, difference = run.rows.summary(), None
    if run is not reference:
        difference = run.rows.difference_from(reference.rows)
        difference.metric = f"worst_{scores.unit}_accuracy"
    method, model = run.results.get("method_title"), run.results.get("model", {}).get("name")
    return ComparedRun(name=run.name, method=method, model=model, split=run.split, scores=scores, difference=difference)


def _warnings(runs: list[StoredRun], scores: SplitScores) -> list[str]:
    warnings = [
        f"{run.name} was selected on these rows, which flatters it."
        for run in runs
        if (run.results.get("selection") or {}).get("split") == run.split
    ]
    smallest = min(scores.groups.worst_first(), key=lambda group: group.n)
    if smallest.n < SMALL_GROUP:
        warnings.append(
            f"The smallest group ({smallest.name}) has only {smallest.n} of the {SMALL_GROUP} or more rows "
            "that it needs, so only a large difference can show."
        )
    return warnings
