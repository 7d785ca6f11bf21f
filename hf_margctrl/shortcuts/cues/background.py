"""What surrounds an image's subject."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Cue, refuse_unless
from hf_margctrl.shortcuts.meaning import topics_of
from hf_margctrl.shortcuts.pixels import REGIONS, as_image_row, measures_of, pixels_of
from hf_margctrl.shortcuts.rules import SUBJECT_SHARE
from hf_margctrl.shortcuts.sample import Sample


class BackgroundCue(Cue, stored_as="background"):
    kinds, form, example, noun = ("background",), "background", "background", "the background"
    is_lossy = True

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("background", "the background", "background")

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_images:
            yield cls.parse("")

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_images, self, "images")
        return self

    def values(self, sample: Sample) -> None:
        return None

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        return iter(())

    def alone(self, sample: Sample) -> list[list[str]]:
        """The colours of the corners, which hold least of the subject."""
        corners = [
            number
            for number, region in enumerate(REGIONS)
            if region.endswith(("left", "right")) and "middle" not in region
        ]
        shares = np.nan_to_num(sample.derived(measures_of).colours[:, corners]).mean(axis=1)
        return [[f"{colour} {tenths}" for colour, tenths in enumerate(row)] for row in np.ceil(5 * np.sqrt(shares))]

    def can_be_moved(self, sample: Sample) -> bool:
        return sample.advisers.subject_finder() is not None

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        finder = sample.advisers.subject_finder()
        assert finder
        pairs = zip(map(pixels_of, rows, donors), finder.attention(rows), finder.attention(donors), strict=True)
        return [
            as_image_row(np.where(_subject(ours, pixels)[..., None], pixels, _surroundings(theirs, given)))
            for (pixels, given), ours, theirs in pairs
        ]

    def is_spurious(self, sample: Sample) -> bool:
        return True

    def may_be_a_reason(self, sample: Sample) -> bool:
        return not (topics := sample.derived(topics_of)) or "scene" in topics

    @property
    def spec(self) -> str:
        return "background"


def _subject(attention: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Which pixels are the subject's."""
    is_subject = attention > np.quantile(attention, 1 - SUBJECT_SHARE)
    return np.asarray(Image.fromarray(is_subject).resize(pixels.shape[1::-1], Image.Resampling.NEAREST))


def _surroundings(attention: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The image with what is around its subject mirrored over it, or the subject would come along."""
    from scipy.ndimage import distance_transform_edt

    is_subject = _subject(attention, pixels)
    edge = distance_transform_edt(is_subject, return_distances=False, return_indices=True)
    mirrored = (2 * edge - np.indices(is_subject.shape)).clip(0, np.array(is_subject.shape)[:, None, None] - 1)
    return pixels[tuple(np.where(is_subject[tuple(mirrored)], edge, mirrored))]
