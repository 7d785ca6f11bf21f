"""How often the 95% intervals hold the true value: `python recipes/coverage.py`.

Wilson's coverage is computed exactly. It swings with the true accuracy because counts are whole, and is lowest where a
group expects about 0.18 mistakes.

The difference between two worst groups is a paired multiplier bootstrap: each of 4,000 resamples reweights the rows
alike for both models. The lowest of several close accuracies is biased downwards, so each end allows for the least
favourable gaps between groups that are within the noise. Each case is 1,000 simulated test sets, which gives its
coverage a standard error of about 0.7 points.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.intervals import wilson_interval
from hf_margctrl.metrics.paired import worst_group_difference

GROUP_SIZES = (5, 10, 20, 30, 100, 1000)
# The interval is symmetric, so accuracies near 0 behave as those near 1.
ACCURACY_RANGES = ((0.5, 1.0), (0.9, 1.0), (0.99, 1.0))


@dataclass(frozen=True)
class Case:
    """Two classifiers' true accuracies in each group."""

    accuracies: Sequence[float]
    reference: Sequence[float]
    rows: int | Sequence[int]
    shared: float = 0.6  # the share of rows that are equally hard for both
    overlapping: bool = False  # then a row is in every group with a chance of a half, and `rows` counts them all


CASES = {
    "one clear worst group": Case([0.97, 0.9, 0.8, 0.93], [0.99, 0.8, 0.6, 0.95], 200),
    "sizes of Waterbirds": Case([0.97, 0.92, 0.81, 0.95], [0.99, 0.9, 0.77, 0.96], [2255, 2255, 642, 642], 0.9),
    "tied groups against a shortcut": Case([0.85] * 4, [0.99, 0.9, 0.6, 0.95], 200),
    "tied groups in both": Case([0.85] * 4, [0.8] * 4, 200),
    "gaps as large as their noise": Case([0.85] * 4, [0.8, 0.86, 0.86, 0.86], 200),
    "the same, 30 rows a group": Case([0.85] * 4, [0.72, 0.87, 0.87, 0.87], 30),
    "the same, 16 groups": Case([0.85] * 16, [0.76] + [0.87] * 15, 100),
    "the same, 100 groups": Case([0.85] * 100, [0.73] + [0.87] * 99, 100),
    "10 rows a group": Case([0.97, 0.9, 0.8, 0.93], [0.99, 0.8, 0.6, 0.95], 10),
    "minorities of 15 rows": Case([0.9, 0.9, 0.88, 0.88], [0.99, 0.95, 0.6, 0.9], [500, 500, 15, 15]),
    "accuracies near 100%": Case([0.99] * 4, [0.995, 0.99, 0.96, 0.99], 100),
    "nearly the same classifier": Case([0.95, 0.95, 0.62, 0.95], [0.95, 0.95, 0.6, 0.95], 200, 0.95),
    "overlapping groups": Case([0.85] * 4, [0.8, 0.86, 0.86, 0.86], 400, overlapping=True),
}


def wilson_coverage(n_rows: int, accuracies: np.ndarray) -> np.ndarray:
    """For each true accuracy. Every count of right answers is weighted by its chance, so there is no sampling error."""
    right = np.arange(n_rows + 1)[:, None]
    low, high = wilson_interval(right, np.array(n_rows))
    return (binom.pmf(right, n_rows, accuracies) * ((low <= accuracies) & (accuracies <= high))).sum(axis=0)


def paired_coverage(case: Case, trials: int, seed: int = 0) -> tuple[float, float]:
    """The share of intervals that hold the true difference, and their mean width."""
    generator = np.random.default_rng(seed)
    attributes, chances = _rows_of(case, generator)
    sizes = np.bincount(attributes.members)
    worst, reference_worst = (min(np.bincount(attributes.members, own[attributes.rows]) / sizes) for own in chances)
    intervals = []
    for _ in range(trials):
        hardness, own_hardness, sharing = generator.random((3, attributes.n_rows))
        found = worst_group_difference(
            correct=hardness < chances[0],
            reference_correct=np.where(sharing < case.shared, hardness, own_hardness) < chances[1],
            labels=np.zeros(attributes.n_rows, dtype=np.int64),
            attributes=attributes,
        )
        intervals.append(found.interval)
    low, high = np.transpose(intervals)
    truth = worst - reference_worst
    return float(np.mean((low <= truth) & (truth <= high))), float(np.mean(high - low))


def _rows_of(case: Case, generator: np.random.Generator) -> tuple[Attributes, np.ndarray]:
    """The rows' groups, and each classifier's chance of being right on each row: the lowest among the row's groups."""
    accuracies, n_groups = np.array([case.accuracies, case.reference]), len(case.accuracies)
    if not case.overlapping:
        groups = np.repeat(np.arange(n_groups), case.rows)
        return Attributes.from_columns({"group": groups}), accuracies[:, groups]
    is_member = generator.random((n_groups, case.rows)) < 0.5
    attributes = Attributes.from_columns({str(group): own for group, own in enumerate(is_member)}, "overlap")
    return attributes, np.where(is_member, accuracies[:, :, None], 1).min(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="simulated test sets for each paired case")
    trials = parser.parse_args().trials

    print("| Wilson: true accuracy |", " | ".join(f"{size:,} rows" for size in GROUP_SIZES), "|")
    for start, end in ACCURACY_RANGES:
        means = (wilson_coverage(size, np.linspace(start, end, 2001)[:-1]).mean() for size in GROUP_SIZES)
        print(f"| mean over {start:.0%} to {end:.0%} |", " | ".join(f"{100 * mean:.1f}" for mean in means), "|")
    fine_grid = 1 - np.geomspace(1e-5, 0.5, 5000)
    lowest = (wilson_coverage(size, fine_grid).min() for size in GROUP_SIZES)
    print("| the least favourable |", " | ".join(f"{100 * low:.1f}" for low in lowest), "|")

    print("\n| paired difference | coverage | mean width |")
    for name, case in CASES.items():
        coverage, width = paired_coverage(case, trials)
        print(f"| {name} | {100 * coverage:.1f} | {100 * width:.1f} |", flush=True)


if __name__ == "__main__":
    main()
