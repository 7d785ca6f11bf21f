"""The one place where an image is opened, so that training and audit see the same pixels."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hf_margctrl.data.limits import MOST_PIXELS
from hf_margctrl.data.modalities.deep_pixels import (
    PixelRange,
    deep_values,
    extremes,
    is_deep,
    is_deep_grey,
    to_eight_bits,
)
from hf_margctrl.errors import InputError

# Pillow goes by content, not by name, and would hand PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MOST_PIXELS decides instead


def open_image(source: bytes | str | Path, pixel_range: PixelRange | None = None) -> Image.Image:
    """The image in RGB, upright as its EXIF tag says, with anything transparent laid on white.

    `pixel_range` is for one of more than 8 bits.
    """
    return open_reduced(source, None, pixel_range)[0]


def open_reduced(
    source: bytes | str | Path, least_side: int | None, pixel_range: PixelRange | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """As `open_image`, but a JPEG may come out as small as `least_side`, which is quicker. Also its whole size."""
    try:
        with _open(source) as image:
            whole = image.size
            if least_side:
                image.draft(None, (least_side, least_side))
            loaded = _within(pixel_range, image, source) if pixel_range and is_deep(image) else image
            loaded.load()
            stored, upright = loaded.size, upright_rgb(loaded)
            return upright, whole if upright.size == stored else (whole[1], whole[0])
    except MemoryError:
        raise
    except Exception as error:  # damaged files make Pillow's decoders raise almost any type
        name = "an image" if isinstance(source, bytes) else f"the image {source}"
        raise InputError(f"Cannot read {name}: {_reason(error)}. Replace or remove it.") from error


def image_fault(content: bytes) -> str | None:
    """Why `open_image` would fail, or None. A JPEG is decoded whole, but at an eighth of its size."""
    try:
        with _open(content) as image:
            image.draft("L", (1, 1))
            image.load()
    except MemoryError:
        raise
    except Exception as error:
        return _reason(error) if content else "the file is empty"
    return None


def has_deep_pixels(source: bytes | str) -> bool:
    with suppress(Exception), _open(source) as image:  # an unreadable file is reported where it is decoded
        return is_deep(image)
    return False


def has_transparency(source: bytes | str) -> bool:
    with suppress(Exception), _open(source) as image:
        return image.has_transparency_data
    return False


def deep_extremes(source: bytes | str) -> PixelRange | None:
    """The lowest and highest value of an image of more than 8 bits. None for any other, and for an unreadable one."""
    if not has_deep_pixels(source):
        return None
    with suppress(OSError, ValueError), _open(source) as image:
        return extremes(deep_values(image, lambda: _open(source)))
    return None


def _within(pixel_range: PixelRange, image: Image.Image, source: bytes | str | Path) -> Image.Image:
    scaled = to_eight_bits(deep_values(image, lambda: _open(source)), pixel_range)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    scaled.info["exif"] = image.getexif().tobytes() if image.format == "PNG" else b""  # Pillow turns a TIFF itself
    return scaled


def _open(source: bytes | str | Path) -> Image.Image:
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats)
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than the limit of {MOST_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        return f"it is not an image in a known format ({', '.join(FORMATS)})"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def upright_rgb(image: Image.Image) -> Image.Image:
    """`image` itself is turned."""
    ImageOps.exif_transpose(image, in_place=True)
    if is_deep_grey(image):
        return _by_own_range(image).convert("RGB")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def _by_own_range(image: Image.Image) -> Image.Image:
    """For an image seen apart from any dataset. Pillow's own conversion clips at 255, which turns a scan white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit modes do not say which value is white
        brightest = float(values.max())
        usual = (1.0, 255.0, 65535.0) if image.mode == "F" else (255.0, 65535.0)
        white = next((level for level in usual if brightest <= level), brightest)
    return to_eight_bits(values, (0, white))
