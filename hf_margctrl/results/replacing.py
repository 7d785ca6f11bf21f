"""Putting a run into its folder whole or not at all, so that a failed save costs an earlier run nothing."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_margctrl.errors import InputError, explaining_lack_of_room
from hf_margctrl.files import write_json
from hf_margctrl.results.stored import RESULTS_FILE, read_results
from hf_margctrl.results.written import note_written, set_aside_users_files

WORK_PREFIX = ".replacing-"
NEW, OLD, SWAPPED_FILE = "new", "old", "swapped.json"


@contextmanager
def replacing_run(folder: Path, users: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder for a run's files. If the block succeeds, they take the place of the run in `folder`.

    `users` are those of them that the user has edited.
    """
    replaces = (folder / RESULTS_FILE).exists()
    with explaining_lack_of_room(f"The earlier run in {folder} is still whole." if replaces else ""):
        folder.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(prefix=WORK_PREFIX, dir=folder))
        try:
            (work / NEW).mkdir()
            yield work / NEW
            if replaces:
                _flush(work / NEW)
            _swap(work, folder, users)
        finally:
            _clear_up(work, folder)


def undo_killed_replacements(folder: Path) -> None:
    """Only for one who has the folder alone."""
    for work in folder.glob(f"{WORK_PREFIX}*"):
        _clear_up(work, folder)


def _flush(draft: Path) -> None:
    """A network disk may say only now that it is full."""
    for path in filter(Path.is_file, draft.iterdir()):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _swap(work: Path, folder: Path, users: Collection[str]) -> None:
    """`results.json` leaves first and arrives last, so a folder that has one never holds parts of two runs."""
    names = [path.name for path in (work / NEW).iterdir() if path.is_file()]
    note_written(work / NEW, set(names) - set(users), before=folder)
    names = _results_last(names)
    if in_the_way := [name for name in names if (folder / name).is_dir()]:
        raise InputError(f"{folder / in_the_way[0]} is a folder, where the run needs a file. Move it away.")
    (work / OLD).mkdir()
    write_json(work / SWAPPED_FILE, names)
    replaced = _results_last([*names, *_files_of_run(folder)])
    set_aside_users_files(folder, replaced)
    for name in reversed(replaced):
        if (folder / name).is_file():
            (folder / name).replace(work / OLD / name)
    for name in names:
        (work / NEW / name).replace(folder / name)


def _clear_up(work: Path, folder: Path) -> None:
    """Take back a swap that did not reach its end. If this is cut short in turn, it can be run again."""
    if (work / SWAPPED_FILE).exists() and (work / NEW / RESULTS_FILE).exists():
        for name in json.loads((work / SWAPPED_FILE).read_bytes()):
            if (folder / name).exists() and not (work / NEW / name).exists():
                (folder / name).rename(work / NEW / name)
        for name in _results_last(path.name for path in (work / OLD).iterdir()):
            (work / OLD / name).rename(folder / name)
    (work / SWAPPED_FILE).unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)


def _results_last(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (name == RESULTS_FILE, name))


def _files_of_run(folder: Path) -> list[str]:
    try:
        return [Path(name).name for name in read_results(folder).get("files", [])]
    except InputError:
        return []
