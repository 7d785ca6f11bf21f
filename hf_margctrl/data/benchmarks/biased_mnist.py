"""Biased MNIST (Bahng et al., 2020): white digits on a background whose colour nearly always gives the digit away."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.modalities.bitmaps import as_bitmaps
from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.data.row_cache import cached_rows, content_key
from hf_margctrl.data.source import Source
from hf_margctrl.errors import InputError

HUB_ID = "ylecun/mnist"
SIDE = 28
COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (225, 225, 0),
    "magenta": (225, 0, 225),
    "cyan": (0, 255, 255),
    "orange": (255, 128, 0),
    "rose": (255, 0, 128),
    "violet": (128, 0, 255),
    "grey": (128, 128, 128),
}
UNBIASED = 1 / len(COLOURS)
VALIDATION_SHARE = 0.05

Digits = tuple[np.ndarray, np.ndarray]  # grey images, and their labels


def load(request: Request, *, rho: float = 0.99) -> Source:
    """`test` is the published unbiased test set. MNIST has no validation split, so some training digits make one."""
    if not 0 <= rho <= 1:
        raise InputError(f"rho is the share of digits on their own colour: from 0 to 1, such as 0.99, not {rho}.")
    train, test = _from_folder(request) if request.data_dir else _from_hub(request)
    choosing, *colouring = np.random.default_rng(request.split_seed).spawn(5)
    held_out = choosing.permutation(len(train[1])) < math.ceil(VALIDATION_SHARE * len(train[1]))
    splits = {
        "train": (train[0][~held_out], train[1][~held_out], rho),
        "validation": (train[0][held_out], train[1][held_out], UNBIASED),
        "test": (*test, UNBIASED),
        "test_biased": (*test, 1.0),
    }
    tables = {}
    for (split, (images, labels, agreement)), random in zip(splits.items(), colouring, strict=True):
        colours = assign_colours(labels, agreement, random)
        tables[split] = pa.table({"image": as_bitmaps(paint(images, colours)), "label": labels, "colour": colours})
    return Source(
        tables=tables,
        hub_id=None if request.data_dir else HUB_ID,
        group_columns=["colour"],
        value_names={"label": [str(digit) for digit in range(len(COLOURS))], "colour": list(COLOURS)},
        has_generated_images=True,
        notes=[f"Digits are on their own colour at rho = {rho} in train, and at chance in validation and test."],
    )


def assign_colours(labels: np.ndarray, rho: float, random: np.random.Generator) -> np.ndarray:
    """Of each digit, a share `rho` gets its own colour, and the rest go in equal chunks to the other colours."""
    colours = labels.copy()
    for digit in range(len(COLOURS)):
        rows = random.permutation(np.flatnonzero(labels == digit))
        others = random.permutation(np.delete(np.arange(len(COLOURS)), digit))
        rest = rows[math.floor(round(rho * len(rows), 6)) :]
        colours[rest] = np.repeat(others, math.ceil(len(rest) / len(others)))[: len(rest)]
    return colours


def paint(images: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Ink of any strength becomes white, and the rest takes the image's colour."""
    ink = (images > 0).astype(np.uint8) * 255
    backgrounds = np.array(list(COLOURS.values()), dtype=np.uint8)[colours]
    return np.stack([ink | channel[:, None, None] for channel in backgrounds.T], axis=-1)


def _from_folder(request: Request) -> list[Digits]:
    def read(name: str, row_shape: tuple[int, ...]) -> np.ndarray:
        return _read_idx(request.file(f"{name}*ubyte.gz", f"{name}*ubyte", f"*/raw/{name}*ubyte"), row_shape)

    parts = [(read(f"{part}-images", (SIDE, SIDE)), read(f"{part}-labels", ())) for part in ("train", "t10k")]
    if any(len(images) != len(labels) or labels.max() >= len(COLOURS) for images, labels in parts):
        raise InputError(f"The labels in {request.data_dir} are not one digit for each image. Download MNIST again.")
    return [(images, labels.astype(np.int64)) for images, labels in parts]


def _read_idx(path: Path, row_shape: tuple[int, ...]) -> np.ndarray:
    n_axes = 1 + len(row_shape)
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, n_rows, *sides = np.frombuffer(content, ">u4", 1 + n_axes).tolist()
        if magic != 0x800 + n_axes or tuple(sides) != row_shape or not n_rows:
            raise ValueError("its header is not MNIST's")
        return np.frombuffer(content, np.uint8, offset=4 * (1 + n_axes)).reshape(n_rows, *row_shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Download MNIST again.") from error


def _from_hub(request: Request) -> list[Digits]:
    tables = request.from_hub(HUB_ID, ["image", "label"]).tables
    if not {"train", "test"} <= tables.keys():
        raise InputError(f"{HUB_ID} lacks a train or test split. Give the original files with --data_dir.")
    return [(_decoded(tables[split]), np.array(tables[split]["label"], dtype=np.int64)) for split in ("train", "test")]


def _decoded(table: pa.Table) -> np.ndarray:
    files = pc.struct_field(table["image"], "bytes").to_pylist()

    def decode(rows: np.ndarray) -> list[np.ndarray]:
        return [np.stack([np.asarray(open_image(files[row]))[..., 0] for row in rows])]

    return cached_rows("digits", "grey", [content_key(file) for file in files], decode)[np.arange(len(files))]
