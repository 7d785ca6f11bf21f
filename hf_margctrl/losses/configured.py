"""A margin loss joined to its config: logits and labels in, one loss an example out."""

import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.losses.margin import margins_of
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.declaration import MethodConfig


class ConfiguredLoss:
    def __init__(self, config: MethodConfig, label_names: Sequence[str] | None) -> None:
        by_config = {method.config: method for method in METHODS.values() if method.loss_function}
        if not (declared := next((kind for kind in type(config).__mro__ if kind in by_config), None)):
            raise unknown("loss config", type(config).__name__, [known.__name__ for known in by_config])
        self.config, self.method = config, by_config[declared]
        self.function = pkgutil.resolve_name(str(self.method.loss_function))
        # Each value is a number, None, or a tensor with one entry a class.
        self.arguments = {
            field.name: _by_class(field, getattr(config, field.name), label_names)
            for field in dataclasses.fields(declared)
        }

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.function(margins_of(logits, labels), **self.arguments_for(labels))

    def arguments_for(self, labels: torch.Tensor) -> dict[str, Any]:
        """A value that differs by class becomes one for each row."""
        self.arguments = {
            name: value.to(labels.device) if torch.is_tensor(value) else value for name, value in self.arguments.items()
        }
        return {name: value[labels] if torch.is_tensor(value) else value for name, value in self.arguments.items()}

    def of_cells(self, logits: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        """For several labels a row, (rows, labels) throughout. An empty cell has no loss."""
        return self(logits.unsqueeze(-1), answers.clamp(min=0)) * (answers >= 0)


def _by_class(field: dataclasses.Field, value: Any, label_names: Sequence[str] | None) -> Any:
    if isinstance(value, Mapping):
        names = list(label_names or [])
        values = [1.0 if field.default is None else field.default] * len(names)
        for key, number in value.items():
            if str(key) not in names and not (isinstance(key, int) and 0 <= key < len(names)):
                raise unknown(f"class in {field.name}:", key, names)
            values[names.index(str(key)) if str(key) in names else key] = number
        value = values
    if not isinstance(value, list | tuple):
        return value
    if label_names and len(value) != len(label_names):
        raise InputError(
            f"{field.name} has {len(value)} values, but there are {len(label_names)} classes "
            f"({', '.join(label_names)}). Give one number, or one for each class."
        )
    return torch.tensor(value, dtype=torch.float32)
