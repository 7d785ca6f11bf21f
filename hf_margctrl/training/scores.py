"""What is measured once a run has trained: calibration, predictions, the verdict and suspected shortcuts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.each_label import discover_in
from hf_margctrl.auditing.model import run_over
from hf_margctrl.auditing.networks import Network
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.cues import Cue
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.calibration import Calibration, fit_offsets, fit_temperature
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import fold_calibration
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.predictions import SplitPredictions, predictions_of
from hf_margctrl.results.records import Discovery, Verdict
from hf_margctrl.training.held_out import HeldOut, held_out_rows
from hf_margctrl.training.preparation import Prepared

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    calibration: Calibration
    logits: dict[str, np.ndarray]  # by split, calibrated
    verdict: Verdict | None
    held_out: dict[str, HeldOut]  # by split, for the search for shortcuts


def score_run(trainer: Any, prepared: Prepared, select: str, *, tune_threshold: bool, with_features: bool) -> Scored:
    """Every process must call this. It runs the model once over each split, and folds the calibration into it."""
    splits = {name: rows for name, rows in prepared.splits.items() if name != "train"}
    outputs = {name: trainer.logits_and_features(rows, with_features=with_features) for name, rows in splits.items()}
    validation = per_class(outputs["validation"][0])
    if prepared.keeps_head and trainer.method.tunes_itself and trainer.decision.chosen is trainer.decision.erm:
        calibration = Calibration(1.0, [0.0] * validation.shape[1])  # unchanged means its probabilities too
    else:
        calibration = _calibration(validation, splits["validation"], select, tune_threshold)
    fold_calibration(trainer.model, calibration)
    logits = {name: calibration.apply(own).astype(np.float32) for name, (own, _) in outputs.items()}
    verdict = None
    if trainer.method.tunes_itself:
        verdict = trainer.verdict(splits["test"], predictions_of(prepared.task, "test", logits["test"]))
    outputs = {name: (logits[name], features) for name, (_, features) in outputs.items()}
    return Scored(calibration, logits, verdict, held_out_rows(trainer, prepared, outputs) if with_features else {})


def find_shortcuts(
    network: Network,
    task: Task,
    held_out: dict[str, HeldOut],
    honest: Sequence[Cue],
    advisers: Advisers,
    label_map: Sequence[str] | None = None,
) -> Discovery:
    """Search the rows of a finished run, which this never fails. Several labels are searched on the test split."""
    name = "all" if len(held_out) == len(task.splits) else " and ".join(held_out) or "test"
    try:
        if task.is_multi_label:
            audited = run_over(
                network, task, name, with_features="slice" in task.modality.cue_kinds, label_map=label_map
            )
        else:
            audited = _audited(network, task, name, held_out)
        return discover_in(audited, honest=honest, advisers=advisers)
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
        units=None
        if task.unit_codes is None
        else task.unit_codes[np.concatenate([task.positions[own] for own in held_out])],
    )
    return Audited(
        split=name,
        rows=rows,
        data=data,
        features_of=lambda split: features,
        classify=lambda chosen, inputs: network.edited(task, name, chosen, inputs).predictions,
    )


def _calibration(logits: np.ndarray, rows: Rows, select: str, tune_threshold: bool) -> Calibration:
    if (answers := rows.known_labels).ndim == 2:
        each = (per_class(own[cells != MISSING_CELL]) for own, cells in zip(logits.T, answers.T, strict=True))
        return Calibration.of_labels(
            [_calibration(own, rows.of_label(label), select, tune_threshold) for label, own in enumerate(each)]
        )
    offsets = [0.0] * logits.shape[1]
    if tune_threshold:
        attributes = rows.attributes if select == "worst-group" else None
        offsets = fit_offsets(logits, rows.known_labels, attributes, worst=select.startswith("worst"))
    return Calibration(fit_temperature(logits + offsets, rows.known_labels), offsets)
