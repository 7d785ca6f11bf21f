"""One run's resolved settings, and the trainer that they make."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback

from hf_margctrl.api.run.arguments import make_arguments
from hf_margctrl.api.run.fast_path import fast_arguments, loader_processes, replays_steps
from hf_margctrl.api.run.half_precision import FrozenWeightsInBf16
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.presets import preset_for
from hf_margctrl.data.rows import set_augmentation
from hf_margctrl.errors import InputError
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.choice import Choice
from hf_margctrl.report.progress import ProgressBar
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.support.checkpoints import SaveAfterEpochEvaluation, SaveByTheClock
from hf_margctrl.trainers.support.trackers import new_trackers

# The papers' optimisers, which TrainingArguments has no name for.
OPTIMISERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "adam": (torch.optim.Adam, {"fused": True}),
    "sgd_momentum": (torch.optim.SGD, {"momentum": 0.9}),
}
COMMON_ARGUMENTS: dict[str, Any] = {
    "seed": 0,
    "report_to": "none",
    "logging_steps": 0.02,
    # The filter would hide a divergence, and makes every step wait for the GPU.
    "logging_nan_inf_filter": False,
    "save_total_limit": 1,
    "disable_tqdm": False,
}


@dataclass(frozen=True)
class RunPlan:
    choice: Choice
    hyperparameters: dict[str, Any]
    arguments: dict[str, Any]  # of TrainingArguments, but `optim` may also be one of OPTIMISERS, and `lr_drops`
    balance: str
    augment: bool
    select: str


def plan_run(
    prepared: Prepared,
    choice: Choice,
    given: Mapping[str, Any],
    select: str | None = None,
    preset: Mapping[str, Any] | None = None,
) -> RunPlan:
    """Presets, overridden by `given`: hyperparameters, TrainingArguments, `balance`, `augment` and `lr_drops`.

    Whatever would make the run fail is refused here, before `prepared` does its long work.
    """
    # A preset's drops belong to the schedule that is being replaced.
    no_drops: dict[str, Any] = {"lr_drops": []} if "lr_scheduler_type" in given else {}
    values = COMMON_ARGUMENTS | dict(preset or preset_for(prepared, choice, given)) | no_drops | dict(given)
    if prepared.fast_path:
        by_steps = values.get("max_steps", 0) * values["per_device_train_batch_size"]
        fast = fast_arguments(
            prepared, max(by_steps, 0) or values["num_train_epochs"] * len(prepared.raw_splits["train"])
        )
        values = fast | ({"bf16": False} if values.get("fp16") else {}) | values
        if fast.get("torch_compile") and values["torch_compile"] and replays_steps(choice, values):
            values = {"torch_compile_mode": "reduce-overhead"} | values
    hyperparameters = {name: values.pop(name) for name in choice.hyperparameters if name in values}
    balance, augment = values.pop("balance"), values.pop("augment", False)
    has_groups = prepared.raw_splits["validation"].attributes is not None
    rule = select or ("worst-group" if has_groups else "label-balanced")
    plan = RunPlan(choice, hyperparameters, values, balance, augment, rule)
    _check(prepared, plan, classes_for_groups=select in ("label-balanced", "worst-class"))
    return plan


def _check(prepared: Prepared, plan: RunPlan, classes_for_groups: bool) -> None:
    method = plan.choice.method
    if prepared.task.is_pairs and not method.takes_pairs:
        able = ", ".join(name for name, other in METHODS.items() if other.takes_pairs)
        raise InputError(f"{method.title} needs classes, which pairs of answers do not have. Use one of: {able}.")
    needed = {
        "train": "--balance group" if plan.balance == "group" else method.needs == "training groups" and method.title,
        "validation": "--select worst-group"
        if plan.select == "worst-group"
        else method.needs == "validation groups" and not classes_for_groups and method.title,
    }
    for split, user in needed.items():
        if user and prepared.raw_splits[split].attributes is None:
            raise InputError(
                f"{user} needs group labels on the {split} split, which has none. Name their columns with "
                "--group_columns, or choose what needs none: --loss sd, --balance class, --select label-balanced."
            )
    configs = plan.choice.configs(plan.hyperparameters)
    method.trainer_class().check_plan(prepared.example_model, configs["method_config"], prepared.regime)
    _loss_of(plan, prepared)
    new_trackers(make_arguments(_stock_arguments(plan) | {"output_dir": tempfile.gettempdir()}).report_to)


def _loss_of(plan: RunPlan, prepared: Prepared) -> ConfiguredLoss:
    configs = plan.choice.configs(plan.hyperparameters)
    return ConfiguredLoss(configs.get("loss_config", configs["method_config"]), prepared.class_names)


def _stock_arguments(plan: RunPlan) -> dict[str, Any]:
    stock = {name: value for name, value in plan.arguments.items() if not (name == "optim" and value in OPTIMISERS)}
    stock.pop("lr_drops", None)
    return {"save_strategy": "no"} | stock


def build_trainer(prepared: Prepared, plan: RunPlan, output_dir: str) -> GroupTrainer:
    """A trainer with a new model. Without a `save_strategy` in the plan it saves checkpoints by the clock."""
    splits = prepared.splits
    set_augmentation(splits["train"], plan.augment)
    loading = {
        "dataloader_num_workers": loader_processes(prepared),
        "dataloader_pin_memory": prepared.device.type == "cuda",
    }
    arguments = make_arguments(loading | _stock_arguments(plan) | {"output_dir": output_dir})
    uses_groups = plan.choice.method.needs == "training groups"
    model = prepared.new_model(arguments.seed, "group" if uses_groups else plan.balance, _loss_of(plan, prepared))
    if prepared.fast_path and prepared.task.modality.has_fixed_image_shape and prepared.device.type == "cuda":
        model.to(memory_format=torch.channels_last)
    is_mostly_frozen = prepared.mode in ("lora", "layers") and not plan.choice.method.tunes_itself
    halves = is_mostly_frozen and (arguments.bf16 or os.environ.get("ACCELERATE_MIXED_PRECISION") == "bf16")
    trainer = plan.choice.method.trainer_class()(
        callbacks=[FrozenWeightsInBf16(model)] if halves else None,
        model=model,
        args=arguments,
        train_dataset=splits["train"],
        eval_dataset=splits["validation"],
        optimizer_cls_and_kwargs=_optimiser(plan, arguments),
        balance=plan.balance,
        select=None if plan.select == "last" else plan.select,
        **plan.choice.trainer_keywords(plan.hyperparameters),
    )
    trainer.lr_drops, trainer.ends_in_full_precision = plan.arguments.get("lr_drops", ()), True
    for stock_display in (ProgressCallback, PrinterCallback):
        trainer.pop_callback(stock_display)
    if not arguments.disable_tqdm:
        trainer.add_callback(ProgressBar(plan.choice.title))
    if "save_strategy" not in plan.arguments:
        trainer.add_callback(SaveByTheClock())
        trainer.add_callback(trainer.pop_callback(SaveAfterEpochEvaluation))  # it must see the clock's decision
    return trainer


def _optimiser(plan: RunPlan, arguments: Any) -> tuple[Any, dict[str, Any]] | None:
    if plan.arguments.get("optim") not in OPTIMISERS:
        return None
    optimiser, options = OPTIMISERS[plan.arguments["optim"]]
    if optimiser is torch.optim.Adam:
        options = options | {"betas": (arguments.adam_beta1, arguments.adam_beta2), "eps": arguments.adam_epsilon}
    return optimiser, options | {"lr": arguments.learning_rate}
