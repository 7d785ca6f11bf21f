"""How a run's settings are written down: for `results.json`, for repeating it, and for recognising it."""

import dataclasses
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from hf_margctrl.data.batches import Rows
from hf_margctrl.training.arguments import as_flags
from hf_margctrl.training.plan import RunPlan
from hf_margctrl.training.preparation import Prepared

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
)
INCIDENTAL_PREFIXES = ("hub_", "save_", "logging_", "dataloader_", "per_device_eval_")
PATH_FLAGS = ("dataset", "data_dir", "train_file", "validation_file", "test_file", "model")


def essential(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name not in INCIDENTAL and not name.startswith(INCIDENTAL_PREFIXES)
    }


def _flag_values(settings: Any) -> dict[str, Any]:
    """A path is cut to its last part, because results and cards get published."""
    values = {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(settings) if "help" in field.metadata
    }
    for name in PATH_FLAGS:
        if values[name] and Path(values[name]).exists():
            values[name] = Path(values[name]).resolve().name
    return essential(values)


def resolved_settings(prepared: Prepared, plan: RunPlan) -> dict[str, Any]:
    chosen = {"balance": plan.balance, "augment": plan.augment, "select": plan.select}
    return _flag_values(prepared.settings) | essential(plan.arguments) | chosen | plan.hyperparameters


def data_digest(splits: Iterable[Rows]) -> str:
    digest = xxhash.xxh3_128()
    for rows in splits:
        digest.update(b"".join(rows.inputs.content_keys()) + rows.known_labels.tobytes())
        if rows.attributes:
            digest.update(rows.attributes.rows.tobytes() + rows.attributes.members.tobytes())
    return digest.hexdigest()


def _chosen_flags(settings: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults = _flag_values(type(settings)())
    return {flag: value for flag, value in _flag_values(settings).items() if value != defaults[flag]} | essential(given)


def run_identity(prepared: Prepared, given: Mapping[str, Any], n_processes: int) -> dict[str, Any]:
    """It leaves defaults out, so that a later release, with more flags or other presets, still knows the run."""
    data = data_digest(prepared.raw_splits[name] for name in ("train", "validation"))
    return _chosen_flags(prepared.settings, given) | {"data": data, "processes": n_processes}


def command_line(name: str, settings: Any, given: Mapping[str, Any]) -> str:
    return shlex.join(["hf-margctrl", name, *as_flags(_chosen_flags(settings, given))])


def describe_inputs(prepared: Prepared) -> dict[str, Any]:
    """The `model` and `dataset` entries of `results.json`."""
    task, blueprint = prepared.task, prepared.blueprint
    described = (
        "name",
        "hub_id",
        "kind",
        "label_names",
        "group_columns",
        "group_mode",
        "notes",
        "warnings",
        "skipped_rows",
    )
    return {
        "model": {
            "name": blueprint.hub_id or Path(blueprint.name).resolve().name,
            "hub_id": blueprint.hub_id,
            "mode": "adapter" if getattr(prepared.settings, "adapter_only", False) else prepared.mode,
            "pipeline_tag": f"{task.kind}-classification" if blueprint.pretrained else None,
        },
        "dataset": {name: getattr(task, name) for name in described},
    }
