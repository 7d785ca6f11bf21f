"""Which rows training visits, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from hf_margctrl.metrics.folds import ranks_within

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


def reweighted(categories: np.ndarray) -> SamplingPlan:
    """All rows, with each category drawn equally often."""
    return SamplingPlan(np.arange(len(categories))).balanced_by(categories)


def data_seed(arguments: Any) -> int:
    return arguments.seed if arguments.data_seed is None else arguments.data_seed


def data_generator(arguments: Any) -> np.random.Generator:
    """For choices of rows that are made once: the same in every process, and after a resume."""
    # A spawned stream, because the seed's own is the one that orders the first epoch.
    return np.random.default_rng(data_seed(arguments)).spawn(1)[0]


def shuffled_ranks(categories: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return ranks_within(categories, generator.random(len(categories)))


def subsample(categories: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """As many random rows of each category as the smallest one has."""
    smallest = np.unique(categories, return_counts=True)[1].min()
    return np.flatnonzero(shuffled_ranks(categories, generator) < smallest)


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
    return np.argsort((ranks_within(labels, lengths) + 0.5) / np.bincount(labels)[labels], kind="stable")
