"""What the small networks share. The convolutional ones average feature maps over space and time into a head."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


def with_loss(logits: torch.Tensor, labels: torch.Tensor | None) -> SequenceClassifierOutput:
    """A single logit is that of the second of two classes. A matrix of labels has an answer for each logit."""
    if labels is not None and labels.ndim == 2 and labels.shape[1] > 1:
        return SequenceClassifierOutput(
            nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits)), logits
        )
    per_class = nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
    return SequenceClassifierOutput(None if labels is None else nn.functional.cross_entropy(per_class, labels), logits)


class ResidualBlock(nn.Module):
    """Where the branch is unpadded, the skip is cut to it."""

    def __init__(self, first: nn.Module, second: nn.Module, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.skip = nn.Sequential(first, nn.ReLU(inplace=True), second), skip or nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        branch = self.branch(maps)
        return (branch + self.skip(maps)[..., : branch.shape[-2], : branch.shape[-1]]).relu_()


class PooledClassifier(PreTrainedModel):
    main_input_name = "pixel_values"

    def __init__(self, config: Any, body: list[nn.Module], n_features: int) -> None:
        super().__init__(config)
        self.body = nn.Sequential(*body)
        self.classifier = nn.Linear(n_features, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(module, nn.Linear):
            module.reset_parameters()

    def features(self, pixel_values: torch.Tensor) -> torch.Tensor:
        # Averaging with channels last keeps the gradient in the layout that the convolutions use.
        return self.body(pixel_values).movedim(1, -1).flatten(1, -2).mean(dim=1)

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor | None = None) -> SequenceClassifierOutput:
        return with_loss(self.classifier(self.features(pixel_values)), labels)
