"""The training split of several labels a row, as what each filled cell needs in a loss. See `metrics.cells`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hf_margctrl.data.batches import Rows
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.metrics.odds import log_odds_from


@dataclass(frozen=True)
class LabelCells:
    """A row cannot be drawn more often for one label alone, so cells are weighted instead."""

    answers: np.ndarray  # (rows, labels)
    values: np.ndarray  # of each row's attribute, or zeros
    device: torch.device

    @classmethod
    def of(cls, rows: Rows, device: torch.device, *, by_groups: bool) -> "LabelCells":
        values = rows.attributes.disjoint().members if by_groups and rows.attributes else np.zeros(len(rows), dtype=int)
        return cls(rows.known_labels, values, device)

    @cached_property
    def groups(self) -> torch.Tensor:
        """Each cell's, numbered on from label to label. An empty cell has some group, and must add no loss to it."""
        width = self.values.max() + 1
        classes = 2 * np.arange(self.answers.shape[1]) + self.answers.clip(0)
        return torch.as_tensor(classes * width + self.values[:, None], device=self.device)

    @cached_property
    def sizes(self) -> torch.Tensor:
        """(labels, groups)"""
        n_labels, is_filled = self.answers.shape[1], torch.as_tensor(self.answers != MISSING_CELL, device=self.device)
        return self.groups[is_filled].bincount(minlength=2 * n_labels * (self.values.max() + 1)).view(n_labels, -1)

    @cached_property
    def weights(self) -> torch.Tensor:
        """By which each of a label's groups counts alike, and their mean over the rows is 1."""
        of_groups = len(self.answers) / (self.sizes > 0).sum(dim=1, keepdim=True) / self.sizes.clamp(min=1)
        return of_groups.flatten()[self.groups]

    def log_odds(self, strength: float) -> torch.Tensor:
        """What each row's attribute tells of each label."""
        odds = np.zeros(self.answers.shape, dtype=np.float32)
        for label, answers in enumerate(self.answers.T):
            rows = np.flatnonzero(answers != MISSING_CELL)
            both = log_odds_from(self.values[rows], answers[rows], np.zeros_like(rows), 2, strength)
            odds[rows, label] = both[:, 1] - both[:, 0]
        return torch.as_tensor(odds, device=self.device)
