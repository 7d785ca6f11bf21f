"""One label of a model that has several, as a classifier of its own."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from hf_margctrl.models.heads import ONE_CLASS, find_head
from hf_margctrl.models.networks import label_maps


def copy_for_label(model: Any, column: int, class_names: Sequence[str]) -> Any:
    """Its two logits differ by that label's."""
    copied = copy.deepcopy(model)
    head = find_head(copied)
    for name, weight in list(head.named_parameters()):
        halves = torch.stack([-weight[column], weight[column]]).detach() / 2
        setattr(head, name, nn.Parameter(halves, requires_grad=weight.requires_grad or name == "weight"))
    copied.config.update(label_maps(class_names) | {"problem_type": ONE_CLASS})
    return copied
