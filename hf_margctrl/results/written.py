"""Which files of a folder hf-margctrl wrote, and nobody has changed since. Only those are ever replaced."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import xxhash

from hf_margctrl.errors import InputError
from hf_margctrl.files import write_json
from hf_margctrl.results.stored import CARD_FILE, PREDICTIONS_FILE, REPORT_FILE, RESULTS_FILE, read_results

logger = logging.getLogger(__name__)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def note_written(folder: Path, names: Iterable[str], before: Path | None = None) -> None:
    """In the folder's `results.json`, beside what is known of it or of the folder `before`, where they are to go."""
    written = _checksums(before or folder) | {name: checksum(folder / name) for name in sorted(names)}
    written.pop(RESULTS_FILE, None)
    write_json(folder / RESULTS_FILE, json.loads((folder / RESULTS_FILE).read_bytes()) | {"checksums": written})


def users_files(folder: Path, names: Iterable[str]) -> list[str]:
    """Those of these names that the user has written or changed."""
    known = _checksums(folder)

    def is_ours(name: str) -> bool:
        return name in known and (name == RESULTS_FILE or known[name] == checksum(folder / name))

    return [name for name in names if (folder / name).is_file() and not is_ours(name)]


def refuse_users_files(folder: Path, names: Iterable[str], overwrite: bool, inputs: Iterable[Any] = ()) -> None:
    """Before the work that would write these. What the work reads is not even moved."""
    theirs = users_files(folder, names)
    read = {Path(given).expanduser().resolve() for given in inputs if isinstance(given, str | os.PathLike)}
    if name := next((name for name in theirs if (folder / name).resolve() in read), None):
        raise InputError(f"This run would replace {folder / name}, which it reads. Choose another --output_dir.")
    if theirs and not overwrite:
        raise InputError(
            f"{folder} holds {', '.join(theirs)}, which this run would replace. Choose another --output_dir, or pass "
            "--overwrite_output_dir to have them renamed."
        )


def set_aside_users_files(folder: Path, names: Iterable[str]) -> None:
    for name in users_files(folder, names):
        set_aside(folder / name)


def set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    logger.warning("%s is not as hf-margctrl wrote it, so it is kept as %s.", path, kept.name)


def _checksums(folder: Path) -> dict[str, str]:
    """A run that stored none lists its files. Of those, only the card is meant to be edited."""
    try:
        results = read_results(folder)
    except InputError:
        return {}
    listed = () if "checksums" in results else {PREDICTIONS_FILE, REPORT_FILE, *results.files} - {CARD_FILE}
    trusted = {name: checksum(folder / name) for name in listed if (folder / name).is_file()}
    return results.get("checksums", trusted) | {RESULTS_FILE: ""}
