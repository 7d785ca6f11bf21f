"""The `rates` of a split in `results.json`: how a yes-or-no decision errs."""

from typing import TYPE_CHECKING

from hf_margctrl.metrics.measures import MEASURES
from hf_margctrl.results.record import Record

if TYPE_CHECKING:
    import pandas as pd


class Estimate(Record):
    """A measure, with its 95% interval."""

    value: float
    interval: list[float]


class RateRow(Record):
    """The rows of all classes that have these attribute values. A measure that they cannot give is None.

    - `false_positive_rate`: the share of its negative rows that are flagged.
    - `false_negative_rate`: the share of its positive rows that are not.
    - `precision`: the share of its flagged rows that are positive.
    - `selection_rate`: the share of all its rows that are flagged.
    - `auroc`: within the group, which is the subgroup AUC of Borkan et al. 2019.
    - `bpsn_auc`: the other rows' positives against its negatives.
    - `bnsp_auc`: its positives against their negatives.
    """

    attributes: dict[str, str]
    n: int
    positives: int
    false_positive_rate: Estimate | None
    false_negative_rate: Estimate | None
    precision: Estimate | None
    selection_rate: Estimate | None
    auroc: Estimate | None
    bpsn_auc: Estimate | None
    bnsp_auc: Estimate | None

    @property
    def name(self) -> str:
        return ", ".join(f"{column}={value}" for column, value in self.attributes.items()) or "all rows"


class Rates(Record):
    """Without a `threshold`, a row is flagged where the positive label is its likeliest.

    Each of the `gaps` is the highest group less the lowest: `false_positive_gap`, `false_negative_gap`,
    `selection_gap`, and `equalised_odds`, the larger of the first two. A measure that is None, where fairlearn gives 0,
    takes no part in a gap. Past 1,000 groups only the whole split is measured.
    """

    positive_label: str
    threshold: float | None
    overall: RateRow
    groups: list[RateRow]
    gaps: dict[str, Estimate | None]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each group, indexed by its name. Each measure has its value, and `_low` and `_high` beside it."""
        import pandas as pd

        rows: dict[str, dict[str, float]] = {}
        for row in self.groups or [self.overall]:
            rows[row.name] = {"n": row.n, "positives": row.positives}
            for key in MEASURES:
                figures = [row[key].value, *row[key].interval] if row[key] else [float("nan")] * 3
                rows[row.name] |= dict(zip((key, f"{key}_low", f"{key}_high"), figures, strict=True))
        return pd.DataFrame.from_dict(rows, orient="index")
