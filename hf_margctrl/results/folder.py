"""A training run's folder: never replaced unasked, and continued when the same command is run again."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from hf_margctrl.errors import FolderInUse, InputError
from hf_margctrl.files import write_json
from hf_margctrl.results.claims import claimed, is_claim
from hf_margctrl.results.stored import refuse_finished_run

UNFINISHED_FILE = "unfinished_run.json"
UNFINISHED_VERSION = 1
# Checkpoints, and the stored first stages of methods that have them.
WORK_IN_PROGRESS = ("checkpoint-*", "_stage*", ".saving-*")
CLASHING_FILES = ("README.md", "config.json", "model.safetensors", "adapter_config.json", "tokenizer.json")


@dataclass(frozen=True)
class NewFolderIn:
    """As an `output_dir`: a folder that is named after the run, and replaces nothing."""

    parent: Path


def refuse_finished(path: Path, overwrite: bool) -> None:
    """The check that needs no data, so that it can come first."""
    if not (path / UNFINISHED_FILE).exists():
        refuse_finished_run(path, overwrite)


class RunFolder:
    """`identity` is the run's flags and data. Only a run with the same identity may be continued."""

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
        return self._unfinished().get("identity") == self.identity

    @property
    def stored_preset(self) -> dict[str, Any] | None:
        """A run goes on with the preset that it began with, even if a later release has another."""
        return self._unfinished()["preset"] if self.can_continue else None

    @property
    def stored_ways(self) -> dict[str, Any] | None:
        """Its checkpoints fit only the model that it began with."""
        return self._unfinished() if self.can_continue else None

    def refuse_if_taken(self, overwrite: bool) -> None:
        if self.can_continue:
            return
        refuse_finished_run(self.path, overwrite)
        if overwrite:
            return
        cure = "Choose another --output_dir, or pass --overwrite_output_dir."
        stored = self._unfinished().get("identity")
        if stored is not None and self._work_in_progress():
            changed = sorted(key for key in stored | self.identity if stored.get(key) != self.identity.get(key))
            raise InputError(f"{self.path} holds an unfinished run that differs in: {', '.join(changed)}. {cure}")
        in_the_way = [*self._work_in_progress(), *(self.path / name for name in CLASHING_FILES)]
        if stored is None and (found := [path.name for path in in_the_way if path.exists()]):
            raise InputError(f"{self.path} holds {', '.join(found)}, which this run would replace. {cure}")

    def begin(self, preset: Mapping[str, Any], ways: Mapping[str, Any]) -> None:
        try:
            if not self.can_continue:
                self._remove_work_in_progress()
                record = {"format_version": UNFINISHED_VERSION, "identity": self.identity, "preset": preset}
                write_json(self.path / UNFINISHED_FILE, record | dict(ways))
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Choose another --output_dir.") from error

    def finish(self, keep_checkpoints: bool) -> None:
        (self.path / UNFINISHED_FILE).unlink(missing_ok=True)
        if not keep_checkpoints:
            self._remove_work_in_progress()

    def _claim_if_unused(self, held: ExitStack) -> bool:
        if self.can_continue or not self.path.exists():
            with suppress(FolderInUse), ExitStack() as claim:
                claim.enter_context(claimed(self.path))
                if self.can_continue or all(map(is_claim, self.path.iterdir())):  # another may have come first
                    held.enter_context(claim.pop_all())
                    return True
        return False

    def _unfinished(self) -> dict[str, Any]:
        try:
            return json.loads((self.path / UNFINISHED_FILE).read_bytes())
        except (OSError, ValueError):
            return {}

    def _work_in_progress(self) -> list[Path]:
        return [path for pattern in WORK_IN_PROGRESS for path in self.path.glob(pattern) if path.is_dir()]

    def _remove_work_in_progress(self) -> None:
        for path in self._work_in_progress():
            shutil.rmtree(path)
