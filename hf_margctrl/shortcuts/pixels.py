"""Simple measures of images: the colours in each region, brightness, contrast and size."""

import io
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hf_margctrl.data.modalities.decoding import open_reduced
from hf_margctrl.data.row_cache import cached_rows, content_key
from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.sample import Sample

logger = logging.getLogger(__name__)

MEASURES_VERSION = 1  # raise it when `_measured` would give other values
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
UNITS = {"brightness": "%", "contrast": "%", "width": " pixels", "height": " pixels", "width over height": ""}
IMAGES_AT_ONCE = 256
LONGEST_EDITED_SIDE = 384  # edited images are kept in memory


@dataclass(frozen=True)
class ImageMeasures:
    """NaN for an image that cannot be read. A table of predictions may well name files that are elsewhere."""

    colours: np.ndarray  # (rows, regions, colours): the share of the region that has the colour
    quantities: dict[str, np.ndarray]


def measures_of(sample: Sample) -> ImageMeasures:
    def measured(rows: np.ndarray) -> Iterator[np.ndarray]:
        return starmap(_measured, small_images(sample.select(rows)))

    batches = np.array_split(sample.every_row, sample.size // IMAGES_AT_ONCE + 1)
    keys = [_key_of(row["image"]) for rows in batches for row in sample.inputs(rows)]
    values = cached_rows("measures", [MEASURES_VERSION, SIDE], keys, measured)[sample.every_row]
    quantities, colours = np.split(values, [len(UNITS)], axis=1)
    if n_lost := np.isnan(values[:, 0]).sum():
        logger.warning("%d of %d images cannot be read, and are not searched for cues.", n_lost, sample.size)
    colours = colours.reshape(-1, len(REGIONS), len(COLOURS)).astype(np.float32, order="F")  # a cue reads a column
    return ImageMeasures(colours, dict(zip(UNITS, quantities.T, strict=True)))


def _key_of(file: dict[str, Any]) -> bytes:
    try:
        return content_key(file["bytes"] or Path(file["path"] or "").read_bytes())
    except (OSError, ValueError):
        return content_key(b"")


def small_images(sample: Sample) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In batches: rows x SIDE x SIDE x RGB, and each image's own width and height."""
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, sample.size, IMAGES_AT_ONCE):
            files = [row["image"] for row in sample.inputs(sample.every_row[start : start + IMAGES_AT_ONCE])]
            pixels, sizes = zip(*pool.map(_small_image, files), strict=True)
            yield np.array(pixels), np.array(sizes)


def pixels_of(row: Inputs, donor: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Both at the size of the first."""
    image, other = (
        open_reduced(inputs["image"]["bytes"] or inputs["image"]["path"], LONGEST_EDITED_SIDE)[0]
        for inputs in (row, donor)
    )
    image.thumbnail((LONGEST_EDITED_SIDE, LONGEST_EDITED_SIDE))
    return np.asarray(image), np.asarray(other.resize(image.size))


def as_image_row(pixels: np.ndarray) -> Inputs:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return {"image": {"bytes": file.getvalue(), "path": None}}


def cell_of_pixel(height: int, width: int) -> np.ndarray:
    """Each pixel's index in `REGIONS`."""
    return (3 * np.arange(height) // height * 3)[:, None] + 3 * np.arange(width) // width


def _measured(pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From rows x SIDE x SIDE x RGB and each image's own width and height: the `UNITS`, and then the colours."""
    n_cells = len(REGIONS) - 1
    cells = np.arange(len(pixels))[:, None, None] * n_cells + cell_of_pixel(SIDE, SIDE)
    counts = np.bincount(
        (cells * len(SHADES) + _shades_of(pixels)).ravel(), minlength=len(pixels) * n_cells * len(SHADES)
    )
    shares = counts.reshape(len(pixels), n_cells, len(SHADES)) * n_cells / SIDE**2
    shares = np.concatenate([shares, shares.mean(axis=1, keepdims=True)], axis=1)
    colours = np.stack([shares[..., shades].sum(axis=2) for shades in COLOURS.values()], axis=2)
    luma = pixels.reshape(len(pixels), -1, 3) @ np.array([0.299, 0.587, 0.114], dtype=np.float32) / 2.55
    width, height = sizes.T.astype(float)
    measures = (luma.mean(axis=1), luma.std(axis=1), width, height, width / height)
    return np.where(np.isfinite(sizes[:, :1]), np.column_stack([*measures, colours.reshape(len(pixels), -1)]), np.nan)


def _shades_of(pixels: np.ndarray) -> np.ndarray:
    """Each RGB pixel's index in `SHADES`."""
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.float32) / 255
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    hue = np.arctan2(np.float32(np.sqrt(3)) * (green - blue), 2 * red - green - blue) / np.float32(2 * np.pi) % 1
    coloured = np.searchsorted(HUE_ENDS, hue) % len(HUES) + len(HUES) * (chroma >= 0.6)
    return np.where(chroma >= 0.12, coloured, SHADES.index("black") + (value >= 0.2) + (value >= 0.85))


def _small_image(file: dict[str, Any]) -> tuple[np.ndarray, tuple[float, float]]:
    try:
        image, size = open_reduced(file["bytes"] or file["path"] or b"", 2 * SIDE)
    except InputError:
        return np.zeros((SIDE, SIDE, 3), dtype=np.uint8), (np.nan, np.nan)
    # Blending neighbours would make colours that the image does not have.
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.NEAREST)), size
