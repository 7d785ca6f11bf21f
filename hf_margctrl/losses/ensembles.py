"""How RUBi, LearnedMixin and HEX join the main model's logits to a biased branch's. Classes are the last axis."""

import torch
import torch.nn.functional as F
from torch import Tensor


def rubi_logits(logits: Tensor, mask_logits: Tensor) -> Tensor:
    """Cadene et al. 2019: classes that the biased branch rules out are pulled towards zero."""
    return logits * mask_logits.sigmoid()


def learned_mixin_logits(logits: Tensor, biased_logits: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
    """Clark et al. 2019: the joined logits, and each row's entropy of the biased share, which keeps the gate open."""
    scaled = F.softplus(gate) * biased_logits
    log_shares = scaled.log_softmax(dim=-1)
    return logits + scaled, -(log_shares.exp() * log_shares).sum(dim=-1)


def projected_out(logits: Tensor, texture_logits: Tensor, ridge: float) -> Tensor:
    """Wang et al. 2019: what is left of a batch's `logits` after regressing them on `texture_logits`.

    `ridge` is relative to the mean squared length of a texture column, so it means the same at any scale.
    """
    gram = texture_logits.T @ texture_logits
    damping = ridge * gram.diagonal().mean().detach() + torch.finfo(gram.dtype).eps
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    # Unlike `solve`, `solve_ex` does not wait for the GPU to report on the matrix.
    coefficients = torch.linalg.solve_ex(gram + damping * identity, texture_logits.T @ logits).result
    return logits - texture_logits @ coefficients
