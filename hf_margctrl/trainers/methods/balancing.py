"""Reweighting and subsampling, of classes or of groups. They differ from plain training only in their plan."""

import numpy as np

from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.support.sampling import SamplingPlan


def reweighted(categories: np.ndarray) -> SamplingPlan:
    """All rows, with each category drawn equally often."""
    return SamplingPlan(np.arange(len(categories))).balanced_by(categories)


def shuffled_ranks(categories: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each row's place, from 0, in a random order of the rows of its own category."""
    order = np.lexsort((generator.random(len(categories)), categories))
    ranks = np.empty(len(categories), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(categories[order], categories[order])
    return ranks


def subsample(categories: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """As many random rows of each category as the smallest one has."""
    smallest = np.unique(categories, return_counts=True)[1].min()
    return np.flatnonzero(shuffled_ranks(categories, generator) < smallest)


def data_generator(trainer: GroupTrainer) -> np.random.Generator:
    """For choices of rows that are made once: the same in every process, and after a resume."""
    seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
    # A spawned stream, because the seed's own is the one that orders the first epoch.
    return np.random.default_rng(seed).spawn(1)[0]


class RWYTrainer(GroupTrainer):
    """Draws each class equally often, with replacement."""

    method_name = "rwy"

    def sampling_plan(self) -> SamplingPlan:
        return reweighted(self.train_rows.known_labels)


class RWGTrainer(GroupTrainer):
    """Draws each group equally often, with replacement."""

    method_name = "rwg"

    def sampling_plan(self) -> SamplingPlan:
        return reweighted(self.training_groups())


class SUBYTrainer(GroupTrainer):
    """Cuts every class, once, to the size of the smallest."""

    method_name = "suby"

    def sampling_plan(self) -> SamplingPlan:
        return SamplingPlan(subsample(self.train_rows.known_labels, data_generator(self)))


class SUBGTrainer(GroupTrainer):
    """Cuts every group, once, to the size of the smallest."""

    method_name = "subg"

    def sampling_plan(self) -> SamplingPlan:
        return SamplingPlan(subsample(self.training_groups(), data_generator(self)))
