"""Classifiers of plain vectors: the paper's linear model and two-layer network, and the head of a frozen backbone."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.models.pooled import with_loss


class VectorConfig(PreTrainedConfig):
    """`hidden_size` 0 makes the model linear. `class_names` names the two classes of a head with one logit."""

    model_type = "hf_margctrl_vector"

    def __init__(
        self,
        input_size: int = 1,
        hidden_size: int = 0,
        train_bias: bool = True,
        class_names: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.train_bias, self.class_names = train_bias, class_names


class VectorClassifier(PreTrainedModel):
    config_class = VectorConfig
    main_input_name = "inputs"

    def __init__(self, config: VectorConfig) -> None:
        super().__init__(config)
        hidden = [nn.Linear(config.input_size, config.hidden_size), nn.ReLU()] if config.hidden_size else []
        self.hidden = nn.Sequential(*hidden)
        self.classifier = nn.Linear(config.hidden_size or config.input_size, config.num_labels)
        self.post_init()
        # An untrained bias stays at zero, and is there for a tuned threshold to go into.
        self.classifier.bias.requires_grad_(config.train_bias)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            module.reset_parameters()
        if module is self.classifier:
            nn.init.zeros_(module.bias)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor | None = None) -> SequenceClassifierOutput:
        return with_loss(self.classifier(self.hidden(inputs)), labels)
