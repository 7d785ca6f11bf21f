"""What is measured once a run has trained: calibration, predictions, the verdict and suspected shortcuts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.networks import Network
from hf_margctrl.auditing.shortcuts import Audited, discover
from hf_margctrl.cues import Cue
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.calibration import Calibration, fit_offsets, fit_temperature
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import fold_calibration
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.records import Discovery, Verdict
from hf_margctrl.results.stored import SplitPredictions, predictions_of
from hf_margctrl.training.held_out import HeldOut, held_out_rows
from hf_margctrl.training.preparation import Prepared

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    calibration: Calibration
    predictions: dict[str, SplitPredictions]
    verdict: Verdict | None
    held_out: dict[str, HeldOut]  # by split, for the search for shortcuts


def score_run(trainer: Any, prepared: Prepared, select: str, *, tune_threshold: bool, with_features: bool) -> Scored:
    """Every process must call this. It runs the model once over each split, and folds the calibration into it."""
    splits = {name: rows for name, rows in prepared.splits.items() if name != "train"}
    outputs = {name: trainer.logits_and_features(rows, with_features=with_features) for name, rows in splits.items()}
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
    outputs = {name: (np.asarray(predictions[name].logits), features) for name, (_, features) in outputs.items()}
    return Scored(calibration, predictions, verdict, held_out_rows(trainer, prepared, outputs) if with_features else {})


def find_shortcuts(
    network: Network, task: Task, held_out: dict[str, HeldOut], honest: Sequence[Cue], advisers: Advisers
) -> Discovery:
    """Search the rows of a finished run, which this never fails."""
    name = "all" if len(held_out) == len(task.splits) else " and ".join(held_out)
    try:
        return discover(_audited(network, task, name, held_out), honest=honest, advisers=advisers)
    except Exception as error:
        logger.warning("The search for shortcuts failed (%s). Try `hf-margctrl audit`.", printable(repr(error)))
        counts: dict[str, Any] = dict.fromkeys(("tried", "tested", "found_on", "measured_on"), 0)
        return Discovery(split=name, **counts, found=[], weak_spots=[], ignored_columns=[], failed=type(error).__name__)


def _audited(network: Network, task: Task, name: str, held_out: dict[str, HeldOut]) -> Audited:
    def joined(field: str) -> Any:
        parts = [getattr(own, field) for own in held_out.values()]
        return None if any(part is None for part in parts) else np.concatenate(parts)

    data, predictions, features = (
        data_of_task(task).joined(name, list(held_out)),
        joined("predictions"),
        joined("features"),
    )
    known = data.take(name, np.arange(len(predictions)), ["row_id", "label"])
    rows = SplitPredictions(
        row_ids=known["row_id"].combine_chunks(),
        labels=known["label"].to_numpy().astype(np.int64),
        predictions=predictions,
        logits=joined("logits"),
        label_names=task.label_names,
        group_columns={},
    )
    return Audited(
        split=name,
        rows=rows,
        data=data,
        features_of=lambda split: features,
        classify=lambda chosen, inputs: network.edited_logits(task, name, chosen, inputs).argmax(axis=1),
    )


def _calibration(logits: np.ndarray, rows: Rows, select: str, tune_threshold: bool) -> Calibration:
    offsets = [0.0] * logits.shape[1]
    if tune_threshold:
        attributes = rows.attributes if select == "worst-group" else None
        offsets = fit_offsets(logits, rows.known_labels, attributes, worst=select.startswith("worst"))
    return Calibration(fit_temperature(logits + offsets, rows.known_labels), offsets)
