"""What is measured once a run has trained: calibration, predictions, the verdict and suspected shortcuts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.auditing.labels import LabelMatch
from hf_margctrl.auditing.model import audited_from
from hf_margctrl.auditing.networks import Network
from hf_margctrl.auditing.shortcuts import discover
from hf_margctrl.cues import Cue
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.calibration import Calibration, fit_offsets, fit_temperature
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import fold_calibration
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.records import Discovery, Verdict
from hf_margctrl.results.stored import SplitPredictions, predictions_of
from hf_margctrl.training.preparation import Prepared

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    calibration: Calibration
    predictions: dict[str, SplitPredictions]
    verdict: Verdict | None
    features: np.ndarray | None  # of the test rows, as they enter the whole model's head


def score_run(trainer: Any, prepared: Prepared, select: str, *, tune_threshold: bool, with_features: bool) -> Scored:
    """Every process must call this. It runs the model once over each split, and folds the calibration into it."""
    splits = {name: rows for name, rows in prepared.splits.items() if name != "train"}
    outputs = {
        name: trainer.logits_and_features(rows, with_features=with_features and name == "test")
        for name, rows in splits.items()
    }
    validation = per_class(outputs["validation"][0])
    if prepared.keeps_head and trainer.decision.chosen is trainer.decision.erm:
        calibration = Calibration(1.0, [0.0] * validation.shape[1])  # unchanged means its probabilities too
    else:
        calibration = _calibration(validation, splits["validation"], select, tune_threshold)
    fold_calibration(trainer.model, calibration)
    predictions = {
        name: predictions_of(prepared.task, name, calibration.apply(logits).astype(np.float32))
        for name, (logits, _) in outputs.items()
    }
    verdict = trainer.verdict(splits["test"], predictions["test"]) if trainer.method.tunes_itself else None
    features = outputs["test"][1] if with_features else None
    if with_features and prepared.mode == "frozen":
        features = prepared.frozen.raw_features(splits["test"])
    return Scored(calibration, predictions, verdict, features)


def find_shortcuts(network: Network, task: Task, scored: Scored, honest: Sequence[Cue] = ()) -> Discovery:
    """Search the test rows of a finished run, which this never fails."""
    try:
        logits = np.asarray(scored.predictions["test"].logits)
        same_classes = LabelMatch.same(task.label_names)
        return discover(audited_from(network, task, "test", same_classes, logits, scored.features), honest=honest)
    except Exception as error:
        logger.warning("The search for shortcuts failed (%s). Try `hf-margctrl audit`.", printable(repr(error)))
        counts: dict[str, Any] = dict.fromkeys(("tried", "tested", "found_on", "measured_on"), 0)
        return Discovery(
            split="test", **counts, found=[], weak_spots=[], ignored_columns=[], failed=type(error).__name__
        )


def _calibration(logits: np.ndarray, rows: Rows, select: str, tune_threshold: bool) -> Calibration:
    offsets = [0.0] * logits.shape[1]
    if tune_threshold:
        attributes = rows.attributes if select == "worst-group" else None
        offsets = fit_offsets(logits, rows.known_labels, attributes, worst=select.startswith("worst"))
    return Calibration(fit_temperature(logits + offsets, rows.known_labels), offsets)
