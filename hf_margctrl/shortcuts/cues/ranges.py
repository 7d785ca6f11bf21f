"""Cues that a number is low or high: a numeric column, a text's length, an image's brightness."""

from collections.abc import Iterator

import numpy as np

from hf_margctrl.data.columns import find_column
from hf_margctrl.shortcuts.cells import numbers_in
from hf_margctrl.shortcuts.cues.base import Cue, refuse_unless
from hf_margctrl.shortcuts.pixels import measures_of
from hf_margctrl.shortcuts.rules import TWO_HEAPS
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import best_cut

CUTS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


class RangeCue(Cue, stored_as="range"):
    quantity: str
    cut: float
    is_high: bool
    noun = "a range of values"

    def fitted(self, sample: Sample) -> Cue:
        if self.kind == "column":
            find_column(sample.columns, self.quantity, "column in the shortcut")
        else:
            refuse_unless(sample.is_text if self.kind == "length" else sample.is_images, self, "other input")
        return self

    def holds(self, sample: Sample) -> np.ndarray:
        values = sample.derived(_read, self.kind, self.quantity)
        return values >= self.cut if self.is_high else values < self.cut


def range_cues(kind: str, title: str, sample: Sample, unit: str = "", only_heaps: bool = False) -> Iterator[Cue]:
    """Both sides of a few cuts. Each cut is rounded, so that its name says exactly what it does."""
    known = sample.derived(_read, kind, title)
    known = known[np.isfinite(known)]
    if not len(known) or known.min() == known.max():
        return
    # A cut at the least value would leave nothing under it, so it moves up to the next.
    cuts = np.maximum(np.quantile(known, CUTS, method="higher"), known[known > known.min()].min())
    between, explained = best_cut(known)
    if not len(cuts := np.append([between] * (explained >= TWO_HEAPS), [] if only_heaps else cuts)):
        return
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(known)))))
    for cut in dict.fromkeys(np.floor(cuts * 10.0**decimals + 1e-6) / 10.0**decimals):
        shown = np.format_float_positional(cut, precision=decimals, trim="-") + unit
        yield RangeCue(kind, f"{title} under {shown}", title, title, float(cut), is_high=False)
        yield RangeCue(kind, f"{title} {shown} or more", title, title, float(cut), is_high=True)


def _read(sample: Sample, kind: str, quantity: str) -> np.ndarray:
    if kind == "length":
        return np.array([len(words) for words in sample.words])
    if kind == "cue":
        return sample.derived(measures_of).quantities[quantity]
    values = sample.derived(numbers_in, quantity)
    return np.full(sample.size, np.nan) if values is None else values
