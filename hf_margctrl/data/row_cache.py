"""A disk cache of one array for each row, found by the row's content.

Rows are stored in shards that are written whole and never changed. A killed run therefore keeps its finished shards,
two runs can fill one cache at once, and a new split or an added file computes only the rows that are new.
"""

import hashlib
import json
import logging
import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xxhash
from filelock import FileLock
from tqdm.auto import tqdm

from hf_margctrl.files import atomic_path, cache_folder

logger = logging.getLogger(__name__)

KEY_BYTES = 16
SHARE_OF_FREE_MEMORY = 0.2
BLOCK_BYTES = 1 << 20
SMALLEST_SHARD = 512
MOST_NEW_SHARDS = 128  # each mapped shard holds a file descriptor


def content_key(content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(content)


def room_for(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array to fill: in memory if it fits easily, and otherwise mapped from a file that goes when it does."""
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes <= SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available:
        return np.empty(shape, dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        # The space is claimed now, because a write through the map meets a full disk as a crash rather than an error.
        file.writelines(bytes(BLOCK_BYTES) for _ in range(0, n_bytes, BLOCK_BYTES))
        file.flush()
        return np.memmap(file, dtype, "r+", shape=shape)


class CachedRows:
    """Memory-mapped rows, indexed like an array."""

    def __init__(self, paths: list[Path], shard_of_row: np.ndarray, offset_of_row: np.ndarray) -> None:
        self._paths, self._shard_of_row, self._offset_of_row = paths, shard_of_row, offset_of_row
        self._shards = [np.load(path, mmap_mode="r") for path in paths]
        self.shape = (len(shard_of_row), *self._shards[0].shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned loader process maps the files again; pickling a memory map would copy all of it.
        return CachedRows, (self._paths, self._shard_of_row, self._offset_of_row)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.copy(rows, np.empty)

    def copy(self, rows: np.ndarray, allocate: Callable[..., np.ndarray] = room_for) -> np.ndarray:
        gathered = allocate((len(rows), *self.shape[1:]), self._shards[0].dtype)
        for position, row in enumerate(rows):
            gathered[position] = self._shards[self._shard_of_row[row]][self._offset_of_row[row]]
        return gathered


def folder_for(kind: str, recipe: Any) -> Path:
    return cache_folder() / kind / xxhash.xxh3_128_hexdigest(json.dumps(recipe, sort_keys=True, default=str).encode())


def cached_rows(
    kind: str, recipe: Any, keys: Sequence[bytes], compute: Callable[[np.ndarray], Iterable[np.ndarray]]
) -> CachedRows:
    """The rows with these content keys. `recipe` is all else that decides a row's value.

    `compute` gets the indices of rows that are not stored, and yields their values in order, a batch at a time.
    """
    folder = folder_for(kind, recipe)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        for left_by_a_kill in folder.glob(".*.npy"):
            left_by_a_kill.unlink()
        places = _stored_places(folder, set(keys))
        missing = np.array(sorted({key: row for row, key in enumerate(keys) if key not in places}.values()), dtype=int)
        shard_size = max(SMALLEST_SHARD, len(missing) // MOST_NEW_SHARDS)
        with tqdm(total=len(missing), desc=f"Caching {kind}", unit="row", disable=not len(missing)) as progress:
            for start in range(0, len(missing), shard_size):
                rows = missing[start : start + shard_size]
                path = _write_shard(folder, [keys[row] for row in rows], compute(rows), progress)
                places |= {keys[row]: (path, offset) for offset, row in enumerate(rows)}
    shard_numbers: dict[Path, int] = {}
    shard_of_row = np.array([shard_numbers.setdefault(places[key][0], len(shard_numbers)) for key in keys])
    return CachedRows(list(shard_numbers), shard_of_row, np.array([places[key][1] for key in keys]))


def _stored_places(folder: Path, wanted: set[bytes]) -> dict[bytes, tuple[Path, int]]:
    places: dict[bytes, tuple[Path, int]] = {}
    for key_file in sorted(folder.glob("[!.]*.keys")):
        joined, shard = key_file.read_bytes(), key_file.with_suffix(".npy")
        keys = [joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES)]
        useful = {key: (shard, offset) for offset, key in enumerate(keys) if key in wanted and key not in places}
        if not useful:
            continue
        if shard.exists() and _checksum(joined, shard) == shard.stem:
            places |= useful
        else:
            logger.warning("The cache file %s is damaged. Its rows will be computed again.", shard)
            shard.unlink(missing_ok=True)
            key_file.unlink()
    return places


def _write_shard(folder: Path, keys: list[bytes], batches: Iterable[np.ndarray], progress: tqdm) -> Path:
    joined, draft = b"".join(keys), folder / ".draft.npy"
    try:
        with draft.open("wb") as file:
            for batch in batches:
                if file.tell() == 0:
                    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": (len(keys), *batch.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(batch.tobytes())
                progress.update(len(batch))
        shard = draft.replace(folder / f"{_checksum(joined, draft)}.npy")
    finally:
        draft.unlink(missing_ok=True)
    with atomic_path(shard.with_suffix(".keys")) as temporary:
        temporary.write_bytes(joined)
    return shard


def _checksum(joined_keys: bytes, shard: Path) -> str:
    with shard.open("rb") as file:
        return hashlib.file_digest(file, lambda: xxhash.xxh3_128(joined_keys)).hexdigest()
