"""Images of more than 8 bits, and the one range of values that becomes black to white for a whole dataset."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

PixelRange = tuple[float, float]  # the values that are black and white

WIDE_COLOUR = re.compile(r"(RGB[AX]?);16([BLN])")
SATURATED, SHARE_OF_HOT_PIXELS = 65535, 0.001
LEAST_SHARE_OF_RANGE_USED = 0.25


def is_deep(image: Image.Image) -> bool:
    """Colour images tell only until they are loaded."""
    return is_deep_grey(image) or any(WIDE_COLOUR.fullmatch(_raw_mode(tile)) for tile in getattr(image, "tile", []))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def deep_values(image: Image.Image, open_again: Callable[[], Image.Image]) -> np.ndarray:
    """The stored values of an image that `is_deep`, less any alpha channel."""
    if is_deep_grey(image):
        return np.asarray(image, dtype=np.float32)
    # Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it gives the low one.
    with open_again() as low:
        low.tile = list(map(_with_bytes_swapped, low.tile))  # type: ignore[attr-defined]
        return (256 * np.asarray(image, dtype=np.float32) + np.asarray(low))[..., :3]


def extremes(values: np.ndarray) -> PixelRange | None:
    """A few stuck pixels would otherwise darken every image."""
    is_hot = values == SATURATED
    counted = values[np.isfinite(values) & (~is_hot | (is_hot.sum() > max(1, SHARE_OF_HOT_PIXELS * values.size)))]
    return (float(counted.min()), float(counted.max())) if counted.size else None


def range_for(all_extremes: Sequence[PixelRange]) -> PixelRange:
    """From 0 to the top of the fewest bits that hold every value, so that similar data gets the same range.

    Values below 0, or that fill little of that range, as temperatures do, are stretched between their own ends.
    """
    lowest, highest = min(extremes[0] for extremes in all_extremes), max(extremes[1] for extremes in all_extremes)
    white = 1.0 if highest <= 1 else 2.0 ** math.ceil(math.log2(highest + 1)) - 1
    if lowest < highest and (lowest < 0 or highest - lowest < LEAST_SHARE_OF_RANGE_USED * white):
        return lowest, highest
    return min(lowest, 0.0), white


def to_eight_bits(values: np.ndarray, pixel_range: PixelRange) -> Image.Image:
    black, white = pixel_range
    shares = np.clip(np.nan_to_num((values - black) / (white - black)), 0, 1)
    return Image.fromarray(np.rint(shares * 255).astype(np.uint8))


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _with_bytes_swapped(tile: Any) -> Any:
    mode = _raw_mode(tile)
    is_little = mode.endswith("L") or (mode.endswith("N") and sys.byteorder == "little")
    swapped = mode[:-1] + ("B" if is_little else "L")
    return tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
