"""What is measured once a run has trained: calibration, predictions, the verdict and what it still leans on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from hf_margctrl.api.discovery import discover_in
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.scoring import run_over
from hf_margctrl.api.thresholds import positive_label_of, thresholds_for
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.calibration import Calibration, fit_offsets, fit_temperature
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.metrics.thresholds import classes_at
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.heads import fold_calibration
from hf_margctrl.models.rechecking import Recheck
from hf_margctrl.results.predictions import SplitPredictions, predictions_of
from hf_margctrl.results.records import Discovery, Verdict
from hf_margctrl.results.wording import printable
from hf_margctrl.shortcuts.cures import processor_without
from hf_margctrl.shortcuts.findings import discover
from hf_margctrl.shortcuts.measure import Scope
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.sample import joined_samples

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    calibration: Calibration
    logits: dict[str, np.ndarray]  # by split, calibrated
    verdict: Verdict | None


def score_run(trainer: Any, prepared: Prepared, select: str, options: RunOptions) -> Scored:
    """Every process must call this. It runs the model once over each split, and folds the calibration into it."""
    search, as_given = getattr(trainer, "search", None), prepared.splits
    if search and search.best.pool.removed:
        prepared.read_with(processor_without(prepared.blueprint.processor, search.best.pool.removed))
    splits = {name: rows for name, rows in prepared.splits.items() if name != "train"}

    def logits_for(rows: Rows) -> np.ndarray:
        if search:
            return trainer.logits_by(search.best, rows)
        return trainer.logits_and_features(rows, with_features=False)[0]

    def rechecked(logits: np.ndarray, rows: Rows) -> np.ndarray:
        return Recheck(prepared.task.is_multi_label)(logits, lambda near: logits_for(prepared.rows(rows.select(near))))

    raw = {name: logits_for(rows) for name, rows in splits.items()}
    if prepared.is_rounded:
        raw = {name: rechecked(logits, prepared.raw_splits[name]) for name, logits in raw.items()}

    def calibration_of(logits: np.ndarray, is_as_given: bool) -> Calibration:
        if is_as_given or not prepared.task.is_labelled:  # then its probabilities stay too
            return Calibration(1.0, [0.0] * per_class(logits).shape[1])
        return _calibration(per_class(logits), splits["validation"], select, options.tune_threshold)

    keeps_weights = bool(search and prepared.keeps_head and not (search.best.fit or search.best.is_whole))
    calibration = calibration_of(raw["validation"], keeps_weights)
    logits = {name: calibration.apply(found).astype(np.float32) for name, found in raw.items()}
    verdict = None
    if search:
        is_unchanged, task = search.best is search.reference, prepared.task
        scored = at_thresholds(task, logits, options, is_unchanged)
        theirs = calibration_of(
            before := trainer.logits_by(search.reference, as_given["validation"]), prepared.keeps_head
        )
        other = at_thresholds(task, {"validation": theirs.apply(before)}, options, is_unchanged=True)
        rules = [partial(_decide, *rule) for rule in ((calibration, scored["test"]), (theirs, other["validation"]))]
        verdict = trainer.verdict_for(options.samples["test"], as_given["test"], scored["test"], "test", rules)
    fold_calibration(trainer.model, calibration)
    return Scored(calibration, logits, verdict)


def at_thresholds(
    task: Task, logits: Mapping[str, np.ndarray], options: RunOptions, is_unchanged: bool
) -> dict[str, SplitPredictions]:
    """A model that has changed meets the given one's target anew."""
    settings = options.deciding
    if options.thresholds and not (settings.sets_threshold or is_unchanged) and task.is_labelled:
        settings = replace(settings, target_fpr=options.target_fpr)
    positive = positive_label_of(settings, task.label_names, is_multi_label=task.is_multi_label)
    splits = {name: predictions_of(task, name, found).with_positive(positive) for name, found in logits.items()}
    thresholds = thresholds_for(settings, splits["validation"], lambda: splits["validation"], options.thresholds)
    return {name: rows.at(thresholds) for name, rows in splits.items()}


def find_shortcuts(
    network: Network,
    task: Task,
    options: RunOptions,
    thresholds: Mapping[str, float],
    splits: Sequence[str],
    label_map: Sequence[str] | None,
) -> Discovery:
    """Audit these held-out splits of a finished run, which this never fails. Several labels have the last alone."""
    name = splits[-1] if task.is_multi_label else " and ".join(splits)
    try:
        parts = [
            run_over(network, task, split, label_map, with_features=task.modality.has_clusters)
            for split in splits[-1 if task.is_multi_label else 0 :]
        ]
        for part in parts:
            part.thresholds, part.rows = thresholds, part.rows and part.rows.at(thresholds)
            part.samples[part.split] = replace(part.sample, advisers=options.samples["test"].advisers)
        scope = Scope(spared=options.spared, is_precise=False)
        if task.is_multi_label:
            return discover_in(parts[0], scope)
        predictors = [cast(Predictor, part.predictor()) for part in parts]
        said = Predicted(*map(np.concatenate, zip(*(vars(found.said).values() for found in predictors), strict=True)))
        predictor = replace(predictors[0], predictions=said.classes, said=said)
        return discover(joined_samples([part.sample for part in parts]), predictor, scope, name)
    except Exception as error:
        logger.warning("The search for shortcuts failed (%s). Try `hf-margctrl audit`.", printable(repr(error)))
        counts: dict[str, Any] = dict.fromkeys(("tried", "tested", "found_on", "measured_on"), 0)
        return Discovery(split=name, **counts, found=[], weak_spots=[], ignored_columns=[], failed=type(error).__name__)


def _decide(calibration: Calibration, like: SplitPredictions, logits: np.ndarray) -> np.ndarray:
    logits = calibration.apply(logits)
    for name, threshold in like.thresholds.items():
        return classes_at(logits, np.array(like.label_names) == name, threshold)
    return logits.argmax(axis=1)


def _calibration(logits: np.ndarray, rows: Rows, select: str, tune_threshold: bool) -> Calibration:
    if (answers := rows.known_labels).ndim == 2:
        each = (per_class(column[cells != MISSING_CELL]) for column, cells in zip(logits.T, answers.T, strict=True))
        return Calibration.of_labels(
            [_calibration(part, rows.of_label(label), select, tune_threshold) for label, part in enumerate(each)]
        )
    offsets = tuned_offsets(logits, rows, select) if tune_threshold else [0.0] * logits.shape[1]
    return Calibration(fit_temperature(logits + offsets, rows.known_labels), offsets)


def tuned_offsets(logits: np.ndarray, rows: Rows, select: str) -> list[float]:
    attributes = rows.attributes if select == "worst-group" else None
    return fit_offsets(logits, rows.known_labels, attributes, worst=select.startswith("worst"))
