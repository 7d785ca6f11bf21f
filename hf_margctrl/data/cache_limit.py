"""Keeping the cache within its size, by giving up the shards that were used longest ago."""

import math
import os
import uuid
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_margctrl.errors import InputError
from hf_margctrl.files import cache_folder

LIMIT_VARIABLE, DEFAULT_GB = "HF_MARGCTRL_CACHE_GB", 20
SHARE_BETWEEN_LOOKS = 0.01  # of the limit. An audit writes a hundred tiny shards, and a look lists them all
_bytes_until_look = Counter[Path]()


class Use:
    """For as long as this lives, no process gives up a shard that has been touched since it was made."""

    def __init__(self) -> None:
        self._limit = _limit_in_bytes()
        (folder := cache_folder() / "uses").mkdir(parents=True, exist_ok=True)
        start = folder / f"{uuid.uuid4().hex}.start"  # whose time is by the clock that the shards' are
        (lock := FileLock(start.with_suffix(".lock"), thread_local=False)).acquire()
        start.touch()
        weakref.finalize(self, _end, start, lock, os.getpid())

    def has_written(self, shard: Path) -> None:
        _bytes_until_look[root := cache_folder()] -= shard.stat().st_size
        if _bytes_until_look[root] < 0:
            _bytes_until_look[root] = int(SHARE_BETWEEN_LOOKS * self._limit)
            _shrink(root, self._limit)


def _limit_in_bytes() -> float:
    with suppress(ValueError):
        if 0 <= (gigabytes := float(os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB)) < math.inf:
            return gigabytes * 1e9
    raise InputError(
        f"{LIMIT_VARIABLE} is {os.environ[LIMIT_VARIABLE]!r}. Set it to a number of gigabytes, such as 50."
    )


def _end(start: Path, lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # and not a loader that was forked from it
        lock.release()
        _forget(start)


def _forget(start: Path) -> None:
    for file in (start, start.with_suffix(".lock")):
        with suppress(OSError):
            file.unlink()


def _shrink(root: Path, limit: float) -> None:
    states = {}
    for keys in root.glob("*/*/[!.]*.keys"):  # only the cache's own shards have these
        with suppress(FileNotFoundError):
            states[keys] = keys.with_suffix(".npy").stat()
    if (excess := sum(state.st_size for state in states.values()) - limit) <= 0:
        return
    in_use_since = min(map(_start_if_living, root.glob("uses/*.start")), default=math.inf)
    for keys in sorted(states, key=lambda keys: states[keys].st_mtime):
        with suppress(OSError):  # another process was quicker, or Windows has it mapped
            if excess > 0 and (shard := keys.with_suffix(".npy")).stat().st_mtime < in_use_since:
                keys.unlink()
                shard.unlink()
                excess -= states[keys].st_size


def _start_if_living(start: Path) -> float:
    with suppress(OSError):
        try:
            with FileLock(start.with_suffix(".lock"), blocking=False):
                _forget(start)  # its process was killed
        except Timeout:
            return start.stat().st_mtime
    return math.inf
