"""Folding a PEFT adapter into its base model, where it can be."""

from typing import Any

from hf_margctrl.compat import forget_adapter


def is_adapter(model: Any) -> bool:
    return hasattr(model, "peft_config")


def merged(model: Any) -> Any:
    """The plain model. An adapter that changes no weight, such as a tuned prompt, stays as it is."""
    if not is_adapter(model):
        return model
    from peft import PeftModel

    if not isinstance(model, PeftModel):
        return _merged_in_place(model)
    if model.active_peft_config.is_prompt_learning:
        return model
    try:
        return _merged_in_place(model.merge_and_unload())  # some kinds leave their head wrapped
    except NotImplementedError:
        return model
    except AttributeError:  # PEFT takes any module with a `base_layer`, such as timm's DLA, for one of its own
        return _merged_in_place(model.get_base_model())


def train_adapter_alone(model: Any) -> None:
    for name, weight in model.named_parameters():
        weight.requires_grad_(model.active_adapter in name.split("."))


def leave_room_for_prompt(model: Any, tokenizer: Any) -> None:
    """A tuned prompt takes up some of the model's positions."""
    n_virtual = getattr(model.active_peft_config, "num_virtual_tokens", 0) if is_adapter(model) else 0
    if n_virtual and (n_positions := getattr(model.config, "max_position_embeddings", 0)) > 0:
        tokenizer.model_max_length = min(tokenizer.model_max_length, n_positions - n_virtual - 2)


def _merged_in_place(model: Any) -> Any:
    """For an adapter that transformers put into the model itself, as `from_pretrained` and `pipeline` do."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, ModulesToSaveWrapper):
            model.set_submodule(name, module.unload_and_optionally_merge_module(True, False, None))
        elif isinstance(module, BaseTunerLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    forget_adapter(model)
    return model
