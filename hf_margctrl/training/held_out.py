"""Predictions for as many of a run's rows as can be had from a model that was not fitted on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.heads.probes import Probes
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.models.heads import trains_features
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.training.preparation import Prepared

PENALTIES = (3e-2, 3e-3, 3e-4)
ENOUGH_ROWS, MOST_LOGITS_CROSS_FITTED = 10_000, 1_000_000


@dataclass(frozen=True)
class HeldOut:
    predictions: np.ndarray
    logits: np.ndarray | None
    features: np.ndarray | None  # as they enter the whole model's head


def held_out_rows(
    trainer: Any, prepared: Prepared, outputs: dict[str, tuple[np.ndarray, np.ndarray]]
) -> dict[str, HeldOut]:
    """By split. `outputs` are the model's logits and features for the validation and test rows.

    The training rows count where a head can be fitted again without each: for `auto`, and for plain training.
    """

    def features_of(split: str) -> np.ndarray:
        if prepared.mode == "frozen":
            return prepared.frozen.raw_features(prepared.splits[split])
        return (outputs[split] if split in outputs else trainer.logits_and_features(prepared.splits[split]))[1]

    held = {split: HeldOut(logits.argmax(axis=1), logits, features_of(split)) for split, (logits, _) in outputs.items()}
    wants_more = not trains_features(trainer.model) and sum(len(logits) for logits, _ in outputs.values()) < ENOUGH_ROWS
    if trainer.method.tunes_itself:
        for split, predictions in trainer.search.held_out_predictions().items():
            if split != "train" or wants_more:
                held[split] = HeldOut(predictions, None, features_of(split))
    elif isinstance(trainer, RefitsHead):  # its head may have seen the validation rows
        del held["validation"]
    elif wants_more and trainer.method.name == "erm" and trainer.balance != "group":
        labels, n_classes = prepared.splits["train"].known_labels, len(prepared.task.label_names)
        if len(labels) * n_classes <= MOST_LOGITS_CROSS_FITTED:
            held["train"] = _cross_fitted(trainer, features_of("train"), labels, n_classes, held["validation"])
    return {split: held[split] for split in prepared.splits if split in held}


def _cross_fitted(trainer: Any, features: np.ndarray, labels: np.ndarray, n_classes: int, like: HeldOut) -> HeldOut:
    """With the penalty whose head predicts most as the trained one does."""
    probes = Probes(features, labels, n_classes, True, trainer.args.seed, trainer.args.device, trainer.train_rows.units)
    nothing = np.zeros_like(labels)
    log_odds = log_odds_from(nothing, labels, nothing, n_classes) if trainer.balance == "class" else None

    def likeness(head: np.ndarray) -> float:
        return float(((like.features @ head[:, :-1].T + head[:, -1]).argmax(axis=1) == like.predictions).mean())

    _, logits = max((probes.fit(penalty, log_odds) for penalty in PENALTIES), key=lambda fitted: likeness(fitted[0]))
    return HeldOut(logits.argmax(axis=1), logits, features)
