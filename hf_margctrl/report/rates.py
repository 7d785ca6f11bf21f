"""False positives, false negatives and AUCs as tables, for the terminal, the page, the card and trackers."""

from dataclasses import dataclass

from hf_margctrl.metrics.measures import GAPS, MEASURES
from hf_margctrl.results.rates import Estimate, RateRow, Rates
from hf_margctrl.results.records import SplitScores

MOST_ROWS = 50


@dataclass(frozen=True)
class RateTable:
    title: str
    unit: str
    rows: list[tuple[str, RateRow]]
    gaps: list[tuple[str, Estimate]]
    n_left_out: int = 0

    @property
    def measures(self) -> dict[str, str]:
        """Those that some row has."""
        return {key: title for key, title in MEASURES.items() if any(row[key] for _, row in self.rows)}


def rate_tables(scores: SplitScores) -> list[RateTable]:
    """With several labels, a table of them all comes first, and then one for each that has groups."""
    if not scores.labels:
        return [_of_groups(scores.rates)] if scores.rates else []
    rates = {name: of_label.rates for name, of_label in scores.labels.items() if of_label.rates}
    rows = [(name + _at(of_label), of_label.overall) for name, of_label in rates.items()]
    return [
        RateTable("Each label", "label", rows, []),
        *(_of_groups(of_label) for of_label in rates.values() if of_label.groups),
    ]


def _of_groups(rates: Rates) -> RateTable:
    groups = sorted(rates.groups, key=lambda row: -row.false_positive_rate.value if row.false_positive_rate else 1)
    rows = [(row.name, row) for row in (*groups[:MOST_ROWS], rates.overall)]
    gaps = [(title, gap) for key, title in GAPS.items() if (gap := rates.gaps[key])]
    title = f"Flagging {rates.positive_label}{_at(rates)}"
    return RateTable(title, "group", rows, gaps, max(len(groups) - MOST_ROWS, 0))


def _at(rates: Rates) -> str:
    return "" if rates.threshold is None else f" from a probability of {rates.threshold:.4g}"
