"""Logit adjustment by group."""

from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.metrics.sides import NEITHER, SIDES, are_pairs, log_odds_of_sides
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import GroupTrainer, Inputs


class LogitAdjustmentTrainer(GroupTrainer):
    """The loss is told what the attribute says of the label, so the model gains nothing by learning it.

    Unlike reweighting, this repeats no rare row. See `LogitAdjustmentConfig`.
    """

    method_name = "logit-adjustment"

    def check_data(self) -> None:
        super().check_data()
        if self.balance != "none":
            raise InputError("Logit adjustment balances classes and groups itself. Set balance to none.")

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        if self.is_multi_label:
            self._log_odds = self.label_cells.log_odds(self.method_config.strength)
            return
        labels, attributes = self.train_rows.known_labels, cast(Attributes, self.train_rows.attributes).disjoint()
        n_classes, strength = max(len(self.class_names or []), labels.max() + 1), self.method_config.strength
        if are_pairs(self.class_names or [], labels):
            log_odds = strength * _log_odds_of_pairs(attributes)
        else:
            log_odds = log_odds_from(attributes.members, labels, np.zeros_like(labels), n_classes, strength)
        self._log_odds = torch.as_tensor(log_odds, dtype=torch.float32, device=self.args.device)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        logits = logits_of(outputs).float() if self.is_multi_label else class_logits(logits_of(outputs))
        log_odds, labels = self._log_odds[batch.rows], batch.labels
        # A margin loss acts on the model's own margins, and in rows that are weighted so that the attribute tells
        # nothing. On adjusted margins, or on all rows alike, it would teach the shortcut's reverse.
        # The weights scale the gradient, since `example_losses` gives no loss for each of several labels.
        own = torch.lerp(logits.detach(), logits, self._overlap_weights(log_odds, labels).to(logits))
        control = self.example_losses(own, labels).mean() - self._cross_entropy(own, labels)
        loss = self._cross_entropy(logits + log_odds, labels) + control
        return (loss, outputs) if return_outputs else loss

    def _overlap_weights(self, log_odds: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """1 / p(label | attribute), scaled to be 1 where the classes are equally likely."""
        if self.is_multi_label:
            return 2 * torch.sigmoid(torch.where(labels > 0, -log_odds, log_odds))
        return log_odds.shape[1] * (-log_odds).softmax(dim=1).gather(1, labels[:, None])

    def _cross_entropy(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.is_multi_label:
            return F.binary_cross_entropy_with_logits(logits, labels.clamp(min=0).to(logits), (labels >= 0).to(logits))
        return F.cross_entropy(logits, labels)


def _log_odds_of_pairs(attributes: Attributes) -> np.ndarray:
    columns = {name: np.array(column.to_pylist()) for name, column in attributes.columns().items()}
    for name, values in columns.items():
        if not set(values) <= {*SIDES, NEITHER}:
            raise InputError(
                f"To adjust for {name!r}, each pair must say which answer has it: {', '.join(SIDES)} or {NEITHER}. For "
                "other groups, use --loss group-dro."
            )
    return np.sum([log_odds_of_sides(values) for values in columns.values()], axis=0)
