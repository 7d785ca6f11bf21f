"""What tells one model from another in the caches."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import xxhash
from transformers.utils import SAFE_WEIGHTS_NAME

from hf_margctrl.compat import file_if_present
from hf_margctrl.data.row_cache import folder_for
from hf_margctrl.files import write_text
from hf_margctrl.models.heads import MAX_LENGTH, ONE_CLASS, SEVERAL_LABELS, THRESHOLDS

UNIMPORTANT_CONFIG = ("id2label", "label2id", "label_names", "num_classes", "_name_or_path", "transformers_version")


def weights_digest(model: Any) -> str:
    digest = xxhash.xxh3_128()
    for tensor in model.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def identity_of(model: Any) -> list[Any]:
    config = {
        key: value
        for key, value in model.config.to_diff_dict().items()
        if key not in (*UNIMPORTANT_CONFIG, THRESHOLDS, MAX_LENGTH)
    }
    if config.get("problem_type") == SEVERAL_LABELS:  # the features are the same either way
        config["problem_type"] = ONE_CLASS
    return [type(model).__name__, weights_digest(model), config]


def remembered_identity(name: str, config: Any, load: Callable[[], Any]) -> str:
    """Of a pretrained model. It is loaded only if its weights are sharded, or their file is new or has changed."""

    def read() -> str:
        return folder_for("identities", identity_of(load())).name

    if not (weights := file_if_present(name, SAFE_WEIGHTS_NAME, None)):
        return read()
    path, state = Path(weights).resolve(), Path(weights).stat()
    memory = folder_for("identities", [path, state.st_size, state.st_mtime_ns, state.st_ctime_ns, config.to_dict()])
    if not memory.exists():
        write_text(memory, read())
    return memory.read_text(encoding="utf-8")
