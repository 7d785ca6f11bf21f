"""Measuring the range of a dataset's 16-bit and float images. The answer is remembered for the next run."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import xxhash

from hf_margctrl.data.modalities.decoding import deep_extremes
from hf_margctrl.data.modalities.deep_pixels import PixelRange, range_for
from hf_margctrl.data.modalities.readability import BATCH_ROWS, MOST_THREADS
from hf_margctrl.data.values import Column
from hf_margctrl.files import cache_folder, write_json

RULE_VERSION = 1  # raise it when `range_for` would give another range
ALWAYS_SHALLOW = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")


def measured_range(files: Column, rows: np.ndarray, hashes: np.ndarray) -> PixelRange | None:
    """None if all of these rows' images have 8 bits. `hashes` are of every row's content."""
    digest = xxhash.xxh3_64_hexdigest(np.unique(hashes[rows]).tobytes(), RULE_VERSION)
    memory_file = cache_folder() / "readable" / f"{digest}.range.json"
    with suppress(OSError, ValueError, TypeError):
        stored = json.loads(memory_file.read_bytes())
        return None if stored is None else (float(stored[0]), float(stored[1]))

    def examine(start: int) -> list[PixelRange | None]:
        batch = (files[row].as_py() for row in rows[start : start + BATCH_ROWS])
        contents = (file["bytes"] or file["path"] for file in batch)
        return [
            deep_extremes(content)
            for content in contents
            if not (isinstance(content, str) and content.endswith(ALWAYS_SHALLOW))
        ]

    pool = ThreadPoolExecutor(MOST_THREADS)
    try:
        found = [found for batch in pool.map(examine, range(0, len(rows), BATCH_ROWS)) for found in batch if found]
    finally:
        pool.shutdown(cancel_futures=True)
    measured = range_for(found) if found else None
    with suppress(OSError):  # the check of the files has said so already
        write_json(memory_file, measured)
    return measured
