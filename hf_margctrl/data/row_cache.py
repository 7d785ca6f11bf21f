"""A disk cache of one array for each row, found by the row's content.

Rows are stored in shards that are written whole and never changed. A killed run therefore keeps its finished shards,
and a new split or an added file computes only the rows that are new. Processes that want the same rows each claim
the next free shard, which shares out the work with no message between them, and so with no process to wait for in vain.
"""

import hashlib
import json
import logging
import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xxhash
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from hf_margctrl.data.cache_limit import Use
from hf_margctrl.data.processes import n_processes
from hf_margctrl.data.progress import progress
from hf_margctrl.files import atomic_path, cache_folder

logger = logging.getLogger(__name__)

KEY_BYTES = 16
SHARE_OF_FREE_MEMORY, MOST_BYTES_IN_MEMORY = 0.2, 400_000_000
ROWS_AT_ONCE = 8192
BLOCK_BYTES = 1 << 20
SMALLEST_SHARD = 512
MOST_NEW_SHARDS, MOST_MAPPED = 128, 256  # each mapped shard holds a file descriptor
SHARDS_OF_A_PROCESS, WHOLE_BATCHES = 8, 16


def content_key(content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(content)


def room_for(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array to fill: in memory if it fits easily, and otherwise mapped from a file that goes when it does."""
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes <= min(SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available, MOST_BYTES_IN_MEMORY):
        return np.empty(shape, dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        # The space is claimed now, because a write through the map meets a full disk as a crash rather than an error.
        file.writelines(bytes(BLOCK_BYTES) for _ in range(0, n_bytes, BLOCK_BYTES))
        file.flush()
        return np.memmap(file, dtype, "r+", shape=shape)


def gathered(blocks: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Blocks of so many rows in all, one after another in `room_for`."""
    whole, start = np.empty(0), 0
    for block in blocks:
        whole = whole if start else room_for((n_rows, *block.shape[1:]), block.dtype)
        whole[start : start + len(block)] = block
        start += len(block)
    return whole


def in_blocks(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`work(rows)`, for work that treats each row alone, without large arrays in memory."""
    starts = range(0, max(len(rows), 1), ROWS_AT_ONCE)
    return gathered((work(rows[start : start + ROWS_AT_ONCE]) for start in starts), len(rows))


class CachedRows:
    """Memory-mapped rows, indexed like an array."""

    def __init__(
        self, paths: list[Path], shard_of_row: np.ndarray, offset_of_row: np.ndarray, use: Use | None = None
    ) -> None:
        self._paths, self._shard_of_row, self._offset_of_row, self._use = paths, shard_of_row, offset_of_row, use
        self._shard = lru_cache(MOST_MAPPED)(lambda number: np.load(paths[number], mmap_mode="r"))
        self.shape = (len(shard_of_row), *self._shard(0).shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned loader process maps the files again; pickling a memory map would copy all of it.
        return CachedRows, (self._paths, self._shard_of_row, self._offset_of_row)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.copy(rows, np.empty)

    def copy(self, rows: np.ndarray, allocate: Callable[..., np.ndarray] = room_for) -> np.ndarray:
        gathered, shards = allocate((len(rows), *self.shape[1:]), self._shard(0).dtype), self._shard_of_row[rows]
        for number in np.unique(shards).tolist():
            places = np.flatnonzero(shards == number)
            gathered[places] = self._shard(number)[self._offset_of_row[rows[places]]]
        return gathered


def folder_for(kind: str, recipe: Any) -> Path:
    return cache_folder() / kind / xxhash.xxh3_128_hexdigest(json.dumps(recipe, sort_keys=True, default=str).encode())


def cached_rows(
    kind: str, recipe: Any, keys: Sequence[bytes], compute: Callable[[np.ndarray], Iterable[np.ndarray]]
) -> CachedRows:
    """The rows with these content keys. `recipe` is all else that decides a row's value.

    `compute` gets the indices of rows that are not stored, and yields their values in order, a batch at a time.
    """
    shards = _Shards(folder_for(kind, recipe), set(keys))
    places = shards.look()
    missing = np.array(sorted({key: row for row, key in enumerate(keys) if key not in places}.values()), dtype=int)
    size = _shard_size(len(keys))
    parts = [missing[start : start + size] for start in range(0, len(missing), size)]
    with progress(f"Caching {kind}", "row", total=len(missing), quiet=not parts) as bar:
        for waits in (False, True):
            for rows in parts:
                if keys[rows[0]] not in places or (waits and any(keys[row] not in places for row in rows)):
                    with suppress(Timeout):
                        shards.fill([keys[row] for row in rows], rows, compute, waits, bar)
    shard_numbers: dict[Path, int] = {}
    shard_of_row = np.array([shard_numbers.setdefault(places[key][0], len(shard_numbers)) for key in keys])
    return CachedRows(list(shard_numbers), shard_of_row, np.array([places[key][1] for key in keys]), shards.use)


def n_missing(kind: str, recipe: Any, keys: Iterable[bytes]) -> int:
    """Without checking the shards that have the others."""
    wanted = set(keys)
    for key_file in _key_files_with(wanted, folder_for(kind, recipe)):
        with suppress(FileNotFoundError):
            wanted.difference_update(_keys_in(key_file.read_bytes()))
    return len(wanted)


def _key_files_with(wanted: set[bytes], folder: Path, left_out: Collection[str] = ()) -> list[Path]:
    """An audit asks for a few rows at a time, so each file is read once, and the starts of its keys are kept."""
    known, listed = _key_starts(folder), [entry.name for entry in os.scandir(folder)] if folder.is_dir() else []
    names = sorted(name for name in listed if name.endswith(".keys") and name[0] != "." and name not in left_out)
    for name in set(names) - known.keys():
        known[name] = _starts_of(b"")
        with suppress(FileNotFoundError):
            known[name] = _starts_of((folder / name).read_bytes())
    is_wanted = np.isin(
        np.concatenate([_starts_of(b""), *(known[name] for name in names)]), _starts_of(b"".join(wanted))
    )
    ends = np.cumsum([len(known[name]) for name in names])
    return [folder / names[number] for number in np.unique(np.searchsorted(ends, np.flatnonzero(is_wanted), "right"))]


@lru_cache(maxsize=8)
def _key_starts(folder: Path) -> dict[str, np.ndarray]:
    return {}


def _starts_of(joined: bytes) -> np.ndarray:
    return np.frombuffer(joined, np.uint32, len(joined) // KEY_BYTES * 4)[::4].copy()


def _keys_in(joined: bytes) -> Iterator[bytes]:
    return (joined[start : start + KEY_BYTES] for start in range(0, len(joined), KEY_BYTES))


def _shard_size(n_rows: int) -> int:
    """It goes by all the rows, so that a process that comes late cuts those that are left as the others did."""
    size = max(SMALLEST_SHARD, n_rows // MOST_NEW_SHARDS)
    if n_processes() == 1:
        return size
    return min(size, WHOLE_BATCHES * math.ceil(n_rows / (WHOLE_BATCHES * SHARDS_OF_A_PROCESS * n_processes())))


class _Shards:
    """One folder of the cache, and where the `wanted` rows are in it."""

    def __init__(self, folder: Path, wanted: set[bytes]) -> None:
        self._folder, self._wanted, self.use = folder, wanted, Use()
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._seen: set[str] = set()
        (folder / "claims").mkdir(parents=True, exist_ok=True)
        for draft in folder.glob("claims/*.draft"):
            with suppress(Timeout), FileLock(draft.with_suffix(""), blocking=False):
                draft.unlink(missing_ok=True)  # left by a kill

    def look(self) -> dict[bytes, tuple[Path, int]]:
        """Take in the shards that are new. The same dict is returned each time."""
        for key_file in _key_files_with(self._wanted, self._folder, self._seen):
            with suppress(FileNotFoundError):  # another process found it damaged
                self._take_in(key_file)
        return self._places

    def fill(
        self,
        keys: list[bytes],
        rows: np.ndarray,
        compute: Callable[[np.ndarray], Iterable[np.ndarray]],
        waits: bool,
        bar: tqdm,
    ) -> None:
        claim = self._folder / "claims" / keys[0].hex()
        with FileLock(claim, blocking=waits):
            n_known = len(self._places)
            self.look()
            bar.update(len(self._places) - n_known)
            if new := [number for number, key in enumerate(keys) if key not in self._places]:
                self._write([keys[number] for number in new], compute(rows[new]), claim.with_suffix(".draft"), bar)

    def _take_in(self, key_file: Path) -> None:
        joined, shard = key_file.read_bytes(), key_file.with_suffix(".npy")
        keys = enumerate(_keys_in(joined))
        useful = {key: (shard, offset) for offset, key in keys if key in self._wanted and key not in self._places}
        if not useful or (shard.exists() and _checksum(joined, shard) == shard.stem):
            if useful:
                with suppress(PermissionError):  # another user's
                    os.utime(shard)
            self._places.update(useful)
            self._seen.add(key_file.name)
        else:
            logger.warning("The cache file %s is damaged. Its rows will be computed again.", shard)
            key_file.unlink()
            shard.unlink(missing_ok=True)

    def _write(self, keys: list[bytes], batches: Iterable[np.ndarray], draft: Path, bar: tqdm) -> None:
        joined = b"".join(keys)
        try:
            with draft.open("wb") as file:
                for batch in batches:
                    if file.tell() == 0:
                        shape = (len(keys), *batch.shape[1:])
                        header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(batch.tobytes())
                    bar.update(len(batch))
            shard = draft.replace(self._folder / f"{_checksum(joined, draft)}.npy")
        finally:
            draft.unlink(missing_ok=True)
        with atomic_path(shard.with_suffix(".keys")) as temporary:
            temporary.write_bytes(joined)
        self._seen.add(name := shard.with_suffix(".keys").name)
        _key_starts(self._folder)[name] = _starts_of(joined)
        self._places.update({key: (shard, offset) for offset, key in enumerate(keys)})
        self.use.has_written(shard)


def _checksum(joined_keys: bytes, shard: Path) -> str:
    with shard.open("rb") as file:
        return hashlib.file_digest(file, lambda: xxhash.xxh3_128(joined_keys)).hexdigest()
