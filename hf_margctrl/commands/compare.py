"""`hf-margctrl compare`: runs side by side, from their stored predictions."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.metrics.paired import worst_group_difference
from hf_margctrl.report.comparison import print_comparison
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.results.stored import (
    RESULTS_FILE,
    SplitPredictions,
    read_predictions,
    read_results,
    refuse_finished_run,
    write_results,
)
from hf_margctrl.settings.compare import CompareSettings

logger = logging.getLogger(__name__)

SMALL_GROUP = 30


@dataclass(frozen=True)
class StoredRun:
    name: str
    results: Mapping[str, Any]
    split: str
    rows: SplitPredictions

    @property
    def correct(self) -> np.ndarray:
        return self.rows.predictions == self.rows.labels


def compare(settings: CompareSettings) -> dict[str, Any]:
    folder = Path(settings.output_dir).expanduser()
    if (folder / RESULTS_FILE).exists() and read_results(folder).get("kind") != "compare":
        raise InputError(f"{folder} holds a run, whose results would be lost. Choose another --output_dir.")
    refuse_finished_run(folder, overwrite=True)
    runs = [_read_run(name, settings.split) for name in settings.runs]
    _refuse_different_rows(runs)
    grouped = _shared_grouping(runs)
    described = [_describe(run, runs[0], grouped) for run in runs]
    results = {"kind": "compare", "reference": runs[0].name, "runs": described, "warnings": _warnings(runs, described)}
    try:
        write_report(folder, results, {run.name: _regrouped(run.rows, grouped) for run in runs})
        results = write_results(folder, results)
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another --output_dir.") from error
    print_comparison(results)
    logger.info("Results are in %s and %s", folder / RESULTS_FILE, folder / REPORT_FILE)
    return results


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


def _refuse_different_rows(runs: list[StoredRun]) -> None:
    first, *others = runs
    for run in others:
        if run.rows.fingerprint() != first.rows.fingerprint():
            ours, theirs = (f"{one.name} ({one.split}, {len(one.rows.labels):,} rows)" for one in (first, run))
            raise InputError(
                f"{ours} and {theirs} did not score the same rows with the same labels. Made splits follow "
                "--split_seed, --group_columns and --group_bins, so give both runs the same (--select label-balanced "
                "keeps groups out of a run), or score both models on one split with `hf-margctrl audit`."
            )


def _shared_grouping(runs: list[StoredRun]) -> SplitPredictions:
    """The rows are the same, so a run that was made without groups can be scored by those of the others."""
    first, *others = [run for run in runs if run.rows.group_columns] or runs[:1]
    attributes = first.rows.attributes()
    for run in others:
        if _members(run.rows.attributes()) != _members(attributes):
            ours, theirs = (f"{one.name} ({', '.join(one.rows.group_columns)})" for one in (first, run))
            raise InputError(
                f"{ours} and {theirs} put the rows into different groups. Score both models with the same "
                "--group_columns, using `hf-margctrl audit`."
            )
    if attributes and not len(attributes.rows):
        raise InputError(f"No row of {first.name} is in any group. Audit the models with other --group_columns.")
    return first.rows


def _members(attributes: Attributes | None) -> set[bytes]:
    """Each cell's rows, whatever the columns are called and in whatever order they were given."""
    if attributes is None:
        return set()
    by_cell = attributes.rows[np.argsort(attributes.members, kind="stable")]
    return {rows.tobytes() for rows in np.split(by_cell, np.bincount(attributes.members).cumsum())}


def _regrouped(rows: SplitPredictions, grouped: SplitPredictions) -> SplitPredictions:
    return dataclasses.replace(rows, group_columns=grouped.group_columns, group_mode=grouped.group_mode)


def _describe(run: StoredRun, reference: StoredRun, grouped: SplitPredictions) -> dict[str, Any]:
    rows = _regrouped(run.rows, grouped)
    difference = None
    if run is not reference:
        found = worst_group_difference(
            correct=run.correct, reference_correct=reference.correct, labels=rows.labels, attributes=rows.attributes()
        )
        metric = "worst_group_accuracy" if rows.group_columns else "worst_class_accuracy"
        difference = {"metric": metric, "value": found.value, "interval": list(found.interval)}
    return {
        "name": run.name,
        "method": run.results.get("method_title"),
        "model": run.results.get("model", {}).get("name"),
        "split": run.split,
        "scores": rows.summary(),
        "difference": difference,
    }


def _warnings(runs: list[StoredRun], described: list[dict[str, Any]]) -> list[str]:
    warnings = [
        f"{run.name} was selected on these rows, which flatters it."
        for run in runs
        if (run.results.get("selection") or {}).get("split") == run.split
    ]
    smallest = min((group for group in described[0]["scores"]["groups"] if group["n"]), key=lambda group: group["n"])
    if smallest["n"] < SMALL_GROUP:
        warnings.append(
            f"The smallest group ({group_name(smallest)}) has only {smallest['n']} of the {SMALL_GROUP} or more rows "
            "that it needs, so only a large difference can show."
        )
    return warnings
