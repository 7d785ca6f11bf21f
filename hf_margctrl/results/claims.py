"""One writer at a time in an output folder. A claim is a locked file there, so it lapses when its process dies."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from hf_margctrl.errors import FolderInUse, InputError, explaining_lack_of_room
from hf_margctrl.results.replacing import undo_killed_replacements

CLAIM_PREFIX = ".in-use-"
CLAIM_MODE = 0o666  # so that another user can tell when it has lapsed
# Two that arrive together see each other, so each steps back for a random time and looks again.
ATTEMPTS, LONGEST_PAUSE_SECONDS = 6, 0.05


@contextmanager
def claimed(folder: Path | None, team: str | None = None) -> Iterator[None]:
    """Keep other writers out of `folder`, but for those of the same `team`. If nothing is written, none is left."""
    with explaining_lack_of_room(), ExitStack() as held:
        if folder is not None:
            if folder.exists() and not folder.is_dir():
                raise InputError(f"--output_dir {folder} is a file. Choose a folder.")
            for missing in reversed(list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))):
                held.callback(_remove_if_empty, missing)
            try:
                held.enter_context(_claim(folder, team or uuid.uuid4().hex))
            except (PermissionError, NotADirectoryError, FileExistsError) as error:
                raise InputError(
                    f"Cannot write to {folder} ({error.strerror}). Choose another --output_dir."
                ) from error
        yield


def is_claim(path: Path) -> bool:
    return path.name.startswith(CLAIM_PREFIX)


def _claim(folder: Path, team: str) -> ExitStack:
    prefix = f"{CLAIM_PREFIX}{team}-"
    for _ in range(ATTEMPTS):
        claim = folder / f"{prefix}{uuid.uuid4().hex}"
        # A rival may remove the empty folder, or take a claim that is not yet locked for a lapsed one.
        with ExitStack() as held, suppress(Timeout, FileNotFoundError):
            folder.mkdir(parents=True, exist_ok=True)
            held.callback(claim.unlink, missing_ok=True)
            with suppress(NotImplementedError):  # a file system without locks must still take runs
                held.enter_context(FileLock(claim, timeout=0, mode=CLAIM_MODE))
            others = [path for path in folder.iterdir() if is_claim(path) and path != claim and _is_held(path)]
            if claim.exists() and all(path.name.startswith(prefix) for path in others):
                if not others:
                    undo_killed_replacements(folder)
                return held.pop_all()
        time.sleep(random.SystemRandom().uniform(0, LONGEST_PAUSE_SECONDS))
    raise FolderInUse(f"Another run is writing to {folder}. Wait for it to end, or choose another --output_dir.")


def _is_held(claim: Path) -> bool:
    """One that has lapsed is removed."""
    try:
        with FileLock(claim, timeout=0, mode=CLAIM_MODE):
            pass
    except (Timeout, PermissionError):
        return True
    except NotImplementedError:
        return False
    claim.unlink(missing_ok=True)
    return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
