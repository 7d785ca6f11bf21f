"""The rows that a model has seen, by their hashes. They stay on this machine, and keep those rows out of its tests."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from hf_margctrl.files import atomic_path, cache_folder

SEEN_FILE = "seen_rows.npz"
UNSEEN, SELECTED_ON, TRAINED_ON = range(3)


@dataclass(frozen=True)
class Seen:
    kind: str
    columns: list[str]  # of the input, as the user called them
    selected_on: np.ndarray
    trained_on: np.ndarray

    @classmethod
    def of(cls, model: Any) -> "Seen | None":
        """For a run's folder, a Hub id that was pushed from here, or the model of a result."""
        if not isinstance(model, str | os.PathLike):
            model = model.model if hasattr(model, "preprocess") else model  # a pipeline's
            if (remembered := getattr(model, "seen_rows", None)) or not (model := getattr(model, "name_or_path", None)):
                return remembered
        folder = Path(model).expanduser()
        if not (path := folder / SEEN_FILE if folder.exists() else _kept_for(str(model))).is_file():
            return None
        with np.load(path) as stored:
            return cls(str(stored["kind"]), stored["columns"].tolist(), stored["selected_on"], stored["trained_on"])

    def write(self, folder: Path) -> None:
        np.savez(folder / SEEN_FILE, **vars(self))

    def levels(self, hashes: np.ndarray) -> np.ndarray:
        return np.select(
            [np.isin(hashes, self.trained_on), np.isin(hashes, self.selected_on)], [TRAINED_ON, SELECTED_ON]
        )

    def after(self, earlier: "Seen | None") -> "Seen":
        """With the rows of the model that this one was made from."""
        if earlier is None:
            return self
        both: dict[str, Any] = {
            name: np.union1d(getattr(self, name), getattr(earlier, name)) for name in ("selected_on", "trained_on")
        }
        return replace(self, **both)


def keep_for_hub_id(folder: Path, hub_id: str) -> None:
    if (folder / SEEN_FILE).is_file():
        with atomic_path(_kept_for(hub_id)) as temporary:
            shutil.copyfile(folder / SEEN_FILE, temporary)


def _kept_for(hub_id: str) -> Path:
    return cache_folder() / "pushed" / f"{quote(hub_id.casefold(), safe='')}.npz"
