"""The commands' defaults, suited to what is trained. `results.json` records those that a run used."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.methods.choice import Choice
from hf_margctrl.methods.declaration import rare_classes

REGIME_PRESETS: dict[str, dict[str, Any]] = {
    # A high constant rate keeps the decision threshold moving, and frequent evaluations let validation pick one.
    "head": {
        "optim": "adam",
        "learning_rate": 1e-2,
        "weight_decay": 2e-3,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "per_device_train_batch_size": 128,
        "per_device_eval_batch_size": 4096,
        "num_train_epochs": 20,
        "eval_strategy": "steps",
        "eval_steps": 0.01,
        "balance": "none",
    },
    "image": {
        "weight_decay": 0.05,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.1,
        "per_device_train_batch_size": 64,
        "per_device_eval_batch_size": 64,
        "num_train_epochs": 10,
        "eval_strategy": "epoch",
        "balance": "class",
        "augment": True,
    },
    "text": {
        "weight_decay": 0.01,
        "warmup_steps": 0.06,
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 64,
        "num_train_epochs": 3,
        "eval_strategy": "steps",
        "eval_steps": 0.2,
        "balance": "none",
    },
    # The paper's setting for its linear task: full batches of up to 1,024 rows.
    "scratch": {
        "optim": "adam",
        "learning_rate": 1e-2,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "per_device_train_batch_size": 1024,
        "per_device_eval_batch_size": 4096,
        "num_train_epochs": 20,
        "eval_strategy": "steps",
        "eval_steps": 0.025,
        "balance": "none",
    },
}
# A fitted head leaves the body less to learn.
AFTER_A_FITTED_HEAD: dict[str, dict[str, Any]] = {"image": {"num_train_epochs": 5}, "text": {}}
TOP_BLOCKS: dict[str, dict[str, Any]] = {
    "image": {
        "augment": False,
        "num_train_epochs": 1,
        "per_device_train_batch_size": 32,
        "eval_strategy": "steps",
        "eval_steps": 0.25,
    },
    "text": {"num_train_epochs": 2, "eval_steps": 0.25},
}
# A small dataset gets more epochs, so that it has at least this many steps.
FEWEST_STEPS = {"head": 600, "image": 100, "text": 150, "scratch": 1500}
FEWEST_STEPS_AFTER_A_FIT = 75
# A repair starts from a model that knows the task, and should move it no further than it must.
REPAIR_EPOCHS, FEWEST_REPAIR_STEPS = {"text": 2, "image": 3}, 60
# Behind BatchNorm only a step's size relative to the weights matters, and checkpoints differ tenfold in weight scale.
STEP_PER_WEIGHT_SCALE = 0.005
LORA_LEARNING_RATE = 5e-4
VIT_RATE, TOP_BLOCK_RATE = 2e-5, 2e-4  # the fewer blocks share the work, the further each must move
# Past this ratio of largest to smallest class, unbalanced training risks never predicting the smallest.
SEVERE_IMBALANCE = 5


def preset_for(prepared: Prepared, choice: Choice, given: Collection[str] = ()) -> dict[str, Any]:
    """TrainingArguments, `balance`, `augment` and hyperparameters, in one mapping. The user sets those `given`."""
    regime = prepared.regime
    preset = dict(REGIME_PRESETS[regime])
    if regime in ("image", "text"):
        preset["learning_rate"] = _fine_tuning_rate(prepared)
        preset |= AFTER_A_FITTED_HEAD[regime] if prepared.fits_head else {}
        preset |= TOP_BLOCKS[regime] if prepared.train_layers else {}
    sizes = [size for size in prepared.class_sizes if size]
    preset |= _margins(prepared, choice, sizes, given)
    if max(sizes) > SEVERE_IMBALANCE * min(sizes):
        preset["balance"] = "class"
    steps_per_epoch = math.ceil(len(prepared.raw_splits["train"]) / preset["per_device_train_batch_size"])
    fewest = FEWEST_STEPS_AFTER_A_FIT if prepared.fits_head else FEWEST_STEPS[regime]
    preset["num_train_epochs"] = max(preset["num_train_epochs"], math.ceil(fewest / steps_per_epoch))
    if network := prepared.blueprint.network:
        preset |= network.presets
    if prepared.keeps_head and regime in REPAIR_EPOCHS:
        preset["num_train_epochs"] = max(REPAIR_EPOCHS[regime], math.ceil(FEWEST_REPAIR_STEPS / steps_per_epoch))
    for part in reversed(choice.parts):
        preset |= part.presets.get(regime, {})
        preset |= network.method_presets.get(part.name, {}) if network else {}
    if prepared.task.is_multi_label and preset.get("optim") == "adam" and "weight_decay" in preset:
        preset["weight_decay"] /= len(prepared.task.label_names)  # it is coupled to a loss that is a mean over labels
    if regime != "head" and prepared.raw_splits["train"].inputs.is_changed_by_padding:
        preset["per_device_eval_batch_size"] = 1
    return preset


def _margins(prepared: Prepared, choice: Choice, sizes: list[int], given: Collection[str]) -> dict[str, Any]:
    loss = choice.loss
    if prepared.regime == "scratch" or not loss.when_pretrained or loss.hyperparameters.keys() & given:
        return {}
    balances = choice.method is loss and any(rare_classes(sizes))  # a procedure has its own way to weigh rows
    return {**loss.when_pretrained, **({"balance": "class"} if balances else {})}


def _fine_tuning_rate(prepared: Prepared) -> float:
    model = prepared.example_model
    if prepared.mode == "lora":
        return LORA_LEARNING_RATE
    if prepared.regime == "text":
        return 1e-4 if getattr(model.config, "hidden_size", 768) < 512 else 3e-5
    if not any(hasattr(module, "running_mean") for module in model.modules()):
        return max(TOP_BLOCK_RATE / prepared.train_layers, VIT_RATE) if prepared.train_layers else VIT_RATE
    scales = [
        module.weight.detach().square().mean().sqrt() for module in model.modules() if isinstance(module, nn.Conv2d)
    ]
    return float(f"{STEP_PER_WEIGHT_SCALE * torch.stack(scales).median():.1g}")
