"""How a run's settings are written down: for `results.json`, for repeating it, and for recognising it."""

import dataclasses
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from hf_margctrl.api.run.plan import RunPlan
from hf_margctrl.data.batches import Rows
from hf_margctrl.settings.flags import as_flags, changed_flags
from hf_margctrl.settings.run import RunSettings

# These say where a run goes and what it shows, not what it learns.
INCIDENTAL = (
    "output_dir",
    "overwrite_output_dir",
    "resume_from_checkpoint",
    "push_to_hub",
    "disable_tqdm",
    "report_to",
    "card_examples",
    "discover",
    "cue_names",
    "zero_shot_model",
    "heat_maps",
)
INCIDENTAL_PREFIXES = ("hub_", "save_", "logging_", "dataloader_", "per_device_eval_")
PATH_FLAGS = ("dataset", "data_dir", "train_file", "validation_file", "test_file", "model", "counter_examples")


def essential(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name not in INCIDENTAL and not name.startswith(INCIDENTAL_PREFIXES)
    }


def _without_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """A path is cut to its last part, because results and cards get published."""
    values = dict(values)
    for name in PATH_FLAGS:
        if values.get(name) and Path(values[name]).exists():
            values[name] = Path(values[name]).resolve().name
    for name in {"shortcut", "not_shortcut"} & {name for name in values if values[name]}:
        values[name] = [re.sub(r"^(found|family):.*[/\\](?=[^#])", r"\1:", spec) for spec in values[name]]
    for name in ("loss", "method"):
        if isinstance(values.get(name), str):
            values[name] = re.split(r"[/\\]", values[name])[-1]
    return essential(values)


def resolved_settings(settings: RunSettings, plan: RunPlan) -> dict[str, Any]:
    flags = {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(settings) if "help" in field.metadata
    }
    chosen = {"balance": plan.balance, "augment": plan.augment, "select": plan.select}
    return _without_paths(flags) | essential(plan.arguments) | chosen | plan.hyperparameters


def data_digest(splits: Iterable[Rows]) -> str:
    digest = xxhash.xxh3_128()
    for rows in splits:
        digest.update(b"".join(rows.inputs.content_keys()) + rows.known_labels.tobytes())
        if rows.attributes:
            digest.update(rows.attributes.rows.tobytes() + rows.attributes.members.tobytes())
    return digest.hexdigest()


def chosen_flags(settings: RunSettings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their defaults."""
    flags = changed_flags(settings, type(settings))
    if flags.get("loss") == "erm" and not (settings.shortcut or settings.counter_examples):
        del flags["loss"]
    return _without_paths(flags) | essential(given)


def command_line(settings: RunSettings, given: Mapping[str, Any]) -> str:
    return shlex.join(["hf-margctrl", settings.command, *as_flags(chosen_flags(settings, given))])
