"""Plain training and the four margin losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from hf_margctrl.losses.margin import class_logits, marg_log, margins_of, sigma_damp, sigma_stitch, spectral_decoupling
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import GroupTrainer, Inputs


class ERMTrainer(GroupTrainer):
    """Cross-entropy, as in `Trainer`, with group metrics, balancing and exact resuming."""

    method_name = "erm"
    supports_label_smoothing = True
    compute_loss = GroupTrainer.compute_loss  # the mean of `example_losses`

    def example_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.is_multi_label:
            return super().example_losses(logits, labels)
        # The same value as the declared log-loss, but rounded as `Trainer` rounds it.
        smoothing = self.args.label_smoothing_factor
        return F.cross_entropy(class_logits(logits), labels, reduction="none", label_smoothing=smoothing)


class MarginTrainer(GroupTrainer):
    def __init_subclass__(cls) -> None:
        """The formulas below would pass a subclass's `example_losses` by."""
        if "example_losses" in vars(cls) and cls.compute_loss.__module__ == __name__:
            cls.compute_loss = GroupTrainer.compute_loss  # type: ignore[method-assign]

    def margins(self, logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
        """Each row's margin, and the loss's hyperparameters for its class. Several labels have one for each cell."""
        if self.is_multi_label:
            logits, labels = logits.unsqueeze(-1), labels.clamp(min=0)
        return margins_of(logits, labels), self.margin_loss.arguments_for(labels)


class SDTrainer(MarginTrainer):
    """Spectral decoupling. See `SDConfig`."""

    method_name = "sd"

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean of log_loss(m) + penalty * (m - target_margin)^2, for each row's margin m."""
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        margins, hyperparameters = self.margins(logits_of(outputs), batch.labels)
        loss = self.mean_loss(spectral_decoupling(margins, **hyperparameters), batch)
        return (loss, outputs) if return_outputs else loss


class SigmaDampTrainer(MarginTrainer):
    """The sigma-damp loss. See `SigmaDampConfig`."""

    method_name = "sigma-damp"

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean of log_loss(m * sigmoid(-m / temperature)), for each row's margin m."""
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        margins, hyperparameters = self.margins(logits_of(outputs), batch.labels)
        loss = self.mean_loss(sigma_damp(margins, **hyperparameters), batch)
        return (loss, outputs) if return_outputs else loss


class SigmaStitchTrainer(MarginTrainer):
    """The sigma-stitch loss. See `SigmaStitchConfig`."""

    method_name = "sigma-stitch"

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean of log_loss(class_scale * min(m, 2 * turning_margin - m)), for each row's margin m."""
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        margins, hyperparameters = self.margins(logits_of(outputs), batch.labels)
        loss = self.mean_loss(sigma_stitch(margins, **hyperparameters), batch)
        return (loss, outputs) if return_outputs else loss


class MargLogTrainer(MarginTrainer):
    """The marg-log loss. See `MargLogConfig`."""

    method_name = "marg-log"

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean of log_loss(m) + penalty * log(1 + (m - target_margin)^2), for each row's margin m."""
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        margins, hyperparameters = self.margins(logits_of(outputs), batch.labels)
        loss = self.mean_loss(marg_log(margins, **hyperparameters), batch)
        return (loss, outputs) if return_outputs else loss


MARGIN_TRAINERS = (ERMTrainer, MarginTrainer, SDTrainer, SigmaDampTrainer, SigmaStitchTrainer, MargLogTrainer)
