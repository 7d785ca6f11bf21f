"""Small generated images, held as uncompressed PPM: any image library reads them, and so does one array view."""

from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from PIL import Image

from hf_margctrl.data.modalities.image import GPU_SHARE_FOR_IMAGES, ImageInputs, ImagePreprocessing
from hf_margctrl.data.row_cache import content_key

ROWS_COMPARED = 8


def as_bitmaps(pixels: np.ndarray) -> pa.Array:
    """A column of image files from rows x height x width x RGB, in uint8."""
    n_rows, height, width, _ = pixels.shape
    header = np.frombuffer(_header(height, width), dtype=np.uint8)
    files = np.concatenate([np.tile(header, (n_rows, 1)), pixels.reshape(n_rows, -1)], axis=1)
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(files.shape[1]), n_rows, [None, pa.py_buffer(files)]).cast(
        pa.binary()
    )


def _header(height: int, width: int) -> bytes:
    return f"P6\n{width} {height}\n255\n".encode()


class BitmapInputs(ImageInputs):
    """Images that need no decoding, and were resized all at once."""

    def __init__(self, split: datasets.Dataset, preprocessing: ImagePreprocessing, files: np.ndarray, resized: Any):
        super().__init__(split, preprocessing)
        self._contents, self._pixels = files, resized

    def cache(self, device: torch.device) -> None:
        if device.type == "cuda" and self._pixels.size < GPU_SHARE_FOR_IMAGES * torch.cuda.mem_get_info(device)[0]:
            self._resident = torch.from_numpy(self._pixels).to(device)

    @property
    def needs_loader_processes(self) -> bool:
        return False

    def content_keys(self) -> list[bytes]:
        return [content_key(file.data) for file in self._contents]

    def _decode(self, positions: np.ndarray) -> np.ndarray:
        return self._pixels[positions]


def image_inputs(split: datasets.Dataset, preprocessing: ImagePreprocessing) -> ImageInputs:
    """`BitmapInputs` for bitmaps of one size that the model's processor merely shrinks, or leaves as they are."""
    found = _bitmaps(split)
    channels, *sides = preprocessing.shape
    if found is None or channels != 3 or np.prod(sides) > np.prod(found[1].shape[1:3]):
        return ImageInputs(split, preprocessing)
    files, pixels = found
    images = torch.from_numpy(pixels.copy()).permute(0, 3, 1, 2)
    resized = F.interpolate(images, sides, mode="bilinear", antialias=True).permute(0, 2, 3, 1).contiguous().numpy()
    for row in np.linspace(0, len(pixels) - 1, ROWS_COMPARED, dtype=int):
        if not np.allclose(
            resized[row], preprocessing.resize(Image.fromarray(pixels[row])), rtol=0, atol=1
        ):  # rounding
            return ImageInputs(split, preprocessing)
    return BitmapInputs(split, preprocessing, files, resized)


def _bitmaps(split: datasets.Dataset) -> tuple[np.ndarray, np.ndarray] | None:
    """Each file's bytes and its pixels, if all are what `as_bitmaps` writes."""
    images = split.select_columns("image").with_format("arrow")
    first = images[:1]["image"][0]["bytes"].as_py() or b""
    sides = first[:32].split(b"\n")[1].split() if first.startswith(b"P6\n") else []
    if len(sides) != 2 or not all(side.isdigit() for side in sides):
        return None
    width, height = map(int, sides)
    header = _header(height, width)
    size = len(header) + 3 * height * width
    contents = pa.compute.struct_field(images[:]["image"], "bytes")
    if contents.null_count or pa.compute.unique(pa.compute.binary_length(contents)).to_pylist() != [size]:
        return None
    fixed = contents.cast(pa.binary(size)).combine_chunks()
    files = np.frombuffer(fixed.buffers()[1], np.uint8, len(fixed) * size, fixed.offset * size).reshape(-1, size)
    if (files[:, : len(header)] != np.frombuffer(header, np.uint8)).any():
        return None
    return files, files[:, len(header) :].reshape(-1, height, width, 3)
