"""Folding a PEFT adapter into its base model, where it can be."""

from typing import Any

from hf_margctrl.compat import merged_in_place


def is_adapter(model: Any) -> bool:
    return hasattr(model, "peft_config")


def base_of(model: Any) -> str | None:
    """The Hub id or folder of the model that an adapter is loaded onto."""
    return next(iter(model.peft_config.values())).base_model_name_or_path if is_adapter(model) else None


def merged(model: Any) -> Any:
    """The plain model. An adapter that changes no weight, such as a tuned prompt, stays as it is."""
    if not is_adapter(model):
        return model
    from peft import PeftModel

    if not isinstance(model, PeftModel):
        return merged_in_place(model)
    if model.active_peft_config.is_prompt_learning:
        return model
    try:
        return merged_in_place(model.merge_and_unload())  # some kinds leave their head wrapped
    except NotImplementedError:
        return model
    except AttributeError:  # PEFT takes any module with a `base_layer`, such as timm's DLA, for one of its own
        return merged_in_place(model.get_base_model())


def train_adapter_alone(model: Any) -> None:
    for name, weight in model.named_parameters():
        weight.requires_grad_(model.active_adapter in name.split("."))


def leave_room_for_prompt(model: Any, tokenizer: Any) -> None:
    """A tuned prompt takes up some of the model's positions."""
    n_virtual = getattr(model.active_peft_config, "num_virtual_tokens", 0) if is_adapter(model) else 0
    if n_virtual and (n_positions := getattr(model.config, "max_position_embeddings", 0)) > 0:
        tokenizer.model_max_length = min(tokenizer.model_max_length, n_positions - n_virtual - 2)
