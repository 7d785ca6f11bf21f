"""Plain training and the four margin losses. Each takes its loss from its declaration in `methods.margin`."""

import torch
import torch.nn.functional as F

from hf_margctrl.trainers.base import GroupTrainer


class ERMTrainer(GroupTrainer):
    """Cross-entropy, as in `Trainer`, with group metrics, balancing and exact resuming."""

    method_name = "erm"
    supports_label_smoothing = True

    def example_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        # The same value as the declared log-loss, but rounded as `Trainer` rounds it.
        per_class = F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits
        per_class = per_class.to(torch.promote_types(logits.dtype, torch.float32))
        return F.cross_entropy(per_class, labels, reduction="none", label_smoothing=self.args.label_smoothing_factor)


class SDTrainer(GroupTrainer):
    """Spectral decoupling. See `SDConfig`."""

    method_name = "sd"


class SigmaDampTrainer(GroupTrainer):
    """The sigma-damp loss. See `SigmaDampConfig`."""

    method_name = "sigma-damp"


class SigmaStitchTrainer(GroupTrainer):
    """The sigma-stitch loss. See `SigmaStitchConfig`."""

    method_name = "sigma-stitch"


class MargLogTrainer(GroupTrainer):
    """The marg-log loss. See `MargLogConfig`."""

    method_name = "marg-log"
