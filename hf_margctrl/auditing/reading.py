"""Reading some rows' columns, texts and images into the arrays that `discovery` works on."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from hf_margctrl.auditing.concepts import embeddings_of
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.search import sample_rows
from hf_margctrl.cues.evidence import MOST_CHARACTERS_READ, Evidence, Values
from hf_margctrl.cues.pictures import SIDE, measure_images
from hf_margctrl.data.columns import ID_NAME
from hf_margctrl.data.modalities.decoding import open_reduced
from hf_margctrl.data.values import Column, as_text, holds_lists, numbers, to_numpy
from hf_margctrl.errors import InputError

logger = logging.getLogger(__name__)

# Past these a sample is searched, which keeps the search to seconds.
MOST_ROWS = 200_000
MOST_CELLS = 600_000
MOST_TEXTS = 30_000
MOST_CHARACTERS = 4_000_000
FEWEST_ROWS_SAMPLED = 2000

IMAGES_AT_ONCE = 256
CELLS_PROBED = 100


def rows_to_search(data: SearchedData, split: str, labels: np.ndarray, seed: int) -> np.ndarray:
    most = min(MOST_ROWS, MOST_CELLS // max(1, len(data.columns) - len(data.ignored)))
    if "word" in data.modality.cue_kinds:
        probed = data.take(split, sample_rows(labels, CELLS_PROBED, seed), data.inputs)
        length = np.mean([min(len(text), MOST_CHARACTERS_READ) for text in texts_of(probed)])
        most = min(most, MOST_TEXTS, int(MOST_CHARACTERS / (length + 1)))
    elif data.inputs:
        most = min(most, data.most_inputs)
    return sample_rows(labels, max(most, FEWEST_ROWS_SAMPLED), seed)


def read_evidence(
    data: SearchedData, split: str, rows: np.ndarray, features: np.ndarray | None, kinds: Collection[str]
) -> Evidence:
    """`features` are of the whole split. Only what cues of these kinds need is read."""
    known: dict[str, Any] = {}
    if "column" in kinds:
        known |= _read_columns(data.take(split, rows, [name for name in data.columns if name not in data.ignored]))
    readable = set(kinds) & set(data.modality.cue_kinds)
    if {"word", "length"} & readable:
        known["texts"] = texts_of(inputs := data.take(split, rows, data.inputs))
        if inputs.num_columns == 2:
            known["pairs"] = list(zip(*(column.to_pylist() for column in inputs.columns), strict=True))
    if "slice" in readable:
        known["features"] = _stored_vectors(data, split, rows) if features is None else np.asarray(features[rows])
    if "cue" in readable:
        known |= _read_images(data, split, rows)
    if "marks" in kinds:
        known["row_ids"] = data.take(split, rows, ["row_id"])["row_id"].to_pylist()
    return Evidence(n_rows=len(rows), embeddings=cache(partial(embeddings_of, data, split, rows)), **known)


def texts_of(inputs: pa.Table) -> list[str]:
    return ["\n".join(parts) for parts in zip(*(column.to_pylist() for column in inputs.columns), strict=True)]


def _stored_vectors(data: SearchedData, split: str, rows: np.ndarray) -> np.ndarray | None:
    """Without a model's features, vectors are their own embedding."""
    if "inputs" not in data.inputs:
        return None
    try:
        values = to_numpy(pc.list_flatten(data.take(split, rows, data.inputs)["inputs"]))
        return values.reshape(len(rows), -1)
    except ValueError:  # some are missing or of another length, which scoring predictions does not mind
        return None


def _read_columns(table: pa.Table) -> dict[str, Any]:
    categories, numeric = {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = None if ID_NAME.search(name) else _as_numbers(column, name)
        if values is not None:
            numeric[name] = values
        is_continuous = values is not None and len(np.unique(values[:1000])) > 500
        if not is_continuous and (found := _as_categories(column, name)):
            categories[name] = found
    return {"categories": categories, "numbers": numeric}


def _as_numbers(column: Column, name: str) -> np.ndarray | None:
    try:
        numbers(column.slice(0, CELLS_PROBED), name)  # most columns fail here, at no cost
        return numbers(column, name)
    except InputError:
        return None


def _as_categories(column: Column, name: str) -> Values | None:
    """Values that differ only in case or outer spaces are one. None for a column of blobs, records or vectors."""
    rows = np.arange(len(column))
    if holds_lists(column):
        if pa.types.is_floating(column.type.value_type):
            return None
        rows = np.repeat(rows, to_numpy(pc.list_value_length(column).fill_null(0)))
        column = pc.list_flatten(column)
    try:
        text = pc.utf8_trim_whitespace(as_text(column, name).fill_null(""))
    except InputError:
        return None
    keys = pc.utf8_lower(text)
    codes = to_numpy(pc.index_in(keys, pc.unique(keys)))
    return Values(text.take(np.unique(codes, return_index=True)[1]).to_pylist(), rows, codes)


def _read_images(data: SearchedData, split: str, rows: np.ndarray) -> dict[str, Any]:
    """An image that cannot be read has no cue. A table of predictions may well name files that are elsewhere."""
    parts, readable = [], []
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(rows), IMAGES_AT_ONCE):
            files = data.take(split, rows[start : start + IMAGES_AT_ONCE], ["image"])["image"].to_pylist()
            pixels, sizes = map(np.array, zip(*pool.map(_small_image, files), strict=True))
            parts.append(measure_images(pixels, sizes))
            readable.append(np.isfinite(sizes[:, 0]))
    is_lost = ~np.concatenate(readable)
    if is_lost.any():
        logger.warning("%d of %d images cannot be read, and are not searched for cues.", is_lost.sum(), len(rows))
    colours = np.concatenate([colours for colours, _ in parts])
    measures = {name: np.concatenate([measures[name] for _, measures in parts]) for name in parts[0][1]}
    for values in (colours, *measures.values()):
        values[is_lost] = np.nan
    return {"colours": np.asfortranarray(colours), "measures": measures}  # a cue reads one value of every row


def _small_image(file: dict[str, Any]) -> tuple[np.ndarray, tuple[float, float]]:
    try:
        image, size = open_reduced(file["bytes"] or file["path"] or b"", 2 * SIDE)
    except InputError:
        return np.zeros((SIDE, SIDE, 3), dtype=np.uint8), (np.nan, np.nan)
    # Blending neighbours would make colours that the image does not have.
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.NEAREST)), size
