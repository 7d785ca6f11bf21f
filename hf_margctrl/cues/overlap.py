"""Whether one cue only repeats another."""

import numpy as np

from hf_margctrl.metrics.folds import codes_of

SHARE_EXPLAINED = 0.5


def repeats(values: np.ndarray, other: np.ndarray, labels: np.ndarray) -> bool:
    """Within classes, since any two cues that go with the label also go with each other."""
    unexplained = _entropy(values, other, labels) - _entropy(other, labels)
    return unexplained < (1 - SHARE_EXPLAINED) * (_entropy(values, labels) - _entropy(labels))


def _entropy(*columns: np.ndarray) -> float:
    shares = np.bincount(codes_of(*columns)) / len(columns[0])
    return float(-shares @ np.log(shares))


def commonest(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The value that each group has most."""
    counts = np.zeros((n_groups, values.max() + 1))
    np.add.at(counts, (groups, values), 1)
    return counts.argmax(axis=1)
