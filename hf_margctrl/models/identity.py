"""What tells one model from another in the caches."""

from typing import Any

import torch
import xxhash

from hf_margctrl.models.heads import ONE_CLASS, SEVERAL_LABELS, THRESHOLDS

UNIMPORTANT_CONFIG = ("id2label", "label2id", "label_names", "num_classes", "_name_or_path", "transformers_version")


def identity_of(model: Any) -> list[Any]:
    digest = xxhash.xxh3_128()
    for tensor in model.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    config = {
        key: value for key, value in model.config.to_diff_dict().items() if key not in (*UNIMPORTANT_CONFIG, THRESHOLDS)
    }
    if config.get("problem_type") == SEVERAL_LABELS:  # the features are the same either way
        config["problem_type"] = ONE_CLASS
    return [type(model).__name__, digest.hexdigest(), config]
