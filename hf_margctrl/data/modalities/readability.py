"""Finding every unreadable file before training. Readable ones are remembered, so the next run only looks them up."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow.compute as pc
import xxhash

from hf_margctrl.data.progress import progress
from hf_margctrl.data.source import Source
from hf_margctrl.data.values import Column, is_blank
from hf_margctrl.errors import InputError
from hf_margctrl.files import atomic_path, cache_folder

logger = logging.getLogger(__name__)

BATCH_ROWS = 64
MOST_THREADS = 16
MOST_FAULTS_SHOWN = 50


class FileKind(Protocol):
    name: str
    flag: str
    noun: str

    def fault(self, content: bytes) -> str | None: ...


def check_files(
    files: Column, rows: np.ndarray, source: Source, kind: FileKind, *, skip: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each file's content, and which of `rows` are unreadable. Unless `skip`, those are refused.

    It is None where rows cannot be left out.
    """
    paths, contents = pc.struct_field(files, "path").to_pylist(), pc.struct_field(files, "bytes")
    is_file = is_blank(contents)
    keys = {row: _file_key(paths[row]) if is_file[row] else _hash(f"{source.version} {row}") for row in rows.tolist()}
    origin = f"{kind.name} {source.name} {sorted(str(folder.resolve()) for folder in source.folders.values())}"
    memory_file = cache_folder() / "readable" / f"{_hash(origin):016x}.bin"
    remembered = _recall(memory_file) if source.version or is_file.all() else {}

    def examine(batch: list[int]) -> list[int | str]:
        return [_hash_or_fault(paths[row] if is_file[row] else contents[row].as_py(), kind) for row in batch]

    unknown = [row for row, key in keys.items() if key not in remembered]
    batches = [unknown[start : start + BATCH_ROWS] for start in range(0, len(unknown), BATCH_ROWS)]
    faults = {}
    pool = ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1))
    try:
        results = chain.from_iterable(pool.map(examine, batches))
        with progress(f"Checking {kind.noun}s", "file", results, len(unknown)) as bar:
            for row, result in zip(unknown, bar, strict=True):
                if isinstance(result, str):
                    faults[row] = f"{paths[row] or f'the {kind.noun} in data row {row + 1}'}: {result}"
                else:
                    remembered[keys[row]] = result
    finally:
        pool.shutdown(cancel_futures=True)
        if unknown:
            _remember(memory_file, {key: remembered[key] for key in keys.values() if key in remembered})

    if faults:
        _report(list(faults.values()), len(rows), memory_file.with_suffix(".txt"), kind, skip)
    hashes, is_unreadable = np.zeros(len(files), dtype=np.uint64), np.zeros(len(files), dtype=bool)
    hashes[rows] = [remembered.get(key, 0) for key in keys.values()]
    is_unreadable[list(faults)] = True
    return hashes, is_unreadable


def _hash(content: str | bytes) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(content))


def _file_key(path: str) -> int:
    try:
        state = os.stat(path)  # noqa: PTH116 (a Path for each row would take longer than the call)
    except (OSError, ValueError):
        return 0
    return _hash(f"{path} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}")


def _hash_or_fault(file: str | bytes, kind: FileKind) -> int | str:
    if isinstance(file, str):
        try:
            if not Path(file).is_file():
                return "there is no such file"
            file = Path(file).read_bytes()
        except OSError as error:
            return str(error.strerror)
    return kind.fault(file) or _hash(file)


def _recall(path: Path) -> dict[int, int]:
    try:
        pairs = np.fromfile(path, dtype=np.uint64).reshape(-1, 2)
        return dict(zip(pairs[:, 0].tolist(), pairs[:, 1].tolist(), strict=True))
    except (OSError, ValueError):
        return {}


def _remember(path: Path, hashes: dict[int, int]) -> None:
    try:
        with atomic_path(path) as temporary:
            np.array(list(hashes.items()), dtype=np.uint64).tofile(temporary)
    except OSError as error:
        logger.warning("Cannot write to %s (%s), so the files will be checked again.", path.parent, error)


def _report(faults: list[str], n_files: int, list_file: Path, kind: FileKind, skip: bool | None) -> None:
    lines = [f"{len(faults):,} of {n_files:,} {kind.noun}s cannot be read:", *faults[:MOST_FAULTS_SHOWN]]
    if len(faults) > MOST_FAULTS_SHOWN:
        try:
            list_file.write_text("\n".join(faults) + "\n", encoding="utf-8")
            lines.append(f"and {len(faults) - MOST_FAULTS_SHOWN:,} more; all are listed in {list_file}")
        except OSError:
            lines += faults[MOST_FAULTS_SHOWN:]
    message = "\n  ".join(lines)
    if len(faults) == n_files:
        raise InputError(
            f"{message}\nRelative paths start at their table's folder. Check them, or name the input with "
            f"{kind.flag} or --text_column."
        )
    if not skip:
        raise InputError(f"{message}\nReplace or remove them{', or pass --skip_unreadable' * (skip is not None)}.")
    logger.warning("%s", message)
