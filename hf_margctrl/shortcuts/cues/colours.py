"""Simple cues in images: a colour in a region, such as a mark or a tint; brightness, contrast and size."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Cue, Edit, donors_for, refuse_unless
from hf_margctrl.shortcuts.cues.ranges import range_cues
from hf_margctrl.shortcuts.pixels import (
    COLOURS,
    NEUTRALS,
    REGIONS,
    UNITS,
    as_image_row,
    cell_of_pixel,
    measures_of,
    pixels_of,
)
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import MOST, TWO_HEAPS
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import separation

SHARES = (0.6, 0.3, 0.1, 0.02, 0.004)  # of equally good cues, the first is reported


class ColourCue(Cue, stored_as="colour"):
    colour: str
    region: str
    share: float
    kinds, noun = ("cue",), "a colour"
    needs_association = "never"  # a proposal has shown one already

    @classmethod
    def propose(cls, sample: Sample) -> Iterator[Cue]:
        """Any shape is a pattern of light and dark, so those count only where they are all there or not at all."""
        for colour, region, share in product(COLOURS if sample.is_images else (), REGIONS, SHARES):
            cue = cls("cue", f"{colour} on at least {100 * share:g}% of the {region}", colour, colour, region, share)
            if colour not in NEUTRALS or cue._is_all_or_nothing(sample):
                yield cue
        for measure, unit in UNITS.items() if sample.is_images else ():
            yield from range_cues("cue", measure, sample, unit, only_heaps=unit == "%")

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_images, self, "images")
        return self

    def holds(self, sample: Sample) -> np.ndarray:
        return self._shares(sample) < self.share if self.is_absence else self._shares(sample) >= self.share

    def can_be_moved(self, sample: Sample) -> bool:
        """With its region, unless that is the picture itself."""
        return self.region not in ("centre", "image")

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        """Every row gets its donor's whole region, with the mark or not. Otherwise the patch would be a cue."""
        edited = []
        for pixels, given in map(pixels_of, rows, donors):
            in_region = cell_of_pixel(*pixels.shape[:2]) == REGIONS.index(self.region)
            edited.append(as_image_row(np.where(in_region[..., None], given, pixels)))
        return edited

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        has_it = self.holds(sample) != self.is_absence
        if not self.can_be_moved(sample) or has_it.all() or not has_it.any():
            return []
        unlike, alike = (self.taken_from(donors_for(has_it, generator, side), sample) for side in (False, True))
        with_it, without = (
            f"take the {self.region} from an image {side} the {self.colour}" for side in ("with", "without")
        )
        return [
            Edit(with_it, np.flatnonzero(~has_it), unlike, without, alike, "adds"),
            Edit(without, np.flatnonzero(has_it), unlike, with_it, alike, "removes"),
        ]

    def is_spurious(self, sample: Sample) -> bool:
        """A mark: at the edge, and all there or not at all, while the rest of the picture tells nothing of it."""
        if not self.can_be_moved(sample) or not self._is_all_or_nothing(sample):
            return False
        has_it, centre = self.holds(sample), replace(self, region="centre")._shares(sample)
        return abs(2 * separation(centre[has_it], centre[~has_it]) - 1) < MOST

    def _is_all_or_nothing(self, sample: Sample) -> bool:
        shares, has_it = self._shares(sample), self.holds(sample)
        is_known = np.isfinite(shares)
        if not 0 < has_it.sum() < is_known.sum():
            return False
        return bool(np.corrcoef(shares[is_known], has_it[is_known])[0, 1] ** 2 >= TWO_HEAPS)

    def _shares(self, sample: Sample) -> np.ndarray:
        return sample.derived(measures_of).colours[:, REGIONS.index(self.region), list(COLOURS).index(self.colour)]
