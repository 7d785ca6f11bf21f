"""The one layout of linear heads: (heads, logits, width + 1), bias last. Heads never mix, so a NaN stays put."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.losses.margin import margins_of

ROWS_SCORED_AT_ONCE = 8192


def as_one_logit(heads: Tensor) -> Tensor:
    """Of two logits only the difference matters, which halves the work. Other heads stay as they are."""
    return heads[:, 1:] - heads[:, :1] if heads.shape[1] == 2 else heads


def with_logits(heads: Tensor, n_logits: int) -> Tensor:
    """Undoes `as_one_logit`."""
    return torch.cat([-heads, heads], dim=1) / 2 if n_logits == 2 else heads


def head_logits(heads: Tensor, features: Tensor) -> Tensor:
    """(heads, rows, logits). Rows are last in memory, so that a softmax over a few classes is vectorised."""
    products = heads[..., :-1].flatten(0, 1) @ features.T
    return (products.unflatten(0, heads.shape[:2]) + heads[..., -1:]).mT


def predicted_classes(heads: Tensor, features: Tensor) -> np.ndarray:
    """(heads, rows). A head whose logits are not finite predicts -1."""
    heads, parts = as_one_logit(heads), []
    for rows in features.split(ROWS_SCORED_AT_ONCE):
        logits = head_logits(heads, rows)
        parts.append((logits[..., 0] > 0).long() if logits.shape[2] == 1 else logits.max(dim=2).indices)
        parts[-1][~logits.abs().amax(dim=(1, 2)).isfinite()] = -1
    return torch.cat(parts, dim=1).cpu().numpy()


class StackedLosses:
    """A loss for each head. Heads with the same loss function share one call of it, with a line of arguments each."""

    def __init__(self, losses: Sequence[ConfiguredLoss], heads: Tensor) -> None:
        members = defaultdict(list)
        for index, loss in enumerate(losses):
            members[loss.function, tuple(name for name, v in loss.arguments.items() if v is not None)].append(index)

        def by_head_and_class(name: str, indices: list[int]) -> Tensor:
            values = (torch.as_tensor(losses[index].arguments[name]).to(heads) for index in indices)
            return torch.stack([value.expand(max(heads.shape[1], 2)) for value in values])

        self.families = [
            (function, torch.tensor(indices, device=heads.device), {n: by_head_and_class(n, indices) for n in names})
            for (function, names), indices in members.items()
        ]
        self.head_order = torch.cat([indices for _, indices, _ in self.families]).argsort()

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        margins, parts = margins_of(logits, labels), []
        for function, indices, tables in self.families:
            arguments = {name: table.index_select(1, labels) for name, table in tables.items()}
            parts.append(function(margins.index_select(0, indices), **arguments))
        return torch.cat(parts).index_select(0, self.head_order)
