"""Availability: how well a cue alone predicts the class."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist

import numpy as np

from hf_margctrl.metrics.folds import codes_of, folds_of
from hf_margctrl.shortcuts.rules import LEAST_AVAILABILITY, LEVEL
from hf_margctrl.shortcuts.sample import Sample

N_FOLDS = 5


@dataclass(frozen=True)
class Availability:
    guesses: np.ndarray  # each row's class, by a model that has not seen the row
    accuracy: float  # class-balanced
    chance: float
    p_value: float

    @property
    def lead(self) -> float:
        """As a share of the way from chance to perfect."""
        return (self.accuracy - self.chance) / (1 - self.chance) if self.chance < 1 else 0.0

    def is_clear(self, n_tests: int = 1) -> bool:
        return self.lead >= LEAST_AVAILABILITY and self.p_value * n_tests <= LEVEL


def availability_of(alone: Sequence[Sequence[str]], sample: Sample, classes: np.ndarray) -> Availability:
    """By naive Bayes with equal priors, cross-validated. `classes` are the labels, or a model's predictions."""
    classes, tokens = codes_of(classes), [list(dict.fromkeys(row)) for row in alone]
    numbers = {token: number for number, token in enumerate(dict.fromkeys(chain.from_iterable(tokens)))}
    rows = np.repeat(sample.every_row, [len(row) for row in tokens])
    words = np.array([numbers[token] for row in tokens for token in row], dtype=np.int64)
    folds, n_classes = folds_of(classes, sample.units, N_FOLDS, 0), classes.max() + 1
    guesses = np.zeros(sample.size, dtype=np.int64)
    for fold in range(N_FOLDS if numbers else 0):
        is_fitted, best = folds[rows] != fold, np.full(sample.size, -np.inf)
        overall = np.bincount(words[is_fitted], minlength=len(numbers)) + 1.0
        for number in range(n_classes):
            counts = np.bincount(words[is_fitted & (classes[rows] == number)], minlength=len(numbers))
            # A class leans on all the rows, so that a token which none has shown tells nothing.
            smoothed = counts + len(numbers) * overall / overall.sum()
            weights = np.log(smoothed / smoothed.sum() / (overall / overall.sum())) * (overall > 1)
            scores = np.bincount(rows[~is_fitted], weights[words[~is_fitted]], sample.size)
            is_better = (folds == fold) & (scores > best)
            guesses[is_better], best[is_better] = number, scores[is_better]
    sizes, shares = np.bincount(classes), np.bincount(guesses, minlength=n_classes) / sample.size
    accuracy = float((np.bincount(classes, guesses == classes) / sizes).mean())
    error = np.sqrt((shares * (1 - shares) / sizes).sum() * sample.size / n_independent(sample)) / n_classes
    return Availability(guesses, accuracy, 1 / n_classes, NormalDist().cdf((1 / n_classes - accuracy) / (error + 1e-9)))


def n_independent(sample: Sample) -> int:
    return sample.size if sample.units is None else len(np.unique(sample.units))
