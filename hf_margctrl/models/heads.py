"""The last layer of any classifier: finding it, reading what enters it, and editing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.calibration import Calibration
from hf_margctrl.metrics.cells import cell_classes
from hf_margctrl.metrics.sides import SIDES

Head = nn.Linear | nn.Conv2d
ONE_CLASS, SEVERAL_LABELS = "single_label_classification", "multi_label_classification"  # a config's problem types
THRESHOLDS = "decision_thresholds"  # in a config: by class or label, the probability from which it is predicted
COMPARES = "compares_answers"  # on a model, while it reads pairs of them
MAX_LENGTH = "max_input_length"  # in a config: the tokens or seconds at which its inputs were cut


def logits_of(outputs: Any) -> torch.Tensor:
    """The logits in a model's output, when it was called without labels."""
    if torch.is_tensor(outputs):
        return outputs
    return outputs["logits"] if isinstance(outputs, dict) else outputs[0]


def compares(model: nn.Module) -> bool:
    return getattr(model, COMPARES, False)


def class_names_of(model: nn.Module) -> list[str] | None:
    """The names of a model's classes, of which a head with one logit has two. None where it has no config."""
    if compares(model):
        return list(SIDES)
    config = getattr(model, "config", None)
    id2label = getattr(config, "id2label", None)
    if not id2label:
        return None
    if len(id2label) == 1:
        (name,) = map(str, id2label.values())  # as in `pipeline()`, the logit is that of its name
        return getattr(config, "class_names", None) or (
            ["LABEL_0", "LABEL_1"] if name == "LABEL_0" else cell_classes([name])
        )
    return [str(id2label[key]) for key in sorted(id2label, key=int)]


def has_several_labels(model: nn.Module) -> bool:
    config = getattr(model, "config", None)
    return config is not None and getattr(config, "problem_type", None) == SEVERAL_LABELS and config.num_labels > 1


def head_name(model: nn.Module) -> str:
    n_logits = getattr(getattr(model, "config", None), "num_labels", None)
    names = [
        name
        for name, module in model.named_modules()
        if isinstance(module, Head)
        and n_logits in (None, module.weight.shape[0])
        and "original_module" not in name  # PEFT's unused copy
        and ".lora_" not in name
    ]
    if not names:
        raise InputError(f"{type(model).__name__} does not end in a linear layer. Choose a classifier that does.")
    return names[-1]


def find_head(model: nn.Module) -> Head:
    return cast(Head, model.get_submodule(head_name(model)))


def bias_of(model: nn.Module) -> torch.Tensor | None:
    """The head's, unless it cancels out between two answers."""
    return None if compares(model) else find_head(model).bias


def head_of(model: nn.Module) -> torch.Tensor:
    """A float32 copy of the head: (logits, width + 1), with the bias last."""
    head, bias = find_head(model), bias_of(model)
    bias = head.weight.new_zeros(len(head.weight)) if bias is None else bias
    return torch.column_stack([head.weight.flatten(1), bias]).detach().float()


def trains_features(model: nn.Module) -> bool:
    """Whether more than the head is trainable."""
    return any(weight.requires_grad for weight in set(model.parameters()) - set(find_head(model).parameters()))


@contextmanager
def recorded_features(model: nn.Module) -> Iterator[list[torch.Tensor]]:
    """A list that receives what enters the head, with its gradient, at each forward pass."""
    recorded: list[torch.Tensor] = []
    handle = find_head(model).register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[0].flatten(1)))
    try:
        yield recorded
    finally:
        handle.remove()


def outputs_and_features(model: nn.Module, inputs: dict[str, Any]) -> tuple[Any, torch.Tensor]:
    """One forward pass, and what entered the head. Pairs take a second, for the difference of that."""
    if compares(model):
        outputs = model(**inputs)
        with headless(model):
            return outputs, logits_of(model(**inputs))
    with recorded_features(model) as recorded:
        outputs = model(**inputs)
    return outputs, features_behind(find_head(model), recorded[-1], logits_of(outputs))


def features_behind(head: Head, recorded: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """A decoder applies its head to every token. This keeps the features of the token whose logits it returned."""
    tokens = recorded.unflatten(1, (-1, head.weight[0].numel()))
    if tokens.shape[1] == 1:
        return recorded
    with torch.no_grad():
        of_tokens = nn.functional.linear(tokens.to(head.weight.dtype), head.weight.flatten(1), head.bias)
        chosen = (of_tokens - logits.unsqueeze(1)).abs().sum(dim=2).argmin(dim=1)
    return tokens[torch.arange(len(tokens)), chosen]


@contextmanager
def headless(model: nn.Module) -> Iterator[nn.Module]:
    """The model with its head taken off, so that its logits are its features."""
    name, head = head_name(model), find_head(model)
    model.set_submodule(name, nn.Identity())
    try:
        yield model
    finally:
        model.set_submodule(name, head)


@torch.no_grad()
def set_head(model: nn.Module, weight: torch.Tensor, bias: torch.Tensor) -> None:
    head = find_head(model)
    head.weight.copy_(weight.reshape(head.weight.shape))
    if (own := bias_of(model)) is not None:
        own.copy_(bias)
    elif bias.any():
        raise InputError(f"The head of {type(model).__name__} has no bias, which this needs. Choose another model.")


def fold_calibration(model: nn.Module, calibration: Calibration) -> None:
    """Change the head so that the model itself returns calibrated logits."""
    head = find_head(model)
    offsets = torch.tensor(calibration.offsets, device=head.weight.device)
    if head.weight.shape[0] == 1:
        offsets = offsets[1:] - offsets[:1]
    bias = offsets + head_of(model)[:, -1]
    temperatures = torch.tensor(calibration.temperature, device=head.weight.device)
    set_head(model, head.weight.flatten(1) / temperatures.view(-1, 1), bias / temperatures)
