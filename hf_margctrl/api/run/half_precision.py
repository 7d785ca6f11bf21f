"""Holding the weights that are not trained in bf16, which is what autocast would make of them at every step."""

from typing import Any

import torch
from torch import nn
from transformers import TrainerCallback


class FrozenWeightsInBf16(TrainerCallback):
    """Made while the model is on the CPU, where their float32 values wait until training ends."""

    def __init__(self, model: nn.Module) -> None:
        layers = (module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding))
        halved = {id(weight) for layer in layers for weight in layer.parameters(recurse=False)}
        self._model, self._exact = model, {}
        for name, weight in model.named_parameters():
            if id(weight) in halved and not weight.requires_grad:
                self._exact[name], weight.data = weight.data, weight.data.to(torch.bfloat16)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for name, exact in self._exact.items():
            weight = self._model.get_parameter(name)
            weight.data = exact.to(weight.device)
