"""The engine's tests, and measures of how two things go together."""

import math
from dataclasses import dataclass

import numpy as np

from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.intervals import Z_95


@dataclass(frozen=True)
class Crosstabs:
    """A two-by-two table for each stratum: its rows, those with the cue, those with an outcome, and those with both."""

    sizes: np.ndarray
    cued: np.ndarray
    outcomes: np.ndarray
    both: np.ndarray

    @classmethod
    def count(cls, strata: np.ndarray, has_cue: np.ndarray, has_outcome: np.ndarray) -> "Crosstabs":
        table = np.bincount(4 * strata + 2 * has_cue + has_outcome, minlength=4 * (strata.max(initial=0) + 1))
        table = table.reshape(-1, 2, 2)
        table = table[table.sum(axis=2).all(axis=1)]  # a stratum needs rows with the cue and rows without
        return cls(table.sum(axis=(1, 2)), table[:, 1].sum(axis=1), table[..., 1].sum(axis=1), table[:, 1, 1])

    def z(self) -> float:
        """The Mantel-Haenszel score. Adding 1 stops a few rows of a rare outcome from outscoring a broad effect."""
        rates = self.outcomes / self.sizes
        variance = self.cued * (self.sizes - self.cued) / (self.sizes - 1) * rates * (1 - rates)
        return float((self.both.sum() - self.cued @ rates - 0.5) / np.sqrt(variance.sum() + 1))

    def gap(self) -> tuple[float, float]:
        """How much more often rows with the cue have the outcome, and the lower end of a 95% interval for that."""
        rest = self.sizes - self.cued
        if not len(rest):
            return 0.0, 0.0
        weights = self.cued * rest / self.sizes
        weights /= weights.sum()
        rates = np.array([weights @ (self.both / self.cued), weights @ ((self.outcomes - self.both) / rest)])
        n_rows = np.array([self.cued.sum(), rest.sum()])
        shrunk = (rates * n_rows + 1) / (n_rows + 2)  # as Agresti and Caffo do
        error = np.sqrt((shrunk * (1 - shrunk) / (n_rows + 2)).sum())
        return float(rates[0] - rates[1]), float(shrunk[0] - shrunk[1] - Z_95 * error)

    def p_value(self) -> float:
        """Fisher's one-sided exact test, over all strata: the chance of as many rows with both, were cues shuffled."""
        log_factorial = np.concatenate([[0], np.cumsum(np.log(np.arange(1, self.sizes.max(initial=0) + 1)))])
        chances, least = np.ones(1), 0
        for size, cued, outcomes in zip(self.sizes, self.cued, self.outcomes, strict=True):
            both = np.arange(max(0, cued + outcomes - size), min(cued, outcomes) + 1)
            logs = -sum(
                log_factorial[cell] for cell in (both, cued - both, outcomes - both, size - cued - outcomes + both)
            )
            weights = np.exp(logs - np.max(logs))
            possible = np.flatnonzero(weights)  # far tails underflow, which keeps the convolution short
            chances = np.convolve(chances, weights[possible] / weights.sum())
            least += both[possible[0]]
        return min(1.0, math.fsum(chances[max(0, self.both.sum() - least) :]))


def sign_test(wins: int, losses: int) -> float:
    """The chance of as many wins, were each as likely as a loss. For paired outcomes, this is McNemar's exact test."""
    return sum(math.comb(wins + losses, count) for count in range(losses + 1)) / 2 ** (wins + losses)


def share_explained(values: np.ndarray, by: np.ndarray, within: np.ndarray | None = None) -> float:
    """Of the entropy of `values`. Any two cues that go with the label go with each other, but not `within` classes."""
    given = [np.zeros(len(values), dtype=int) if within is None else within]
    before, after = _entropy(values, *given) - _entropy(*given), _entropy(values, by, *given) - _entropy(by, *given)
    return 1 - after / before if before > 1e-9 else 0.0


def share_in_common(first: np.ndarray, second: np.ndarray, within: np.ndarray | None = None) -> float:
    """The most that either explains of the other."""
    return max(share_explained(first, second, within), share_explained(second, first, within))


def _entropy(*columns: np.ndarray) -> float:
    shares = np.bincount(codes_of(*columns)) / len(columns[0])
    return float(-shares @ np.log(shares))


def counts_by(groups: np.ndarray, values: np.ndarray, shape: tuple[int, int] | None = None) -> np.ndarray:
    """(groups, values): how many rows have each pair."""
    height, width = shape or (groups.max() + 1, values.max() + 1)
    return np.bincount(groups * width + values, minlength=height * width).reshape(height, width)


def commonest(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The value that each group has most."""
    return counts_by(groups, values, (n_groups, values.max() + 1)).argmax(axis=1)


def best_cut(values: np.ndarray) -> tuple[float, float]:
    """The cut that leaves the least variance on its two sides (Otsu's), and the share that it explains."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) < 2 or values[0] == values[-1]:
        return float(values[:1].sum()), 0.0
    below = np.arange(1, len(values))
    between = np.square(np.cumsum(values - values.mean())[:-1]) / (below * below[::-1])
    return float(values[between.argmax() :][:2].mean()), float(between.max() / values.var())


def separation(high: np.ndarray, low: np.ndarray) -> float:
    """The chance that one of `high` is above one of `low`, with ties as halves: the area under the ROC curve."""
    if not len(high) or not len(low):
        return 0.5
    ordered = np.sort(low)
    below = np.searchsorted(ordered, high, side="left") + np.searchsorted(ordered, high, side="right")
    return float(below.mean() / (2 * len(low)))


def class_leads(has_cue: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each class, the share of its rows that have the cue, less that of all other rows."""
    sizes, having = np.bincount(classes), np.bincount(classes, has_cue)
    leads = having / np.maximum(sizes, 1) - (having.sum() - having) / np.maximum(len(classes) - sizes, 1)
    return np.where(sizes > 0, leads, -1)
