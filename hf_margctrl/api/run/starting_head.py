"""The head that fine-tuning starts from. A random one would first distort the features (Kumar et al. 2022)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Rows
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.metrics.folds import sample_rows
from hf_margctrl.metrics.groups import Groups
from hf_margctrl.models.heads import bias_of, find_head
from hf_margctrl.models.linear.probes import Probes

MOST_ROWS = 10_000
PENALTIES = (0.3, 3e-2, 3e-3)


def fitted_head(
    rows: Rows,
    features_of: Callable[[Rows], np.ndarray],
    model: nn.Module,
    balance: str,
    loss: ConfiguredLoss,
    device: torch.device,
) -> torch.Tensor:
    """(classes, width + 1), with the penalty that gives these rows the least loss when they are held out."""
    n_logits, has_bias = len(find_head(model).weight), bias_of(model) is not None
    if rows.known_labels.ndim == 1 and n_logits > 1:
        return _head_of_classes(rows, features_of, has_bias, n_logits, balance, loss, device)
    parts = [rows] if rows.known_labels.ndim == 1 else map(rows.of_label, range(n_logits))
    each = (_head_of_classes(part, features_of, has_bias, 2, balance, loss, device) for part in parts)
    return torch.stack([yes - no for no, yes in each])


def _head_of_classes(
    rows: Rows,
    features_of: Callable[[Rows], np.ndarray],
    has_bias: bool,
    n_classes: int,
    balance: str,
    loss: ConfiguredLoss,
    device: torch.device,
) -> torch.Tensor:
    labels = cells = rows.known_labels
    if balance == "group" and rows.attributes:
        cells = Groups.of(labels, rows.attributes.disjoint()).numbers
    sampled = sample_rows(cells, MOST_ROWS)
    weights = 1 / np.bincount(cells[sampled])[cells[sampled]]
    if balance == "none":
        weights *= np.bincount(cells)[cells[sampled]]
    rows, labels = rows.select(sampled), labels[sampled]
    probes = Probes(features_of(rows), labels, n_classes, has_bias, 0, device, rows.units)
    fits = [probes.fit(penalty, row_weights=weights, margin_loss=loss) for penalty in PENALTIES]
    losses = [weights @ loss(torch.as_tensor(fit.held_out), torch.as_tensor(labels)).numpy() for fit in fits]
    return torch.as_tensor(fits[int(np.argmin(losses))].head, dtype=torch.float32)
