"""A forward pass's large products on an x86 processor: by oneDNN, and in bf16 where it has instructions for that.

Torch's own choice for float32 is MKL, which runs at half speed on AMD's processors. Autocast would also round the head
and its features, and cast the weights again for every batch.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from hf_margctrl.compat import onednn_linear, packed_for_onednn
from hf_margctrl.hardware import hardware
from hf_margctrl.models.heads import THRESHOLDS
from hf_margctrl.models.pooling import LAYOUTS, layers_for_first_token

SMALLEST_WEIGHT, SMALLEST_MODEL = 2**15, 2**20  # with fewer numbers, the products are too quick to repay their casts
MOST_KEYS = 2048  # from there on, the scores of all pairs of tokens take too much memory
_halved = WeakIdKeyDictionary()  # by weight: some of its numbers, and all of it in bf16
_halving = threading.Lock()


def is_large(model: nn.Module) -> bool:
    """Whether its pass costs more than looking its answers up, or than casting."""
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d))
    return sum(layer.weight.numel() for layer in layers if _repays(layer.weight)) >= SMALLEST_MODEL


def may_round(model: nn.Module) -> bool:
    """Whether a pass of this model would be quicker in bf16, and the run allows that."""
    is_allowed = hardware().may_round and not getattr(getattr(model, "config", None), THRESHOLDS, None)
    return is_allowed and _has_bf16() and is_large(model) and next(model.parameters()).is_cpu


def arithmetic_for(model: nn.Module, device: torch.device, is_rounded: bool) -> Callable[[], AbstractContextManager]:
    """Makes contexts, each for one thread, in which no gradients are computed."""
    if device.type != "cpu" or not (_has_onednn() and is_large(model)):
        return nullcontext
    for_first_token = {id(layer.weight) for layer in layers_for_first_token(model)}
    return partial(_Products, is_rounded, for_first_token, _weights_before_activations(model))


def _weights_before_activations(model: nn.Module) -> set[int]:
    """In these architectures only an activation and one more linear layer read their output, which can stay bf16."""
    if getattr(getattr(model, "config", None), "model_type", None) not in (*LAYOUTS, "vit", "dinov2", "whisper"):
        return set()
    widening = ("intermediate.dense", "ffn.lin1", ".fc1")
    return {
        id(layer.weight)
        for name, layer in model.named_modules()
        if name.endswith(widening) and type(layer) is nn.Linear
    }


class _Products(TorchFunctionMode):
    """The model sees float32, so any architecture runs as it is written."""

    def __init__(self, is_rounded: bool, for_first_token: set[int], before_activation: set[int]) -> None:
        super().__init__()
        self._is_rounded, self._for_first_token, self._before_activation = (
            is_rounded,
            for_first_token,
            before_activation,
        )

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Without an axis of tokens or places, it is a layer of the head, whose small differences count.
        if func in (F.linear, F.conv1d, F.conv2d) and len(args) > 2 and args[0].ndim > 2 and _repays(args[1]):
            if func is F.linear:
                return self._linear(*args)
            if self._is_rounded and not kwargs:
                return _convolution(func, *args)
        if func is F.scaled_dot_product_attention and self._is_rounded and _suits_products(*args, **kwargs):
            return _attention(*args, **kwargs)
        return func(*args, **kwargs)

    def _linear(self, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        inputs = inputs[:, :1] if id(weight) in self._for_first_token else inputs
        if not self._is_rounded:
            return onednn_linear(inputs, weight, bias)
        outputs = onednn_linear(inputs.bfloat16(), _in_bf16(weight, packed_for_onednn), bias)
        return outputs if id(weight) in self._before_activation else outputs.float()


def _convolution(
    convolve: Callable[..., torch.Tensor], inputs: torch.Tensor, weight: torch.Tensor, bias: Any, *options: Any
) -> torch.Tensor:
    bias = None if bias is None else bias.bfloat16()
    return convolve(inputs.bfloat16(), _in_bf16(weight, _channels_last), bias, *options).float()


def _suits_products(query: torch.Tensor, key: torch.Tensor, *others: Any, **options: Any) -> bool:
    is_plain = len(others) == 1 and not any(options.get(name) for name in ("is_causal", "enable_gqa", "dropout_p"))
    return is_plain and query.dtype == torch.float32 and key.shape[-2] <= MOST_KEYS


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
    **unused: Any,
) -> torch.Tensor:
    """As two products in bf16. Taking out the mean key changes no weight, and leaves small scores to round."""
    query, key = query * (scale or query.shape[-1] ** -0.5), key - key.mean(dim=-2, keepdim=True)
    query, key, value = (part.to(torch.bfloat16, memory_format=torch.contiguous_format) for part in (query, key, value))
    scores = (query @ key.mT).float()
    if attn_mask is not None:
        lowest = torch.finfo(torch.bfloat16).min  # finite, since padding may be masked from every key
        scores += torch.where(attn_mask, 0.0, lowest) if attn_mask.dtype == torch.bool else attn_mask.clamp(lowest)
    return (scores.softmax(dim=-1).bfloat16() @ value).float()


def _repays(weight: torch.Tensor) -> bool:
    return weight.numel() >= SMALLEST_WEIGHT and weight.dtype == torch.float32


def _in_bf16(weight: torch.Tensor, lay_out: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """Kept until the weight changes. Its version would not tell: merging an adapter writes to its `data`."""
    sample = weight.diagonal()
    with _halving:
        if weight not in _halved or not torch.equal(_halved[weight][0], sample):
            _halved[weight] = sample.clone(), lay_out(weight.bfloat16())
        return _halved[weight][1]


def _channels_last(weight: torch.Tensor) -> torch.Tensor:
    return weight.contiguous(memory_format=torch.channels_last) if weight.ndim == 4 else weight


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def _has_bf16() -> bool:
    return _has_onednn() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
