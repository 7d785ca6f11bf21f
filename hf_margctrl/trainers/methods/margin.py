"""Plain training and the four margin losses. `example_losses` applies the function that `methods.margin` declares."""

import torch
import torch.nn.functional as F
from torch import nn

from hf_margctrl.losses.margin import class_logits
from hf_margctrl.trainers.base import Batch, GroupTrainer, Loss, batch_loss


class ERMTrainer(GroupTrainer):
    """Cross-entropy, as in `Trainer`, with group metrics, balancing and exact resuming."""

    method_name = "erm"
    supports_label_smoothing = True

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean of log_loss(m) = log(1 + exp(-m)), for each row's margin m, which is its cross-entropy."""
        return super().training_loss(model, batch)

    def example_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.is_multi_label:
            return super().example_losses(logits, labels)
        # The same value as the declared log-loss, but rounded as `Trainer` rounds it.
        smoothing = self.args.label_smoothing_factor
        return F.cross_entropy(class_logits(logits), labels, reduction="none", label_smoothing=smoothing)


class SDTrainer(GroupTrainer):
    """Spectral decoupling. See `SDConfig`."""

    method_name = "sd"

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean of log_loss(m) + penalty * (m - target_margin)^2, for each row's margin m."""
        return super().training_loss(model, batch)


class SigmaDampTrainer(GroupTrainer):
    """The sigma-damp loss. See `SigmaDampConfig`."""

    method_name = "sigma-damp"

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean of log_loss(m * sigmoid(-m / temperature)), for each row's margin m, rescaled under class_scale."""
        return super().training_loss(model, batch)


class SigmaStitchTrainer(GroupTrainer):
    """The sigma-stitch loss. See `SigmaStitchConfig`."""

    method_name = "sigma-stitch"

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean of log_loss(class_scale * min(m, 2 * turning_margin - m)), for each row's margin m."""
        return super().training_loss(model, batch)


class MargLogTrainer(GroupTrainer):
    """The marg-log loss. See `MargLogConfig`."""

    method_name = "marg-log"

    @batch_loss
    def compute_loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The mean of log_loss(m) + penalty * log(1 + (m - target_margin)^2), for each row's margin m."""
        return super().training_loss(model, batch)


MARGIN_TRAINERS = (ERMTrainer, SDTrainer, SigmaDampTrainer, SigmaStitchTrainer, MargLogTrainer)
