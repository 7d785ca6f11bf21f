"""The training arguments that make a run faster without changing what it learns."""

import os
from typing import Any

import torch

from hf_margctrl.data.rows import needs_loader_processes
from hf_margctrl.training.preparation import Prepared

# An estimate, from a minute to compile an image model and up to a third saved on each step.
IMAGES_THAT_REPAY_COMPILING = 750_000
MOST_LOADER_PROCESSES = 8


def fast_arguments(prepared: Prepared, rows_to_train: float) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    if prepared.regime == "text":
        arguments["train_sampling_strategy"] = "group_by_length"
    if prepared.device.type != "cuda" or prepared.regime == "head" or not prepared.task.modality.keeps_a_gpu_busy:
        return arguments
    arguments["accelerator_config"] = {"non_blocking": True}
    arguments["bf16"] = torch.cuda.is_bf16_supported(including_emulation=False)
    if prepared.task.modality.has_fixed_image_shape:
        torch.backends.cudnn.benchmark = True
        if rows_to_train >= IMAGES_THAT_REPAY_COMPILING and not prepared.train_layers:
            arguments["torch_compile"] = True
    return arguments


def loader_processes(prepared: Prepared) -> int:
    """On a CPU the cores are better spent on the model, and images that are on the GPU need no loading."""
    if prepared.device.type == "cpu" or not needs_loader_processes(prepared.splits["train"]):
        return 0
    return min(MOST_LOADER_PROCESSES, (os.cpu_count() or 2) // 2)
