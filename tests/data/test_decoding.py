import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from hf_margctrl.data.modalities.decoding import image_fault, open_image
from hf_margctrl.errors import InputError


def saved(image: Image.Image, format: str = "PNG", **options) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def filled(mode: str, colour) -> Image.Image:
    return Image.new(mode, (4, 2), colour)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(filled("RGB", (1, 2, 3)), "WEBP", lossless=True), (1, 2, 3)),
        (saved(filled("L", 77), "BMP"), (77, 77, 77)),
        (saved(filled("1", 1)), (255, 255, 255)),
        (saved(filled("RGBA", (255, 0, 0, 51))), (255, 204, 204)),
        (saved(filled("LA", (0, 0))), (255, 255, 255)),
        (saved(filled("P", (9, 8, 7)), "GIF"), (9, 8, 7)),
        (saved(filled("P", (9, 8, 7)), transparency=0), (255, 255, 255)),
        (saved(filled("I;16", 257 * 100)), (100, 100, 100)),
        (saved(filled("F", 0.2), "TIFF"), (51, 51, 51)),
        (saved(filled("CMYK", (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
    ],
    ids=["RGB", "grey", "one bit", "RGBA", "grey alpha", "palette", "clear palette", "16 bits", "float", "CMYK"],
)
def test_case_17_every_mode_becomes_rgb(content, colour):
    image = open_image(content)
    assert (image.mode, image.getpixel((0, 0)), image_fault(content)) == ("RGB", colour, None)


def test_exif_rotation_is_applied(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(pixels).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "turned.png"), np.rot90(pixels, -1))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = saved(filled("L", 0))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(InputError, match="120,000,000 pixels"):
        open_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_postscript_is_never_opened():
    assert "known format" in image_fault(saved(filled("RGB", 0), "EPS"))
