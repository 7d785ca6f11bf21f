"""What is measured once a run has trained: calibration, predictions, the verdict and suspected shortcuts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.auditing.shortcuts import find_shortcuts
from hf_margctrl.data.batches import Rows
from hf_margctrl.metrics.calibration import Calibration, fit_offsets, fit_temperature
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import fold_calibration
from hf_margctrl.results.stored import SplitPredictions, predictions_of
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.training.plan import RunPlan
from hf_margctrl.training.preparation import Prepared


@dataclass(frozen=True)
class Scored:
    calibration: Calibration
    predictions: dict[str, SplitPredictions]
    verdict: dict[str, Any] | None
    searched: str | None  # the split to search for shortcuts
    features: np.ndarray | None  # of its rows


def score_run(trainer: GroupTrainer, prepared: Prepared, plan: RunPlan) -> Scored:
    """Every process must call this. It runs the model once over each split, and folds the calibration into it."""
    settings = prepared.settings
    splits = {name: rows for name, rows in prepared.splits.items() if name != "train"}
    judged = "test" if "test" in splits else "validation"
    searches = splits[judged].attributes is None if settings.discover is None else settings.discover
    outputs = {
        name: trainer.logits_and_features(rows, with_features=searches and name == judged)
        for name, rows in splits.items()
    }
    calibration = _calibration(per_class(outputs["validation"][0]), splits["validation"], plan, settings.tune_threshold)
    fold_calibration(trainer.model, calibration)
    predictions = {
        name: predictions_of(prepared.task, name, calibration.apply(logits).astype(np.float32))
        for name, (logits, _) in outputs.items()
    }
    verdict = trainer.verdict(splits.get("test"), predictions[judged]) if trainer.method.tunes_itself else None
    return Scored(calibration, predictions, verdict, *((judged, outputs[judged][1]) if searches else (None, None)))


def shortcuts_entry(scored: Scored, prepared: Prepared, whole_model: Any) -> dict[str, Any]:
    if scored.searched is None:
        return {}
    task, split, processor = prepared.task, scored.searched, prepared.blueprint.processor
    rows, max_length = scored.predictions[split], prepared.settings.max_length
    return {
        "shortcuts": find_shortcuts(task, split, rows, scored.features, whole_model, processor, max_length=max_length)
    }


def _calibration(logits: np.ndarray, rows: Rows, plan: RunPlan, tune_threshold: bool) -> Calibration:
    offsets = [0.0] * logits.shape[1]
    if tune_threshold:
        attributes = rows.attributes if plan.select == "worst-group" else None
        offsets = fit_offsets(logits, rows.known_labels, attributes, worst=plan.select.startswith("worst"))
    return Calibration(fit_temperature(logits + offsets, rows.known_labels), offsets)
