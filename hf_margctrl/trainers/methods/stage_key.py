"""A hash of everything that a first stage's result depends on."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import xxhash
from transformers import set_seed

from hf_margctrl.data.batches import Rows
from hf_margctrl.trainers.support.user_data import ExampleInputs

STAGE_VERSION = 1
HASHED_BATCH = 64
# These say where a run goes and what it shows, not what it learns.
INCIDENTAL_ARGUMENTS = ("output_dir", "run_name", "resume_from_checkpoint", "disable_tqdm", "greater_is_better")
INCIDENTAL_PREFIXES = ("hub_", "save_", "log", "eval_", "per_device_eval_", "local_", "trackio_")


def stage_key(stage: Any, purpose: Any, read_splits: Iterable[Rows]) -> str:
    """`stage` is the untrained trainer. It may move the random generators."""
    digest = xxhash.xxh3_64()
    arguments = {
        name: value
        for name, value in stage.args.to_dict().items()
        if name not in INCIDENTAL_ARGUMENTS and not name.startswith(INCIDENTAL_PREFIXES)
    }
    if not (stage.args.fp16 or stage.args.bf16) and (precision := stage.accelerator.mixed_precision) != "no":
        arguments[precision] = True  # the launcher's
    config = getattr(stage.model, "config", None)
    trained = [name for name, weight in stage.model.named_parameters() if weight.requires_grad]
    settings = [
        STAGE_VERSION,
        purpose,
        arguments,
        stage.args.world_size,
        stage.optimizer_cls_and_kwargs,
        config.to_dict() if config is not None and hasattr(config, "to_dict") else None,
        str(stage.model),
        [module.scaling for module in stage.model.modules() if hasattr(module, "lora_A")],
        trained,
    ]
    _add(digest, settings)
    for tensor in stage.model.state_dict().values():
        _add(digest, tensor)
    for rows in read_splits:
        _add_rows(digest, rows)
    return digest.hexdigest()


def _add_rows(digest: Any, rows: Rows) -> None:
    inputs = rows.inputs
    digest.update(rows.known_labels.tobytes())
    if isinstance(inputs, ExampleInputs):
        # Only the batches themselves tell what a user's dataset, transform and collator make.
        set_seed(0)
        for start in range(0, len(rows), HASHED_BATCH):
            for value in inputs.fetch(rows.positions[start : start + HASHED_BATCH]).values():
                _add(digest, value)
        return
    digest.update(b"".join(inputs.content_keys()) + rows.positions.tobytes())
    _add(digest, [inputs.recipe(), getattr(inputs, "augment", None)])


def _add(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        digest.update(value.tobytes())
    elif torch.is_tensor(value):
        digest.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    else:
        digest.update(json.dumps(value, default=repr).encode())
