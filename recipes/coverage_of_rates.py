"""How often the intervals of rates, gaps and AUCs hold the true value: `python recipes/coverage_of_rates.py`.

A row's score is its class's mean, plus its unit's effect, plus noise. It is flagged above zero.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.stats import norm

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.measures import GAPS, MEASURES
from hf_margctrl.metrics.paired import worst_group_difference
from hf_margctrl.metrics.rates import Decisions

BACKGROUND_ROWS = 200


@dataclass(frozen=True)
class Case:
    """A small group, beside a background whose positives lie at 1 and whose negatives lie at -1."""

    n_rows: int
    positives: float  # their share of the group's rows
    means: tuple[float, float]  # of its negatives' and its positives' scores
    spread: float = 1.0  # of its positives' scores
    rows_of_an_owner: int = 1
    likeness: float = 0.0  # the share of the variance that a unit's rows have in common

    def truth(self) -> dict[str, float]:
        (low, high), usual = self.means, norm.cdf(-1)
        wrongly, rightly = norm.cdf(low), norm.cdf(high / self.spread)
        flagged = self.positives * rightly + (1 - self.positives) * wrongly
        gaps = abs(wrongly - usual), abs(1 - rightly - usual)
        areas = norm.cdf(np.array([high - low, 1 - low, high + 1]) / np.hypot(1, [self.spread, 1, self.spread]))
        values = (wrongly, 1 - rightly, self.positives * rightly / flagged, flagged, *areas)
        return dict(zip([*MEASURES, *GAPS], (*values, *gaps, max(gaps), abs(flagged - 0.5)), strict=True))

    def noise(self, n_rows: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        units = np.arange(n_rows) // self.rows_of_an_owner
        shared, own = generator.normal(size=(2, n_rows))
        return np.sqrt(self.likeness) * shared[units] + np.sqrt(1 - self.likeness) * own, units

    def drawn(self, generator: np.random.Generator) -> tuple[Decisions, Attributes]:
        noise, units = self.noise(self.n_rows + BACKGROUND_ROWS, generator)
        is_inside = np.arange(len(noise)) < self.n_rows
        is_positive = generator.random(len(noise))[units] < np.where(is_inside, self.positives, 0.5)
        inside = np.where(is_positive, self.means[1] + self.spread * noise, self.means[0] + noise)
        scores = np.where(is_inside, inside, 2 * is_positive - 1 + noise)
        decisions = Decisions(is_positive, scores > 0, scores, units if self.rows_of_an_owner > 1 else None)
        return decisions, Attributes.from_columns({"group": ~is_inside})


SHAPES = [((-1, 1), 1), ((0, 0), 1), ((-2, 2), 1), ((0.5, 2), 1), ((-1, 2), 4), ((-1, 0.5), 0.2)]
CASES = {
    **{
        f"{n_rows} rows": [Case(n_rows, share, *shape) for share, shape in product((0.2, 0.5), SHAPES)]
        for n_rows in (10, 30, 300)
    },
    **{
        f"{n_owners} units of {size}": [
            Case(n_owners * size, 0.5, *shape, size, likeness) for likeness, shape in product((0.3, 1), SHAPES[::2])
        ]
        for n_owners, size in ((2, 5), (8, 10), (40, 10))
    },
}


def coverage(case: Case, trials: int, seed: int = 0) -> dict[str, float]:
    """By measure, among the draws that have rows for it."""
    generator, truth, held = np.random.default_rng(seed), case.truth(), defaultdict(list)
    for _ in range(trials):
        decisions, attributes = case.drawn(generator)
        table = decisions.table(attributes)
        for name, estimate in (table["groups"][0] | table["gaps"]).items():
            # Equalised odds is only the larger of two gaps where the rows give both.
            is_whole = name != "equalised_odds" or all(table["gaps"].values())
            if name in truth and estimate and is_whole:
                held[name].append(estimate["interval"][0] <= truth[name] <= estimate["interval"][1])
    return {name: float(np.mean(own)) for name, own in held.items()}


def paired_coverage(case: Case, trials: int, seed: int = 0) -> float:
    """Of the difference between two classifiers' worst of two classes, each of which has the case's rows."""
    generator, labels, held = np.random.default_rng(seed), np.repeat([0, 1], case.n_rows), []
    for _ in range(trials):
        (hardness, units), (other, _) = (case.noise(len(labels), generator) for _ in range(2))
        low, high = worst_group_difference(
            correct=hardness < norm.ppf([0.9, 0.8])[labels],
            reference_correct=0.8 * hardness + 0.6 * other < norm.ppf([0.95, 0.6])[labels],
            labels=labels,
            attributes=None,
            units=units,
        ).interval
        held.append(low <= 0.2 <= high)
    return float(np.mean(held))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="simulated test sets for each case")
    trials = parser.parse_args().trials
    kinds = {"rates": list(MEASURES)[:4], "AUCs": list(MEASURES)[4:], "gaps": list(GAPS)}
    print("| the group |", " | ".join(kinds), "| paired difference |")
    for name, cases in CASES.items():
        found = [coverage(case, trials) for case in cases]
        lowest = [min(own[key] for own in found for key in keys) for keys in kinds.values()]
        if cases[0].rows_of_an_owner > 1:
            lowest.append(min(paired_coverage(case, trials) for case in (cases[0], cases[-1])))
        print(f"| {name} |", " | ".join(f"{100 * own:.1f}" for own in lowest), "|", flush=True)


if __name__ == "__main__":
    main()
