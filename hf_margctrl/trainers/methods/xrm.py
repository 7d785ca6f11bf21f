"""Cross-risk minimisation: twin networks infer groups, on which a method that needs groups then trains."""

import logging
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Rows
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import folds_of_units
from hf_margctrl.metrics.groups import Groups
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import find_head, logits_of
from hf_margctrl.trainers.base import Inputs
from hf_margctrl.trainers.methods.companion import Companion, copy_of
from hf_margctrl.trainers.methods.group_dro import WeighsGroups
from hf_margctrl.trainers.methods.margin import ERMTrainer
from hf_margctrl.trainers.methods.stages import StageResult, TwoStageTrainer
from hf_margctrl.trainers.support.sampling import SamplingPlan, data_generator, reweighted, shuffled_ranks, subsample

logger = logging.getLogger(__name__)


def flipped_labels(labels: np.ndarray, held_out_logits: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Take over a prediction with a probability that goes from 0 for a guess to 1 for a certainty.

    `chance` holds a uniform random number for each row.
    """
    logits = per_class(held_out_logits)
    n_classes = logits.shape[1]
    confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return np.where(chance < (confidence * n_classes - 1) / (n_classes - 1), logits.argmax(axis=1), labels)


class TwinsTrainer(ERMTrainer):
    """Each twin learns from its half of the rows, and relabels the other half. The model is the first twin."""

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        # Undecided twins flip no labels before they have learnt anything.
        for weight in find_head(self.model).parameters():
            if weight.requires_grad:
                nn.init.zeros_(weight)
        self.twin = Companion(self, "twin", copy_of(self.model))
        labels = self.train_rows.known_labels
        self.is_first = shuffled_ranks(labels, data_generator(self.args)) % 2 == 0
        if (units := self.train_rows.units) is not None:
            self.is_first = folds_of_units(labels, units, 2, data_generator(self.args)) == 0
        self.working = self.checkpointed["working"] = StageResult(labels=labels.copy())

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        numbers, working = cast(torch.Tensor, batch.rows), self.working["labels"]
        rows, sizes = numbers.cpu().numpy(), np.bincount(working)
        balancing = len(working) / (np.count_nonzero(sizes) * sizes[working[rows]])
        labels, is_first, weights = (
            torch.as_tensor(values, device=numbers.device)
            for values in (working[rows], self.is_first[rows], balancing.astype(np.float32))
        )
        second = logits_of(self.twin(**batch.inputs))
        self.twin.update((weights * ~is_first * self.example_losses(second, labels)).mean(), len(rows))
        outputs = model(**batch.inputs)
        first = logits_of(outputs)
        self._flip(numbers, second.where(is_first.unsqueeze(1), first).detach().float())
        loss = (weights * is_first * self.example_losses(first, labels)).mean()
        return (loss, outputs) if return_outputs else loss

    def _flip(self, numbers: torch.Tensor, held_out: torch.Tensor) -> None:
        """Every process makes the flips of all, so that they keep the same labels."""
        rows, logits = (tensor.cpu().numpy() for tensor in self.accelerator.gather((numbers, held_out)))
        chance = np.random.default_rng([self.args.seed, self.state.global_step, rows[0]]).random(len(rows))
        self.working["labels"][rows] = flipped_labels(self.working["labels"][rows], logits, chance)

    def predictions_of_twins(self, rows: Rows) -> np.ndarray:
        """For each row the prediction of a twin that gets it wrong, if there is one."""
        logits = (self.evaluator.predict(rows, twin)[0] for twin in (self.model, self.twin.network))
        first, second = (per_class(twin).argmax(axis=1) for twin in logits)
        return np.where(first == rows.known_labels, second, first)


class XRMTrainer(TwoStageTrainer, WeighsGroups):
    """Groups rows by label and by whether either twin misses it, and balances those groups. See `XRMConfig`.

    Evaluating the validation split adds `eval_worst_inferred_group_accuracy`, which needs no group labels either.
    """

    method_name = "xrm"
    stage_class = TwinsTrainer

    def check_data(self) -> None:
        super().check_data()
        find_head(self.model)

    def stage_purpose(self) -> str:
        return "twins"

    def stage_splits(self) -> list[Rows]:
        return [rows for rows in (self.train_rows, self.validation_rows) if rows is not None]

    def read_stage(self, stage: Any) -> dict[str, np.ndarray]:
        predictions = map(stage.predictions_of_twins, self.stage_splits())
        flipped = stage.working["labels"] != self.train_rows.known_labels
        return dict(zip(("predictions", "validation_predictions"), predictions, strict=False), flipped=flipped)

    def inferred_groups(self) -> np.ndarray:
        """Each training row's group, numbered from 0 without gaps."""
        labels = self.train_rows.known_labels
        groups, numbers = np.unique(2 * labels + self.first_stage_mistakes(), return_inverse=True)
        n_classes = len(np.unique(labels))
        if len(groups) == n_classes:
            raise InputError(
                "XRM's twins got each class either all right or all wrong, so its groups would be just the classes. "
                "Raise the hyperparameter first_stage_epochs or first_stage_learning_rate, so that they learn more."
            )
        if len(groups) < 2 * n_classes:
            logger.warning("XRM found two groups in only %d of %d classes.", len(groups) - n_classes, n_classes)
        return numbers

    def sampling_plan(self) -> SamplingPlan:
        groups = self.inferred_groups()
        if self.method_config.group_method == "subg":
            return SamplingPlan(subsample(groups, data_generator(self.args)))
        if self.method_config.group_method == "group-dro" and "group_weights" not in self.checkpointed:
            self.start_group_weights(groups)
        return reweighted(groups)

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        self.checkpointed.pop("group_weights", None)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not (model.training and self.method_config.group_method == "group-dro"):
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        loss = self.robust_loss(logits_of(outputs), batch)
        return (loss, outputs) if return_outputs else loss

    def further_metrics(self, rows: Rows, logits: np.ndarray) -> dict[str, float]:
        twins = self.checkpointed.get(self._stage_name, {}).get("validation_predictions")
        if twins is None or rows is not self.validation_rows:
            return {}
        labels = rows.known_labels
        groups, correct = Groups.of(2 * labels + (twins != labels)), per_class(logits).argmax(axis=1) == labels
        return {"worst_inferred_group_accuracy": float(groups.means(correct).min())}

    def method_details(self) -> dict[str, Any]:
        details = super().method_details()
        return details and details | {"flipped_share": float(self.first_stage["flipped"].mean())}
