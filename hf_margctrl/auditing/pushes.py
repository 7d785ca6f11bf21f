"""How strongly a cue pushes rows of other classes into one class. Rows are only ever compared within their class."""

import math
from dataclasses import dataclass

import numpy as np

from hf_margctrl.metrics.intervals import Z_95

MOST_TARGETS = 50  # the classes that are most often predicted wrongly


class Screen:
    """Quick scores of many cues on the same rows, each towards every class in `targets`."""

    def __init__(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        is_wrong = (predictions != labels) & (predictions >= 0)
        classes, counts = np.unique(predictions[is_wrong], return_counts=True)
        self.targets = np.sort(classes[np.argsort(-counts, kind="stable")[:MOST_TARGETS]])
        # Rows that are right, or go to no target, share one more column.
        is_counted = is_wrong & np.isin(predictions, self.targets)
        self._column = np.where(is_counted, np.searchsorted(self.targets, predictions), len(self.targets))
        self._classes, self._strata = np.unique(labels, return_inverse=True)
        self._sizes = np.bincount(self._strata)
        confusion = np.zeros((len(self._sizes), len(self.targets) + 1))
        np.add.at(confusion, (self._strata, self._column), 1)
        self._rates = confusion[:, :-1] / self._sizes[:, None]
        self._variances = self._rates * (1 - self._rates)

    def scores(self, has_cue: np.ndarray) -> np.ndarray:
        """Mantel-Haenszel z scores, with a continuity correction."""
        rows = np.flatnonzero(has_cue)
        counts = np.bincount(self._strata[rows], minlength=len(self._sizes))
        pushed = np.bincount(self._column[rows], minlength=len(self.targets) + 1)[:-1]
        variance = (counts * (self._sizes - counts) / np.maximum(self._sizes - 1, 1)) @ self._variances
        # Adding 1 stops a few rows of a rare mistake from outscoring a broad effect.
        return (pushed - counts @ self._rates - 0.5) / np.sqrt(variance + 1)


@dataclass(frozen=True)
class Push:
    """For each stratum: its rows, those with the cue, those wrongly given the class, and those with both."""

    sizes: np.ndarray
    cued: np.ndarray
    pushed: np.ndarray
    both: np.ndarray

    @classmethod
    def count(cls, strata: np.ndarray, has_cue: np.ndarray, is_pushed: np.ndarray) -> "Push":
        table = np.bincount(4 * strata + 2 * has_cue + is_pushed, minlength=4 * (strata.max(initial=0) + 1))
        table = table.reshape(-1, 2, 2)
        table = table[table.sum(axis=2).all(axis=1)]  # a stratum needs rows with the cue and rows without
        return cls(table.sum(axis=(1, 2)), table[:, 1].sum(axis=1), table[..., 1].sum(axis=1), table[:, 1, 1])

    def z(self) -> float:
        """As in `Screen.scores`."""
        rates = self.pushed / self.sizes
        variance = self.cued * (self.sizes - self.cued) / (self.sizes - 1) * rates * (1 - rates)
        return float((self.both.sum() - self.cued @ rates - 0.5) / np.sqrt(variance.sum() + 1))

    def gap(self) -> tuple[float, float]:
        """How much more often rows with the cue go to the class, and the lower end of a 95% interval for that."""
        rest = self.sizes - self.cued
        if not len(rest):
            return 0.0, 0.0
        weights = self.cued * rest / self.sizes
        weights /= weights.sum()
        rates = np.array([weights @ (self.both / self.cued), weights @ ((self.pushed - self.both) / rest)])
        n_rows = np.array([self.cued.sum(), rest.sum()])
        shrunk = (rates * n_rows + 1) / (n_rows + 2)  # as Agresti and Caffo do
        error = np.sqrt((shrunk * (1 - shrunk) / (n_rows + 2)).sum())
        return float(rates[0] - rates[1]), float(shrunk[0] - shrunk[1] - Z_95 * error)

    def p_value(self) -> float:
        """Fisher's one-sided exact test, over all strata: the chance of as many rows with both, were cues shuffled."""
        log_factorial = np.concatenate([[0], np.cumsum(np.log(np.arange(1, self.sizes.max(initial=0) + 1)))])
        chances, least = np.ones(1), 0
        for size, cued, pushed in zip(self.sizes, self.cued, self.pushed, strict=True):
            both = np.arange(max(0, cued + pushed - size), min(cued, pushed) + 1)
            logs = -sum(log_factorial[cell] for cell in (both, cued - both, pushed - both, size - cued - pushed + both))
            weights = np.exp(logs - np.max(logs))
            possible = np.flatnonzero(weights)  # far tails underflow, which keeps the convolution short
            chances = np.convolve(chances, weights[possible] / weights.sum())
            least += both[possible[0]]
        return min(1.0, math.fsum(chances[max(0, self.both.sum() - least) :]))


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values corrected so that the chance of any false finding stays under the level that they are compared with."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1.0)[np.argsort(order)]


def separation(high: np.ndarray, low: np.ndarray) -> float:
    """The chance that one of `high` is above one of `low`, with ties as halves: the area under the ROC curve."""
    if not len(high) or not len(low):
        return 0.5
    ordered = np.sort(low)
    below = np.searchsorted(ordered, high, side="left") + np.searchsorted(ordered, high, side="right")
    return float(below.mean() / (2 * len(low)))
