"""Small generated images, held as uncompressed PPM: any image library reads them, and so does one array view."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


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


def read_bitmaps(split: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Each file's bytes and its pixels, if all are what `as_bitmaps` writes."""
    images = split.select_columns("image").with_format("arrow")
    first = images[:1]["image"][0]["bytes"].as_py() or b""
    sides = first[:32].split(b"\n")[1].split() if first.startswith(b"P6\n") else []
    if len(sides) != 2 or not all(side.isdigit() for side in sides):
        return None
    width, height = map(int, sides)
    header = _header(height, width)
    size = len(header) + 3 * height * width
    contents = pc.struct_field(images[:]["image"], "bytes")
    if contents.null_count or pc.unique(pc.binary_length(contents)).to_pylist() != [size]:
        return None
    fixed = contents.cast(pa.binary(size)).combine_chunks()
    files = np.frombuffer(fixed.buffers()[1], np.uint8, len(fixed) * size, fixed.offset * size).reshape(-1, size)
    if (files[:, : len(header)] != np.frombuffer(header, np.uint8)).any():
        return None
    return files, files[:, len(header) :].reshape(-1, height, width, 3)
