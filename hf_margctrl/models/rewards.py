"""A model with one logit, such as a reward model or a reranker, as a classifier of pairs of answers.

It stays the stock model, and is saved as that. Given (pairs, 2, tokens), it returns the first answer's score less the
second's, and without its head the difference of their features. So every loss, head fitter and cache serves pairs too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.models.heads import COMPARES, compares, logits_of


def start_comparing(model: Any) -> None:
    vars(model).update({COMPARES: True, "forward": MethodType(_difference, model)})


def stop_comparing(model: Any) -> None:
    if vars(model).pop(COMPARES, None):
        del model.forward


@contextmanager
def comparing(model: Any) -> Iterator[None]:
    if compares(model):
        yield
        return
    start_comparing(model)
    try:
        yield
    finally:
        stop_comparing(model)


def _difference(model: Any, **inputs: Any) -> Any:
    if (tokens := inputs["input_ids"]).ndim == 2:
        return type(model).forward(model, **inputs)
    flat = {name: value.flatten(0, 1) for name, value in inputs.items() if torch.is_tensor(value)}
    scores = logits_of(type(model).forward(model, **flat)).float().unflatten(0, (-1, 2))
    differs = (tokens[:, 0] != tokens[:, 1]).any(dim=1, keepdim=True)  # or rounding would break a tie
    return SequenceClassifierOutput(logits=(scores[:, 0] - scores[:, 1]) * differs)
