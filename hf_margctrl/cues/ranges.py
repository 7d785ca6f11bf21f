"""Cues that a number is low or high: a numeric column, a text's length, an image's brightness."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hf_margctrl.cues.evidence import Cue, Evidence

CUTS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
CLEAR_GAP = 0.2  # of the range
TWO_HEAPS = 0.75  # of the variance, explained by a cut. With a bell curve it is at most 0.64

Reader = Callable[[Evidence], np.ndarray]


@dataclass(frozen=True, eq=False)
class RangeCue(Cue):
    read: Reader
    cut: float
    is_high: bool
    follows_shape: bool = False

    def holds(self, evidence: Evidence) -> np.ndarray:
        values = self.read(evidence)
        return values >= self.cut if self.is_high else values < self.cut

    def may_be_evidence(self, evidence: Evidence) -> bool:
        """A larger or paler thing makes a brighter image. Two kinds of lighting show as two separate heaps."""
        if not self.follows_shape:
            return False
        values = self.read(evidence)
        known = np.isfinite(values)
        return bool(np.corrcoef(values[known], self.holds(evidence)[known])[0, 1] ** 2 < TWO_HEAPS)


def range_cues(
    kind: str, title: str, read: Reader, evidence: Evidence, rows: np.ndarray, unit: str = ""
) -> Iterator[RangeCue]:
    """Both sides of a few cuts through `rows`. Each cut is rounded, so that its name says exactly what it does."""
    known = read(evidence)[rows]
    known = known[np.isfinite(known)]
    if not len(known) or known.min() == known.max():
        return
    # A cut at the least value would leave nothing under it, so it moves up to the next.
    cuts = np.maximum(np.quantile(known, CUTS, method="higher"), known[known > known.min()].min())
    cuts = np.append(cuts, _clear_gap(known))
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(known)))))
    for cut in np.unique(np.floor(cuts * 10.0**decimals + 1e-6) / 10.0**decimals):
        shown = np.format_float_positional(cut, precision=decimals, trim="-") + unit
        yield RangeCue(kind, f"{title} under {shown}", f"{title} low", read, float(cut), is_high=False)
        yield RangeCue(kind, f"{title} {shown} or more", f"{title} high", read, float(cut), is_high=True)


def _clear_gap(values: np.ndarray) -> list[float]:
    """The middle of an empty stretch between two heaps, if there is one. No quantile need fall there."""
    trimmed = len(values) // 50
    inner = np.sort(values)[trimmed : len(values) - trimmed]
    widest = np.diff(inner).argmax()
    low, high = inner[widest : widest + 2]
    return [float(low + high) / 2] if high - low > CLEAR_GAP * np.ptp(inner) else []
