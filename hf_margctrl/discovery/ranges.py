"""Cues that a number is low or high: a numeric column, a text's length, an image's brightness."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hf_margctrl.discovery.evidence import Cue, Evidence

CUTS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)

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
        return self.follows_shape


def range_cues(
    kind: str, title: str, read: Reader, evidence: Evidence, rows: np.ndarray, unit: str = ""
) -> Iterator[RangeCue]:
    """Both sides of a few quantiles of `rows`. Each cut is rounded, so that its name says exactly what it does."""
    known = read(evidence)[rows]
    known = known[np.isfinite(known)]
    if not len(known) or known.min() == known.max():
        return
    # A cut at the least value would leave nothing under it, so it moves up to the next.
    cuts = np.maximum(np.quantile(known, CUTS, method="higher"), known[known > known.min()].min())
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(known)))))
    for cut in np.unique(np.floor(cuts * 10.0**decimals + 1e-6) / 10.0**decimals):
        shown = np.format_float_positional(cut, precision=decimals, trim="-") + unit
        yield RangeCue(kind, f"{title} under {shown}", f"{title} low", read, float(cut), is_high=False)
        yield RangeCue(kind, f"{title} {shown} or more", f"{title} high", read, float(cut), is_high=True)
