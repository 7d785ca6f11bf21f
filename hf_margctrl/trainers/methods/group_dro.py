"""GroupDRO: training on a mixture of groups that follows their losses."""

import numpy as np
import torch
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.losses.group_dro import GroupWeights
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import Batch, GroupTrainer, Loss, batch_loss
from hf_margctrl.trainers.support.sampling import SamplingPlan, reweighted


class WeighsGroups(GroupTrainer):
    """GroupDRO's loss, on groups that are given or inferred. Its config has a `step_size`."""

    group_weights: GroupWeights

    def start_group_weights(self, groups: np.ndarray, size_adjustment: float = 0.0) -> None:
        self._group_of_row = torch.as_tensor(groups, device=self.args.device)
        self.group_weights = GroupWeights(self._group_of_row.bincount(), size_adjustment)
        self.checkpointed["group_weights"] = self.group_weights

    def robust_loss(self, model: nn.Module, batch: Batch) -> Loss:
        outputs = model(**batch.inputs)
        losses = self.example_losses(logits_of(outputs), batch.labels)
        return self.weighted(losses, self._group_of_row[batch.rows]), outputs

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

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        if not self.is_multi_label:
            return self.robust_loss(model, batch)
        outputs, cells = model(**batch.inputs), self.label_cells
        losses = self.margin_loss.of_cells(logits_of(outputs), batch.labels)
        expected = cells.sizes * len(losses) / len(cells.answers)
        return self.weighted(losses.flatten(), cells.groups[batch.rows].flatten(), expected), outputs
