"""The training arguments that make a run faster without changing what it learns."""

import importlib.util
import multiprocessing
import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.data.processes import n_processes
from hf_margctrl.data.rows import needs_loader_processes
from hf_margctrl.methods.choice import Choice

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
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    # The flag would override `accelerate launch --mixed_precision fp16`.
    arguments["bf16"] = has_bf16 and os.environ.get("ACCELERATE_MIXED_PRECISION", "no") in ("no", "bf16")
    if prepared.task.modality.has_fixed_image_shape:
        torch.backends.cudnn.benchmark = True
        # The estimate is for GPUs with bf16, and Triton does not run on the oldest of the others.
        repays = rows_to_train >= IMAGES_THAT_REPAY_COMPILING and has_bf16 and not prepared.train_layers
        if repays and not lacking_to_compile():
            arguments["torch_compile"] = True
    return arguments


def replays_steps(choice: Choice, arguments: Mapping[str, Any]) -> bool:
    """Whether a compiled step can be a CUDA graph, which overwrites its outputs: it must be one pass of one model."""
    is_one_pass = choice.method.loss_function and arguments.get("gradient_accumulation_steps", 1) == 1
    return bool(is_one_pass) and n_processes() == 1 and "torch_compile_backend" not in arguments


def lacking_to_compile() -> str | None:
    """What this machine lacks to compile for a GPU. Triton builds a Python extension in C when it is first used."""
    if sys.platform != "linux" or importlib.util.find_spec("triton") is None:
        return "Triton"
    if not any(shutil.which(name) for name in (os.environ.get("CC") or "gcc", "clang")):
        return "a C compiler"
    return None if Path(sysconfig.get_path("include"), "Python.h").exists() else "Python's headers"


def loader_processes(prepared: Prepared) -> int:
    """On a CPU the cores are better spent on the model, and images that are on the GPU need no loading."""
    if prepared.device.type == "cpu" or not needs_loader_processes(prepared.splits["train"]):
        return 0
    # A spawned process starts anew at every epoch and evaluation, and only on Linux can it be sent device tensors.
    if sys.platform != "linux" or multiprocessing.get_start_method(allow_none=True) == "spawn":
        return 0
    return min(MOST_LOADER_PROCESSES, (os.cpu_count() or 2) // 2)
