"""A training run's folder: never replaced unasked, and continued when the same command is run again."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import xxhash

from hf_margctrl.errors import FolderInUse, InputError
from hf_margctrl.files import write_json
from hf_margctrl.results.claims import claimed, is_claim
from hf_margctrl.results.stored import CARD_FILE, PREDICTIONS_FILE, refuse_finished_run
from hf_margctrl.results.written import refuse_users_files, set_aside

UNFINISHED_FILE = "unfinished_run.json"
UNFINISHED_VERSION = 1
# Checkpoints, and the stored first stages of methods that have them.
WORK_IN_PROGRESS = re.compile(r"checkpoint-\d+|_stage-[0-9a-f]+|_stage_biased_\d+|\.saving-.+")
# Where a run works while the folder holds checkpoints that are not its own.
APART_PREFIX = "unfinished-"
CLASHING_FILES = (
    *(CARD_FILE, PREDICTIONS_FILE, "curves.png", "config.json", "model.safetensors", "adapter_config.json"),
    *("adapter_model.safetensors", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json"),
)


@dataclass(frozen=True)
class NewFolderIn:
    """As an `output_dir`: a folder that is named after the run, and replaces nothing."""

    parent: Path


def refuse_finished(path: Path, overwrite: bool) -> None:
    """The check that needs no data, so that it can come first."""
    if not any(map(_unfinished, _places(path))):
        refuse_finished_run(path, overwrite)


class RunFolder:
    """`identity` is the run's flags, preset, first weights and data.

    Only a run with the same identity may be continued.
    """

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path, self.identity = path, json.loads(json.dumps(identity, default=str))

    @classmethod
    def unused(cls, parent: Path, name: str, identity: Mapping[str, Any], held: ExitStack) -> "RunFolder":
        """The first folder in `parent` that is new, or holds this same run stopped. `held` keeps the claim on it."""
        stem = re.sub(r"[^\w+.-]+", "-", name)
        folders = (cls(Path(parent, stem if number == 1 else f"{stem}-{number}"), identity) for number in count(1))
        return next(folder for folder in folders if folder._claim_if_unused(held))

    @property
    def can_continue(self) -> bool:
        return _unfinished(self.work) == self.identity != {}

    @cached_property
    def work(self) -> Path:
        """Where its checkpoints go. Those of the run that it replaces stay as they are until it is whole."""
        apart = self.path / (
            APART_PREFIX + xxhash.xxh3_64_hexdigest(json.dumps(self.identity, sort_keys=True).encode())
        )
        is_taken = any(self.path.glob("checkpoint-*")) or any(_work_in_progress(self.path))
        return apart if apart.exists() or (is_taken and _unfinished(self.path) != self.identity) else self.path

    def refuse_if_taken(self, overwrite: bool, inputs: Iterable[Any] = ()) -> None:
        if not self.can_continue:
            refuse_finished_run(self.path, overwrite)
        if not (self.can_continue or overwrite):
            self._refuse_other_work()
        refuse_users_files(self.path, CLASHING_FILES, overwrite or self.can_continue, inputs)

    def begin(self) -> None:
        try:
            write_json(self.work / UNFINISHED_FILE, {"format_version": UNFINISHED_VERSION, "identity": self.identity})
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another --output_dir.") from error

    def finish(self, keep_checkpoints: bool) -> None:
        """Only now does the work of a run that was replaced go. Another tool's checkpoints stay."""
        unfinished = _work_in_progress(self.work)
        for place in _places(self.path):
            is_stopped_run = bool(_unfinished(place))
            for path in _work_in_progress(place):
                is_ours = is_stopped_run or path.name.startswith(("_", ".")) or (path / "manifest.json").exists()
                if is_ours and not (keep_checkpoints and path in unfinished):
                    shutil.rmtree(path)
            (place / UNFINISHED_FILE).unlink(missing_ok=True)
        for path in unfinished if keep_checkpoints and self.work != self.path else ():
            if (self.path / path.name).exists():
                set_aside(self.path / path.name)
            path.rename(self.path / path.name)
        for place in _places(self.path)[1:]:
            with suppress(OSError):
                place.rmdir()

    def _refuse_other_work(self) -> None:
        cure = "Choose another --output_dir, or pass --overwrite_output_dir."
        for place in _places(self.path):
            if not (found := [path.name for path in _work_in_progress(place)]):
                continue
            if not (stored := _unfinished(place)):
                raise InputError(f"{place} holds {', '.join(found)}, which this run would replace. {cure}")
            if "preset" not in stored:
                raise InputError(
                    f"{place} holds a run that an earlier release began, with other presets. Finish it with that "
                    f"release, or use its last checkpoint as it is: `hf_margctrl.load_model` reads one. {cure}"
                )
            changed = sorted(key for key in stored | self.identity if stored.get(key) != self.identity.get(key))
            raise InputError(f"{place} holds an unfinished run that differs in: {', '.join(changed)}. {cure}")

    def _claim_if_unused(self, held: ExitStack) -> bool:
        if self.can_continue or not self.path.exists():
            with suppress(FolderInUse), ExitStack() as claim:
                claim.enter_context(claimed(self.path))
                if self.can_continue or all(map(is_claim, self.path.iterdir())):  # another may have come first
                    held.enter_context(claim.pop_all())
                    return True
        return False


def _places(folder: Path) -> list[Path]:
    return [folder, *folder.glob(APART_PREFIX + "[0-9a-f]" * 16)]


def _unfinished(place: Path) -> dict[str, Any]:
    """The identity of the run that was stopped there."""
    try:
        return dict(json.loads((place / UNFINISHED_FILE).read_bytes())["identity"])
    except (OSError, ValueError, KeyError):
        return {}


def _work_in_progress(place: Path) -> list[Path]:
    return [path for path in place.glob("*") if WORK_IN_PROGRESS.fullmatch(path.name) and path.is_dir()]
