"""Simple cues in images: a colour in a region, brightness, contrast and size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.ranges import range_cues

SIDE = 48  # images are measured at this size
HUES = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink")
HUE_ENDS = np.array([15, 42, 70, 165, 195, 255, 290, 345]) / 360
NEUTRALS = ("black", "grey", "white")
SHADES = (*(f"dull {hue}" for hue in HUES), *(f"vivid {hue}" for hue in HUES), *NEUTRALS)
# Each colour is a set of shades. Vivid ones are apart, because a mark or a logo is purer than a natural scene.
COLOURS = {shade: [index] for index, shade in enumerate(SHADES) if not shade.startswith("dull")} | {
    hue: [index, len(HUES) + index] for index, hue in enumerate(HUES)
}
CELLS = ("top left", "top middle", "top right", "middle left", "centre", "middle right")
REGIONS = (*CELLS, "bottom left", "bottom middle", "bottom right", "image")
SHARES = (0.6, 0.3, 0.1, 0.02, 0.004)  # of equally good cues, the first is reported
SMALL = 0.12  # of the image
UNITS = {"brightness": "%", "contrast": "%", "width": " pixels", "height": " pixels", "width over height": ""}


class ColourCue(Cue, stored_as="colour"):
    colour: str
    region: str
    share: float

    def holds(self, evidence: Evidence) -> np.ndarray:
        return self._shares(evidence) < self.share if self.is_absence else self._shares(evidence) >= self.share

    def may_be_evidence(self, evidence: Evidence) -> bool:
        """Any shape is a pattern of light and dark. A mark differs in being all there or not there at all."""
        return self.colour in NEUTRALS and not self.is_all_or_nothing(evidence)

    def is_all_or_nothing(self, evidence: Evidence) -> bool:
        shares = self._shares(evidence)
        least, usual = np.quantile(shares[shares >= self.share], (0.1, 0.5))
        return bool(least >= usual / 2 and np.quantile(shares[shares < self.share], 0.9) <= least / 2)

    def is_small(self, evidence: Evidence) -> bool:
        """Whether it can be painted over, and the picture still be what it was. A corner of a background is not."""
        has_it, overall = self._shares(evidence) >= self.share, replace(self, region="image")._shares(evidence)
        return bool(np.nanmedian(overall[has_it]) - np.nanmedian(overall[~has_it]) <= SMALL)

    def _shares(self, evidence: Evidence) -> np.ndarray:
        assert evidence.colours is not None
        return evidence.colours[:, REGIONS.index(self.region), list(COLOURS).index(self.colour)]

    def pixels_in(self, pixels: np.ndarray) -> np.ndarray:
        """Which pixels of an image of any size have the colour and lie in the region."""
        has_colour = np.isin(shades_of(pixels), COLOURS[self.colour])
        if self.region == "image":
            return has_colour
        return has_colour & (_cell_of_pixel(*has_colour.shape) == REGIONS.index(self.region))


def measure_images(pixels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`Evidence.colours` and `measures`, from rows x SIDE x SIDE x RGB and each image's own width and height."""
    n_cells = len(REGIONS) - 1
    cells = np.arange(len(pixels))[:, None, None] * n_cells + _cell_of_pixel(SIDE, SIDE)
    counts = np.bincount(
        (cells * len(SHADES) + shades_of(pixels)).ravel(), minlength=len(pixels) * n_cells * len(SHADES)
    )
    shares = counts.reshape(len(pixels), n_cells, len(SHADES)) * n_cells / SIDE**2
    shares = np.concatenate([shares, shares.mean(axis=1, keepdims=True)], axis=1)
    colours = np.stack([shares[..., shades].sum(axis=2) for shades in COLOURS.values()], axis=2)
    luma = pixels.reshape(len(pixels), -1, 3) @ np.array([0.299, 0.587, 0.114], dtype=np.float32) / 2.55
    width, height = sizes.T.astype(float)
    measures = (luma.mean(axis=1), luma.std(axis=1), width, height, width / height)
    return colours.astype(np.float32), dict(zip(UNITS, measures, strict=True))


def shades_of(pixels: np.ndarray) -> np.ndarray:
    """Each RGB pixel's index in `SHADES`."""
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.float32) / 255
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    hue = np.arctan2(np.float32(np.sqrt(3)) * (green - blue), 2 * red - green - blue) / np.float32(2 * np.pi) % 1
    coloured = np.searchsorted(HUE_ENDS, hue) % len(HUES) + len(HUES) * (chroma >= 0.6)
    return np.where(chroma >= 0.12, coloured, SHADES.index("black") + (value >= 0.2) + (value >= 0.85))


def picture_cues(evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
    for colour in COLOURS:
        for region in REGIONS:
            for share in SHARES:
                amount = f"{100 * share:g}% of the {region}"
                yield ColourCue("cue", f"{colour} on at least {amount}", colour, colour, region, share)
                yield ColourCue("cue", f"{colour} on under {amount}", colour, colour, region, share, is_absence=True)
    for measure, unit in UNITS.items():
        yield from range_cues("cue", measure, evidence, rows, unit)


def _cell_of_pixel(height: int, width: int) -> np.ndarray:
    return (3 * np.arange(height) // height * 3)[:, None] + 3 * np.arange(width) // width
