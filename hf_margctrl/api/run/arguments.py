"""Reading the flags that go on to `TrainingArguments`."""

import argparse
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NoReturn

import torch
from accelerate import PartialState
from transformers import HfArgumentParser, TrainingArguments
from transformers.hf_argparser import string_to_bool

from hf_margctrl.data.processes import n_processes
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import Hardware
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.training import TrainingSettings
from hf_margctrl.trainers.compat import use_one_gpu

logger = logging.getLogger(__name__)

POSITIVE = (
    "learning_rate",
    "num_train_epochs",
    "per_device_train_batch_size",
    "per_device_eval_batch_size",
    "gradient_accumulation_steps",
)
# Flags of TrainingArguments whose job the commands do themselves.
REPLACED = {"metric_for_best_model": "--select", "greater_is_better": "--select", "label_names": "--label_names"}


class _Parser(HfArgumentParser):
    def add_argument(self, *names: str, **options: Any) -> Any:
        if options.get("type") is string_to_bool:  # so that --hub_private_repo needs no value either
            options |= {"nargs": "?", "const": True}
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.")


@cache
def _parser() -> _Parser:
    return _Parser(TrainingArguments, allow_abbrev=False)


def given_arguments(flags: Sequence[str], values: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Only the arguments that the user gave, as flags or as values, so that presets can fill in the rest."""
    names = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    unset = object()
    parsed = _parser().parse_args(list(flags), argparse.Namespace(**dict.fromkeys(names, unset)))
    given = {name: value for name, value in vars(parsed).items() if value is not unset} | dict(values or {})
    for name, value in given.items():
        if name in REPLACED:
            raise InputError(f"--{name} has no effect here. Use {REPLACED[name]}.")
        if name in POSITIVE and not value > 0:
            raise InputError(f"--{name} must be above 0, not {value}.")
    given.pop("load_best_model_at_end", None)  # always done, in memory
    for interval in ("eval", "save"):
        if f"{interval}_steps" in given:
            given.setdefault(f"{interval}_strategy", "steps")
    if n_processes() > 1 and not torch.accelerator.is_available():
        given["use_cpu"] = True  # or each process would believe that it is the only one
    _refuse_sharding(given)
    return given


def _refuse_sharding(given: dict[str, Any]) -> None:
    """The commands select weights in memory, refit heads and write their report from one process's whole model."""
    if given.get("fsdp") and given.get("use_cpu") and n_processes() > 1:
        logger.warning("--fsdp has no effect on the CPU: each process holds the whole model.")
        given.pop("fsdp")
    for name in ("FSDP", "DeepSpeed"):
        if given.get(name.lower()) or os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
            raise InputError(
                f"The commands need the whole model in each process, and {name} shards it. Leave it out of the flags "
                "and of Accelerate's config: `accelerate launch --multi_gpu` uses every GPU, and --lora or "
                "--train_layers need less memory. To shard a model, use a Trainer class such as SDTrainer."
            )


def join_processes(given: Mapping[str, Any]) -> PartialState:
    """Connect the processes of `accelerate launch`, before any of them looks at the output folder."""
    placement = ("use_cpu", "ddp_backend", "ddp_timeout")
    return make_arguments({name: given[name] for name in placement if name in given}, quietly=False).distributed_state


def make_arguments(values: Mapping[str, Any], *, quietly: bool = True) -> TrainingArguments:
    try:
        arguments = TrainingArguments(**values)
    except (ValueError, TypeError) as error:
        raise InputError(f"The training arguments are not valid: {error}") from error
    use_one_gpu(arguments, quietly=quietly)
    return arguments


def hardware_for(settings: TrainingSettings, given: Mapping[str, Any]) -> Hardware:
    """Answers are kept where the backbone is one that other runs meet too."""
    has_threshold = any(getattr(settings, name, False) for name in ("sets_threshold", "tune_threshold"))
    return Hardware(
        bool(given.get("use_cpu")),
        given.get("per_device_eval_batch_size"),
        may_round=settings.fast_path and not has_threshold,
        keeps_answers=isinstance(settings, RepairSettings) or settings.freeze_backbone,
    )
