"""GroupDRO: training on a mixture of groups that follows their losses."""

from typing import Any

import numpy as np
import torch
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.losses.group_dro import GroupWeights
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import Batch, GroupTrainer, Inputs
from hf_margctrl.trainers.support.sampling import SamplingPlan, reweighted


class WeighsGroups(GroupTrainer):
    """GroupDRO's loss, on groups that are given or inferred. Its config has a `step_size`."""

    group_weights: GroupWeights

    def start_group_weights(self, groups: np.ndarray, size_adjustment: float = 0.0) -> None:
        self._group_of_row = torch.as_tensor(groups, device=self.args.device)
        self.group_weights = GroupWeights(self._group_of_row.bincount(), size_adjustment)
        self.checkpointed["group_weights"] = self.group_weights

    def robust_loss(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.weighted(self.example_losses(logits, batch.labels), self._group_of_row[batch.rows])

    def weighted(
        self, losses: torch.Tensor, groups: torch.Tensor, expected: torch.Tensor | None = None
    ) -> torch.Tensor:
        # The weights move at every accumulated batch, but no faster for each step of the optimiser.
        step_size = self.method_config.step_size / self.args.gradient_accumulation_steps
        return self.group_weights.step(
            losses, groups, step_size, lambda sums: self.accelerator.reduce(sums, "mean"), expected
        )


class GroupDROTrainer(WeighsGroups):
    """Draws groups equally often, and weights their mean losses by `group_weights`. See `GroupDROConfig`."""

    method_name = "group-dro"

    def check_data(self) -> None:
        super().check_data()
        attributes = None if self.train_dataset is None else self.train_rows.attributes
        if attributes and attributes.overlapping and self.method_config.overlap == "refuse":
            raise InputError(
                "GroupDRO needs each training row in exactly one group, but these groups overlap. Use their "
                "intersections (group_mode intersection), or set the hyperparameter overlap=any to train on label x "
                "(any attribute, or none) and still evaluate on the overlapping groups."
            )

    def sampling_plan(self) -> SamplingPlan | None:
        return None if self.is_multi_label else reweighted(self.training_groups())

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        if self.is_multi_label:
            self.group_weights = GroupWeights(self.label_cells.sizes, self.method_config.size_adjustment)
            self.checkpointed["group_weights"] = self.group_weights
        else:
            self.start_group_weights(self.training_groups(), self.method_config.size_adjustment)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        if self.is_multi_label:
            losses, cells = self.margin_loss.of_cells(logits_of(outputs), batch.labels), self.label_cells
            expected = cells.sizes * len(losses) / len(cells.answers)
            loss = self.weighted(losses.flatten(), cells.groups[batch.rows].flatten(), expected)
        else:
            loss = self.robust_loss(logits_of(outputs), batch)
        return (loss, outputs) if return_outputs else loss
