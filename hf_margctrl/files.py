"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def give_usual_permissions(folder: Path) -> None:
    """safetensors writes weights for their owner alone. They get what any new file in the folder would."""
    sample = folder / f".{uuid.uuid4().hex}"
    sample.touch()
    mode = sample.stat().st_mode
    sample.unlink()
    for path in folder.rglob("*.safetensors"):
        with suppress(OSError):  # some file systems have no permissions
            path.chmod(mode)


def cache_folder() -> Path:
    """Where decoded images and features are kept. It can be deleted whenever nothing is running."""
    if chosen := os.environ.get("HF_MARGCTRL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hf_margctrl"


def scratch_folder() -> Path:
    """A new folder in the cache, for what the user has not asked to keep."""
    (parent := cache_folder() / "scratch").mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="unsaved-", dir=parent))  # an audit names a model by its folder
