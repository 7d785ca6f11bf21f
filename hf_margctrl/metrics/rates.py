"""How often a yes-or-no decision errs each way, for each attribute value, and the gaps between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.intervals import effective_size, exact_interval
from hf_margctrl.metrics.measures import GAPS, MEASURES
from hf_margctrl.metrics.ranking import Ranked, auroc_with_interval

MOST_VALUES = 1000  # past these, only the whole split is measured

Estimate = dict[str, Any]  # its `value` and `interval`
Share = tuple[float, float]  # and its effective number of rows


@dataclass(frozen=True)
class Decisions:
    is_positive: np.ndarray
    is_flagged: np.ndarray
    scores: np.ndarray | None = None
    units: np.ndarray | None = None

    def table(self, attributes: Attributes | None) -> dict[str, Any]:
        """A measure that a group has no rows for is None, and takes no part in a gap."""
        every, cells = np.arange(len(self.is_positive)), []
        if attributes and len(attributes.cells) <= MOST_VALUES:
            by_cell = attributes.rows[np.argsort(attributes.members, kind="stable")]
            parts = np.split(by_cell, np.bincount(attributes.members, minlength=len(attributes.cells)).cumsum())
            cells = [(cell, rows) for cell, rows in zip(attributes.cells, parts, strict=False) if len(rows)]
        shares = [self._shares(rows) for _, rows in cells]
        return {
            "overall": self._entry({}, every, self._shares(every)),
            "groups": [self._entry(*cell, share) for cell, share in zip(cells, shares, strict=True)],
            "gaps": _gaps(shares),
        }

    def _entry(self, cell: dict[str, str], rows: np.ndarray, shares: dict[str, Share]) -> dict[str, Any]:
        measures = {name: _estimate(share[0], exact_interval(*share)) for name, share in shares.items()}
        counts = {"n": len(rows), "positives": int(self.is_positive[rows].sum())}
        return {"attributes": cell} | counts | dict.fromkeys(MEASURES) | measures | self._areas(rows)

    def _shares(self, rows: np.ndarray) -> dict[str, Share]:
        is_positive, is_flagged = self.is_positive[rows], self.is_flagged[rows]
        asked = {
            "false_positive_rate": (is_flagged, ~is_positive),
            "false_negative_rate": (~is_flagged, is_positive),
            "precision": (is_positive, is_flagged),
            "selection_rate": (is_flagged, np.ones_like(is_flagged)),
        }
        units = None if self.units is None else self.units[rows]
        return {
            name: (float(hits[among].mean()), effective_size(hits[among], None if units is None else units[among]))
            for name, (hits, among) in asked.items()
            if among.any()
        }

    @cached_property
    def _rising(self) -> list[tuple[np.ndarray, Ranked]]:
        """The positive rows and the negative ones, by score."""
        if self.scores is None:
            return []
        order, whole = np.argsort(self.scores), Ranked(self.scores, self.units)
        return [(rows, whole[rows]) for rows in (order[self.is_positive[order]], order[~self.is_positive[order]])]

    def _areas(self, rows: np.ndarray) -> dict[str, Estimate]:
        """The subgroup's own AUC, and those against the background, which is all other rows (Borkan et al. 2019)."""
        if not self._rising:
            return {}
        is_inside = np.zeros(len(self.is_positive), dtype=bool)
        is_inside[rows] = True
        (positives, other_positives), (negatives, other_negatives) = (
            (ranked[is_inside[order]], ranked[~is_inside[order]]) for order, ranked in self._rising
        )
        pairs = {
            "auroc": (positives, negatives),
            "bpsn_auc": (other_positives, negatives),
            "bnsp_auc": (positives, other_negatives),
        }
        return {name: _estimate(*auroc_with_interval(*pair)) for name, pair in pairs.items() if all(map(len, pair))}


def _estimate(value: float, interval: Any) -> Estimate:
    return {"value": float(value), "interval": [float(end) for end in interval]}


def _gaps(groups: list[dict[str, Share]]) -> dict[str, Estimate | None]:
    positive, negative, selection = (
        _gap([group[name] for group in groups if name in group])
        for name in ("false_positive_rate", "false_negative_rate", "selection_rate")
    )
    both = [[gap["value"], *gap["interval"]] for gap in (positive, negative) if gap]
    larger = _estimate(np.max(both, axis=0)[0], np.max(both, axis=0)[1:]) if both else None
    return dict(zip(GAPS, (positive, negative, larger, selection), strict=True))


def _gap(shares: list[Share]) -> Estimate | None:
    """The highest less the lowest. Its interval holds whenever those of all the groups do, which share the risk."""
    if len(shares) < 2:
        return None
    values, sizes = np.array(shares).T
    lows, highs = exact_interval(values, sizes, 0.05 / (len(shares) - 1))
    widest = highs[:, None] - lows
    np.fill_diagonal(widest, 0)
    return _estimate(np.ptp(values), (max(lows.max() - highs.min(), 0), widest.max()))
