"""The margin losses of Puli et al. 2023. Each maps margins to one loss an example, and broadcasts its arguments."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Solves c * sigmoid(c) = 1: the peak of m * sigmoid(-m).
DAMPING_PEAK = 1.2784645428


def class_logits(logits: Tensor) -> Tensor:
    """In float32 or wider, with a column for each class even where the head has one logit."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's logit less the log-sum-exp of the others, in float32 or wider. Classes are the last axis.

    The log-loss of this margin is the cross-entropy, for any number of classes.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if logits.shape[-1] <= 2:
        score = logits[..., 0] if logits.shape[-1] == 1 else logits[..., 1] - logits[..., 0]
        return score * (2 * labels - 1)
    is_own = labels.unsqueeze(-1) == torch.arange(logits.shape[-1], device=logits.device)
    return (logits * is_own).sum(dim=-1) - logits.masked_fill(is_own, -torch.inf).logsumexp(dim=-1)


def log_loss(margins: Tensor) -> Tensor:
    return F.softplus(-margins)


def spectral_decoupling(margins: Tensor, penalty: Tensor | float, target_margin: Tensor | float = 0.0) -> Tensor:
    return log_loss(margins) + penalty * (margins - target_margin).square()


def marg_log(margins: Tensor, penalty: Tensor | float, target_margin: Tensor | float = 0.0) -> Tensor:
    return log_loss(margins) + penalty * (margins - target_margin).square().log1p()


def sigma_damp(margins: Tensor, temperature: Tensor | float, class_scale: Tensor | float | None = None) -> Tensor:
    if class_scale is None:
        return log_loss(margins * torch.sigmoid(-margins / temperature))
    stretched = DAMPING_PEAK * margins
    return log_loss(class_scale * stretched * torch.sigmoid(-stretched / temperature))


def sigma_stitch(margins: Tensor, turning_margin: Tensor | float, class_scale: Tensor | float = 1.0) -> Tensor:
    return log_loss(class_scale * torch.minimum(margins, 2 * turning_margin - margins))
