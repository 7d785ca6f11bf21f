"""The order in which training visits rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

BATCHES_SORTED_TOGETHER = 64


@dataclass(frozen=True)
class SamplingPlan:
    """An epoch visits each entry of `rows` once, or with `weights` draws as many entries with replacement."""

    rows: np.ndarray
    weights: np.ndarray | None = None

    def balanced_by(self, categories: np.ndarray) -> "SamplingPlan":
        """The same rows, with each category drawn equally often. `categories` has one entry for each training row."""
        of_entry = categories[self.rows]
        weights = np.ones(len(self.rows)) if self.weights is None else self.weights
        return SamplingPlan(self.rows, weights / np.bincount(of_entry, weights=weights)[of_entry])


class EpochSampler(torch.utils.data.Sampler, TrainerCallback):
    """An epoch's order depends on the seed and the epoch alone, so a resumed run repeats it.

    `batch_size` is the total over processes. The last batch is filled up, so that the number of processes changes no
    batch, and none is too small for batch statistics.
    """

    def __init__(
        self,
        plan: SamplingPlan,
        batch_size: int,
        seed: int,
        lengths: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ) -> None:
        self.plan, self.batch_size, self.seed, self.lengths, self.labels = plan, batch_size, seed, lengths, labels
        self.epoch = 0

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Accelerate's `set_epoch` does not reach a sampler through every wrapper that a resume adds.
        self.epoch = int(state.epoch or 0)

    def __len__(self) -> int:
        n_rows = len(self.plan.rows)
        return n_rows if n_rows <= self.batch_size else -(-n_rows // self.batch_size) * self.batch_size

    def __iter__(self) -> Iterator[int]:
        return iter(self.order(self.epoch).tolist())

    def order(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng([self.seed, epoch])
        if self.plan.weights is None:
            rows = np.resize(generator.permutation(self.plan.rows), len(self))
        else:
            rows = generator.choice(self.plan.rows, len(self), p=self.plan.weights / self.plan.weights.sum())
        if self.lengths is None or self.labels is None or len(rows) <= self.batch_size:
            return rows
        chunk = self.batch_size * BATCHES_SORTED_TOGETHER
        chunks = np.split(rows, range(chunk, len(rows), chunk))
        by_length = np.concatenate([part[_length_order(self.lengths[part], self.labels[part])] for part in chunks])
        return generator.permutation(by_length.reshape(-1, self.batch_size)).ravel()


def _length_order(lengths: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Sort by the rank of a row's length within its own class, so that every stretch keeps the mix of classes."""
    quantiles = np.empty(len(lengths))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        quantiles[members[np.argsort(lengths[members], kind="stable")]] = (np.arange(len(members)) + 0.5) / len(members)
    return np.argsort(quantiles, kind="stable")
