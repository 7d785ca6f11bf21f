"""How far two classifiers' worst-group accuracies differ, when both scored the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import Groups
from hf_margctrl.metrics.intervals import Z_95

RESAMPLES = 4000
MOST_DRAWS_AT_ONCE = 2_000_000
# Every group gets half a row of each pair of outcomes (Agresti and Min), or a small one could seem free of noise.
OUTCOME_PAIRS = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
ADDED_ROWS = 0.5
# These two are about the least caution that keeps the coverage in recipes/coverage.py.
GROUPS_BEYOND_REACH = 0.25  # how many groups are expected to stray further than they are allowed for
SHARE_OF_REACH_APART = 0.6


@dataclass(frozen=True)
class Difference:
    value: float
    interval: tuple[float, float]


def worst_group_difference(
    *,
    correct: np.ndarray,
    reference_correct: np.ndarray,
    labels: np.ndarray,
    attributes: Attributes | None,
    units: np.ndarray | None = None,
) -> Difference:
    """Worst-group accuracy less the reference's, with a 95% paired bootstrap interval. No attributes: worst class.

    Each resample reweights the rows alike for both, and finds each one's worst group anew. The minimum of close groups
    is biased downwards, by an amount that depends on gaps which the data leaves open. So each end of the interval
    allows for the least favourable gaps that are within the noise. The rows of one unit get one weight.
    """
    if units is None and np.array_equal(correct, reference_correct):
        return Difference(0.0, (0.0, 0.0))
    both, groups = np.stack([correct, reference_correct]), Groups.of(labels, attributes)
    seen, loadings = _accuracies_and_noise(both, groups) if units is None else _noise_of_owners(both, groups, units)
    value = float(seen[0].min() - seen[1].min())
    truths = [seen, *_least_favourable(seen, loadings)]
    errors = np.concatenate([[_errors(truth, noise) for truth in truths] for noise in _resamples(loadings)], axis=1)
    too_low, too_high = np.quantile(errors, [0.025, 0.975], axis=1)
    low, high = value - max(too_high.max(), 0), value - min(too_low.min(), 0)
    return Difference(value, (max(float(low), -1.0), min(float(high), 1.0)))


def _errors(truth: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How far each resample's difference would be off, if `truth` held the real accuracies."""
    drawn = (truth[:, :, None] + noise).min(axis=1) - truth.min(axis=1, keepdims=True)
    return drawn[0] - drawn[1]


def _least_favourable(seen: np.ndarray, loadings: list[sparse.csr_array]) -> Iterator[np.ndarray]:
    """Accuracies with one classifier's groups as nearly tied as noise allows, and the other's worst set apart."""
    reach = NormalDist().inv_cdf(1 - GROUPS_BEYOND_REACH / seen.shape[1])  # in standard errors
    apart = SHARE_OF_REACH_APART * reach * _standard_errors(loadings[0] - loadings[1])
    for tied, other in ((0, 1), (1, 0)):
        slack = reach * _standard_errors(loadings[tied])
        level = (seen[tied] + slack).min()
        # Both classifiers are moved alike, since the pairing has measured their differences well.
        truth = seen + np.maximum(-slack, level - seen[tied])
        worst = truth[other].argmin()
        truth[other, worst] -= apart[worst]
        yield truth


def _standard_errors(loading: sparse.csr_array) -> np.ndarray:
    return np.sqrt(loading.power(2).sum(axis=1))


def _resamples(loadings: list[sparse.csr_array]) -> Iterator[np.ndarray]:
    """How resamples move the accuracies (classifier x group x resample), in batches that bound the memory."""
    generator, n_kinds = np.random.default_rng(0), loadings[0].shape[1]
    at_once = max(MOST_DRAWS_AT_ONCE // n_kinds, 1)
    for done in range(0, RESAMPLES, at_once):
        weights = generator.standard_normal((n_kinds, min(at_once, RESAMPLES - done)))
        yield np.stack([loading @ weights for loading in loadings])


def _accuracies_and_noise(correct: np.ndarray, groups: Groups) -> tuple[np.ndarray, list[sparse.csr_array]]:
    """Accuracies (classifier x group), and how a normal weight on each kind of row moves them (group x kind)."""
    sizes, hits = groups.sizes, groups.sums(correct)
    membership, outcomes, counts = _kinds_of_row(correct, groups)

    added = np.arange(4 * len(sizes))
    group = np.concatenate([membership.col, added // 4])
    kind = np.concatenate([membership.row, len(counts) + added])
    outcomes = np.concatenate([outcomes, np.tile(OUTCOME_PAIRS, len(sizes))], axis=1)
    counts = np.concatenate([counts, np.full(len(added), ADDED_ROWS)])
    padded_sizes = sizes + 4 * ADDED_ROWS
    residuals = outcomes[:, kind] - ((hits + 2 * ADDED_ROWS) / padded_sizes)[:, group]
    loadings = residuals * np.sqrt(counts[kind] / (sizes * padded_sizes)[group])
    return hits / sizes, [sparse.csr_array((loading, (group, kind))) for loading in loadings]


def _noise_of_owners(
    correct: np.ndarray, groups: Groups, units: np.ndarray
) -> tuple[np.ndarray, list[sparse.csr_array]]:
    """The same with a weight on each unit. What is added to a group is as large as its usual unit's part."""
    sizes, hits, numbers = groups.sizes, groups.sums(correct), groups.numbers
    units = np.unique(units[groups.rows], return_inverse=True)[1]
    parts = sparse.csr_array((np.ones(len(numbers)), (numbers, units)))
    usual = parts.power(2).sum(axis=1) / sizes
    padded_sizes = sizes + 4 * ADDED_ROWS * usual
    means, added = (hits + 2 * ADDED_ROWS * usual) / padded_sizes, np.arange(4 * len(sizes))
    group, kind = np.concatenate([numbers, added // 4]), np.concatenate([units, parts.shape[1] + added])
    outcomes = np.concatenate([correct[:, groups.rows], np.tile(OUTCOME_PAIRS, len(sizes))], axis=1)
    weights = np.concatenate([np.ones(len(numbers)), np.sqrt(ADDED_ROWS) * usual[added // 4]])
    n_owners = np.diff(parts.indptr).clip(2)  # a few units show their own spread poorly, as in Student's t
    widening = stdtrit(n_owners - 1, 0.975) / Z_95 * np.sqrt(n_owners / (n_owners - 1))
    loadings = (outcomes - means[:, group]) * weights * (widening / np.sqrt(sizes * padded_sizes))[group]
    return hits / sizes, [sparse.csr_array((loading, (group, kind))) for loading in loadings]


def _kinds_of_row(correct: np.ndarray, groups: Groups) -> tuple[sparse.coo_array, np.ndarray, np.ndarray]:
    """Rows with the same groups and outcomes are interchangeable. Each kind's groups, outcomes and number of rows."""
    shape = (groups.n_rows, len(groups.sizes))
    membership = sparse.csr_array((np.ones(len(groups.rows), np.uint64), (groups.rows, groups.numbers)), shape)
    signatures = membership @ np.random.default_rng(0).integers(2**62, size=shape[1], dtype=np.uint64)
    kinds = 4 * np.unique(signatures, return_inverse=True)[1] + 2 * correct[0] + correct[1]
    _, examples, counts = np.unique(kinds, return_index=True, return_counts=True)
    return membership[examples].tocoo(), correct[:, examples], counts
