"""Confidence intervals for a share, and what rows are worth where several have one unit, such as a patient."""

from statistics import NormalDist
from typing import Any

import numpy as np

Z_95 = NormalDist().inv_cdf(0.975)
# So many imagined units, each of whose rows are all alike, temper what a few real ones suggest.
CAUTIOUS_UNITS = 3


def wilson_interval(correct: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of 95% Wilson intervals, for many groups at once (scipy's takes one group a call)."""
    centre = (correct + Z_95**2 / 2) / (total + Z_95**2)
    half_width = Z_95 * np.sqrt(correct * (total - correct) / np.maximum(total, 1) + Z_95**2 / 4) / (total + Z_95**2)
    return np.where(correct == 0, 0.0, centre - half_width), np.where(correct == total, 1.0, centre + half_width)


def exact_interval(share: Any, size: Any, risk: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's, which keeps its coverage at every size and share. A size need not be whole."""
    from scipy.special import betaincinv

    hits, misses = share * size, (1 - share) * size
    low, high = betaincinv(hits, misses + 1, risk / 2), betaincinv(hits + 1, misses, 1 - risk / 2)
    return np.where(share <= 0, 0.0, low), np.where(share >= 1, 1.0, high)


def interval_of(hits: np.ndarray, units: np.ndarray | None) -> list[float]:
    """The stored interval of one share: Wilson's, or for rows with units the exact one at what they are worth."""
    if units is None:
        return [float(end) for end in wilson_interval(hits.sum(), np.array(len(hits)))]
    return [float(end) for end in exact_interval(hits.mean(), effective_size(hits, units))]


def effective_size(values: np.ndarray, units: np.ndarray | None) -> float:
    """How many independent rows would tell the mean of these values, from 0 to 1, as well as they do."""
    if units is None:
        return float(len(values))
    numbers = np.unique(units, return_inverse=True)[1]
    sizes, sums, mean = np.bincount(numbers), np.bincount(numbers, values), values.mean()
    if_alike = sizes @ sizes / len(values)  # by which the variance grows if a unit's rows are copies
    seen = np.square(sums - mean * sizes).sum() / (len(values) * values.var() or 1)
    # Only units of the rarer outcome say how alike their rows are.
    n_telling = max(min((sums > 0).sum(), (sums < sizes).sum()) - 1, 0) * (values.var() > 0)
    growth = ((n_telling + 1) * seen * (n_telling > 0) + CAUTIOUS_UNITS * if_alike) / (n_telling + CAUTIOUS_UNITS)
    return float(len(values) / np.clip(growth, 1, if_alike))
