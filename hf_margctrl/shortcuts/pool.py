"""The rows on which heads are fitted, once some cues have been removed or randomised."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hf_margctrl.data.row_cache import gathered, in_blocks
from hf_margctrl.metrics.folds import sample_rows
from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.models.linear.probes import Probes
from hf_margctrl.shortcuts.clusters import MOST_WIDTH
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cures import donors_of, go_against, randomised
from hf_margctrl.shortcuts.problem import ADDED, Problem

MOST_LOSSY_COPIES = 1000  # each costs two passes of a model


class Pool:
    """The problem's rows come first, and then copies of them with the cues randomised."""

    def __init__(self, problem: Problem, cues: Sequence[Cue] = ()) -> None:
        self.problem, self.cues, sample = problem, tuple(cues), problem.sample
        pieces = [piece for cue in cues for piece in cue.pieces()]
        self.removed = tuple(filter(problem.can_remove, pieces))
        self.randomised = tuple(piece for piece in pieces if piece not in self.removed)
        self.is_lossy = any(cue.is_lossy for cue in self.randomised)
        copied = np.flatnonzero((problem.roles != ADDED) & bool(self.randomised))
        if self.is_lossy:
            copied = copied[sample_rows(problem.labels[copied], MOST_LOSSY_COPIES)]
        generator = np.random.default_rng(problem.seed)
        donors = donors_of(self.randomised, sample, len(copied), generator) if len(copied) else copied
        self.copies = randomised(self.randomised, sample, copied, donors) if len(copied) else []
        self.origins = np.concatenate([sample.every_row, copied])
        self.labels, self.roles = problem.labels[self.origins], problem.roles[self.origins]
        self.is_copy = np.arange(len(self.origins)) >= sample.size
        # Which copies are counter-examples.
        self.is_against = np.concatenate([np.zeros(sample.size, dtype=bool), go_against(sample, copied, donors)])

    def inputs(self, rows: np.ndarray) -> list[Inputs]:
        """Of sorted rows, before anything is removed."""
        size = self.problem.sample.size
        real = self.problem.sample.inputs(rows[rows < size]) if rows[0] < size else []
        return [*real, *(self.copies[row - size] for row in rows[rows >= size])]

    @cached_property
    def features(self) -> np.ndarray:
        problem = self.problem
        if not self.cues:
            return problem.features()
        assert problem.features_of
        real = problem.features_of(problem.sample.inputs(), self.removed) if self.removed else problem.features()
        return (
            gathered([real, problem.features_of(self.copies, self.removed)], len(self.origins)) if self.copies else real
        )

    @cached_property
    def given_logits(self) -> np.ndarray:
        assert self.problem.given_head is not None
        return logits_by(self.problem.given_head, self.features)

    @cached_property
    def probes(self) -> Probes:
        """A copy is in the fold of its row."""
        problem, targets = self.problem, None
        units = problem.sample.every_row if problem.sample.units is None and self.copies else problem.sample.units
        if not problem.is_labelled:
            targets = np.exp(log_probabilities(Pool(problem).given_logits))[self.origins]
        known = self.features, self.labels, problem.n_classes, problem.fit_bias, problem.seed, problem.device
        return Probes(*known, None if units is None else units[self.origins], targets)

    @cached_property
    def plain_points(self) -> np.ndarray:
        """Principal components of each row, or of its copy, in which no cue that was cured tells of the label."""
        rows = self.problem.sample.every_row
        if not self.is_lossy:
            rows[self.origins[self.is_copy]] = np.flatnonzero(self.is_copy)
        return in_blocks(lambda block: self.probes.points[block, :MOST_WIDTH], rows)


def logits_by(head: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.asarray(features @ head[:, :-1].T + head[:, -1])
