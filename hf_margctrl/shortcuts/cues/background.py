"""What surrounds an image's subject."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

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
        attention = finder.attention(rows), finder.attention(donors)
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(_on_other_background, rows, donors, *attention))

    def is_spurious(self, sample: Sample) -> bool:
        return True

    def may_be_a_reason(self, sample: Sample) -> bool:
        return not (topics := sample.derived(topics_of)) or "scene" in topics

    @property
    def spec(self) -> str:
        return "background"


def _on_other_background(row: Inputs, donor: Inputs, ours: np.ndarray, theirs: np.ndarray) -> Inputs:
    pixels, given = pixels_of(row, donor)
    edited, is_subject = _surroundings(theirs, given), _subject(ours, pixels)
    np.copyto(edited, pixels, where=is_subject[..., None])
    return as_image_row(edited)


def _subject(attention: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Which pixels are the subject's."""
    is_subject = attention > np.quantile(attention, 1 - SUBJECT_SHARE)
    return np.asarray(Image.fromarray(is_subject).resize(pixels.shape[1::-1], Image.Resampling.NEAREST))


def _surroundings(attention: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The image with what is around its subject mirrored over it, or the subject would come along."""
    from scipy.ndimage import distance_transform_edt

    is_subject = _subject(attention, pixels)
    nearest = distance_transform_edt(is_subject, return_distances=False, return_indices=True)
    places = np.flatnonzero(is_subject)
    edge = nearest.reshape(2, -1).take(places, axis=1)
    mirrored = np.ravel_multi_index(2 * edge - np.unravel_index(places, is_subject.shape), is_subject.shape, "clip")
    sources = np.where(is_subject.take(mirrored), np.ravel_multi_index(edge, is_subject.shape), mirrored)
    flat = pixels.reshape(-1, 3).copy()
    flat[places] = flat.take(sources, axis=0)
    return flat.reshape(pixels.shape)
