"""Cues that a number is low or high: a numeric column, a text's length, an image's brightness."""

from collections.abc import Iterator

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import Evidence

CUTS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
CLEAR_GAP = 0.2  # of the range
TWO_HEAPS = 0.75  # of the variance, explained by a cut. With a bell curve it is at most 0.64


class RangeCue(Cue, stored_as="range"):
    quantity: str
    cut: float
    is_high: bool

    def holds(self, evidence: Evidence) -> np.ndarray:
        values = _read(self.kind, self.quantity, evidence)
        return values >= self.cut if self.is_high else values < self.cut

    def may_be_evidence(self, evidence: Evidence) -> bool:
        """A larger or paler thing makes a brighter image. Two kinds of lighting show as two separate heaps."""
        if self.kind != "cue" or self.quantity not in ("brightness", "contrast"):
            return False
        values = _read(self.kind, self.quantity, evidence)
        known = np.isfinite(values)
        return bool(np.corrcoef(values[known], self.holds(evidence)[known])[0, 1] ** 2 < TWO_HEAPS)


def range_cues(kind: str, title: str, evidence: Evidence, rows: np.ndarray, unit: str = "") -> Iterator[RangeCue]:
    """Both sides of a few cuts through `rows`. Each cut is rounded, so that its name says exactly what it does."""
    known = _read(kind, title, evidence)[rows]
    known = known[np.isfinite(known)]
    if not len(known) or known.min() == known.max():
        return
    # A cut at the least value would leave nothing under it, so it moves up to the next.
    cuts = np.maximum(np.quantile(known, CUTS, method="higher"), known[known > known.min()].min())
    cuts = np.append(cuts, _clear_gap(known))
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(known)))))
    for cut in np.unique(np.floor(cuts * 10.0**decimals + 1e-6) / 10.0**decimals):
        shown = np.format_float_positional(cut, precision=decimals, trim="-") + unit
        yield RangeCue(kind, f"{title} under {shown}", f"{title} low", title, float(cut), is_high=False)
        yield RangeCue(kind, f"{title} {shown} or more", f"{title} high", title, float(cut), is_high=True)


def _read(kind: str, quantity: str, evidence: Evidence) -> np.ndarray:
    if kind == "length":
        return evidence.lengths
    known = evidence.numbers if kind == "column" else evidence.measures
    return known.get(quantity, np.full(evidence.n_rows, np.nan))  # a split may lack the column


def _clear_gap(values: np.ndarray) -> list[float]:
    """The middle of an empty stretch between two heaps, if there is one. No quantile need fall there."""
    trimmed = len(values) // 50
    inner = np.sort(values)[trimmed : len(values) - trimmed]
    widest = np.diff(inner).argmax()
    low, high = inner[widest : widest + 2]
    return [float(low + high) / 2] if high - low > CLEAR_GAP * np.ptp(inner) else []
