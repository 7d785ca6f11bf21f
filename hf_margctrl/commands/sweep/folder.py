"""A sweep's folder. It belongs to one dataset and model; the methods, trials and seeds may change."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.api.record import PATH_FLAGS, data_digest
from hf_margctrl.commands.sweep.study import STUDY_FORMAT
from hf_margctrl.commands.sweep.trials import shared_flags
from hf_margctrl.errors import InputError
from hf_margctrl.files import write_json
from hf_margctrl.settings.sweep import SweepSettings
from hf_margctrl.settings.training import PLAN_FLAGS
from hf_margctrl.training.preparation import Prepared

IDENTITY_FILE = "study.json"


def study_identity(settings: SweepSettings, prepared: Prepared, rules: Sequence[str]) -> dict[str, Any]:
    """What all runs of a study share. It holds no path, so that it is the same on every machine."""
    # The flags that override presets are part of each run's key instead.
    flags = shared_flags(settings)
    return {name: value for name, value in flags.items() if name not in (*PATH_FLAGS, *PLAN_FLAGS)} | {
        "model": prepared.describe()["model"]["name"],
        "data": data_digest(prepared.raw_splits.values()),
        "select": list(rules),
        "format_version": STUDY_FORMAT,
    }


def claim_folder(folder: Path, identity: Mapping[str, Any], overwrite: bool) -> None:
    try:
        stored = json.loads((folder / IDENTITY_FILE).read_bytes())
    except (OSError, ValueError):
        stored = None
    if stored == identity:
        return
    if isinstance(stored, dict) and not overwrite:
        changed = sorted(key for key in {*stored, *identity} if stored.get(key) != identity.get(key))
        raise InputError(
            f"{folder} holds a sweep that differs in: {', '.join(changed)}. Choose another --output_dir, or pass "
            "--overwrite_output_dir."
        )
    try:
        write_json(folder / IDENTITY_FILE, identity)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another --output_dir.") from error
