"""Reading what enters the head of a model that may be compiled.

`torch.compile` reuses a graph that was traced without hooks, whatever hooks a model has by now, and traces again for
each new hook. So a pass that records by a hook must run `uncompiled`, and the training pass uses no hook.
"""

from types import MethodType
from typing import Any

import torch
from torch import nn

from hf_margctrl.models.heads import features_behind, find_head, logits_of


def uncompiled() -> Any:
    return torch.compiler.set_stance("force_eager")


def training_pass(model: nn.Module, wrapped: nn.Module, inputs: dict[str, Any]) -> tuple[Any, torch.Tensor]:
    """The outputs of `wrapped`, which is `model` as training has wrapped it, and what entered the head."""
    head, recorded = find_head(model), list[torch.Tensor]()
    before = vars(head).get("forward")
    vars(head).update(forward=MethodType(_recording, head), recorded=recorded, own_forward=before)
    try:
        outputs = wrapped(**inputs)
    finally:
        del head.forward, head.recorded, head.own_forward
        if before:
            vars(head)["forward"] = before
    return outputs, features_behind(head, recorded[-1].flatten(1), logits_of(outputs))


def _recording(head: Any, features: torch.Tensor) -> Any:
    """A method, because a graph that called a closure would serve only that one."""
    head.recorded.append(features)
    return type(head).forward(head, features) if head.own_forward is None else head.own_forward(features)
