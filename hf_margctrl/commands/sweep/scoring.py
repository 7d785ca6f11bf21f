"""The scores that a sweep reports. They are taken after a model is selected, and nothing selects by them."""

from typing import Any

import numpy as np
import torch

from hf_margctrl.commands.sweep.trials import Outcome
from hf_margctrl.data.batches import Rows
from hf_margctrl.heads.stacked import predicted_classes
from hf_margctrl.metrics.groups import AVERAGES, group_name, group_table
from hf_margctrl.models.heads import head_of
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.batched import is_linear_head


class Scorer:
    """Fills in outcomes' `reported` scores. Linear heads wait for `finish`, which reads the rows once for all."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._waiting: list[tuple[GroupTrainer, Outcome, torch.Tensor]] = []

    def add(self, trainer: GroupTrainer, outcome: Outcome) -> None:
        """Score the model as it is now."""
        if is_linear_head(trainer.model, self.rows):
            self._waiting.append((trainer, outcome, head_of(trainer.model)))
        else:
            self._fill_in(trainer, outcome, trainer.logits(self.rows).argmax(axis=1))

    def finish(self) -> None:
        if not self._waiting:
            return
        heads = torch.stack([head for _, _, head in self._waiting])
        predictions = predicted_classes(heads, self.rows.batch(np.arange(len(self.rows)), heads.device)["inputs"])
        for (trainer, outcome, _), own in zip(self._waiting, predictions, strict=True):
            self._fill_in(trainer, outcome, own)

    def _fill_in(self, trainer: GroupTrainer, outcome: Outcome, predictions: np.ndarray) -> None:
        table = table_of(trainer, self.rows, predictions)
        worst = table["worst_group"]
        outcome["reported"] = {key: table[key] for key in AVERAGES} | {"worst_group": worst and group_name(worst)}


def table_of(trainer: GroupTrainer, rows: Rows, predictions: np.ndarray) -> dict[str, Any]:
    return group_table(
        labels=rows.known_labels,
        label_names=trainer.class_names or [],
        predictions=predictions,
        attributes=rows.attributes,
        train_sizes=trainer.train_sizes(),
    )
