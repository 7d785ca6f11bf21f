"""LoRA adapters on any classifier."""

from collections.abc import Collection
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from hf_margctrl.errors import InputError


def with_lora(model: nn.Module, fresh_modules: Collection[str], rank: int, fixed: Collection[str] = ()) -> Any:
    """Adapt every pretrained linear or ungrouped convolutional layer. Fresh layers train, and are saved, whole."""
    from peft import LoraConfig, get_peft_model

    adaptable = {
        name: module
        for name, module in model.named_modules()
        if name not in fresh_modules and (isinstance(module, nn.Linear | Conv1D) or _is_plain_convolution(module))
        if getattr(module, "groups", 1) == 1
        and not any(f"{name}.".startswith(f"{name_fixed}.") for name_fixed in fixed)
        and not isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear)
    }
    if not adaptable:
        raise InputError("This model has no layer that LoRA can adapt. Use --train_layers or --freeze_backbone.")
    config = LoraConfig(
        r=rank,
        lora_alpha=rank,
        # A pattern, because PEFT matches a list by endings, and "conv1" would bring in every block's "conv1".
        target_modules="|".join(name.replace(".", r"\.") for name in adaptable),
        modules_to_save=list(fresh_modules),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in adaptable.values()),
    )
    return get_peft_model(model, config)


def _is_plain_convolution(module: nn.Module) -> bool:
    """timm's own kinds pad their input or standardise their weights, which an adapter does not follow."""
    return type(module) is nn.Conv2d
