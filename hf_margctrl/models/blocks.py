"""Training a network's top blocks alone, and running it from the first of them on.

Nothing here knows an architecture. One traced forward pass shows which modules run before that block. Given the
block's input as `BLOCK_INPUTS`, those modules hand it on and compute nothing. Without it, the model runs as ever.
"""

import threading
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from hf_margctrl.data.batches import Tensors
from hf_margctrl.errors import InputError

BLOCK_INPUTS = "block_inputs"
_PASS = threading.local()  # several threads run one model


@dataclass(frozen=True)
class Cut:
    """Modules go by name, so that it fits every copy of the model."""

    block: str  # the first that trains
    trained: list[str]
    # What each module below gives in place of its output: None for the block's input, or zeros of a row's shape.
    # Then come the other items, if it returns a tuple.
    skipped: dict[str, tuple[tuple[int, ...] | None, tuple[Any, ...] | None]]


@dataclass
class _Call:
    start: int
    argument: Any
    end: int = -1
    output: Any = None


def find_cut(model: nn.Module, batch: Tensors, n_blocks: int, n_added: int = 0) -> Cut:
    """`batch` has two rows. The last `n_added` blocks are not the backbone's own, and do not count."""
    calls = _trace(model, batch)
    candidates = [name for name in calls if _may_be_a_block(model, name)]
    blocks = [name for name in candidates if not any(other.startswith(f"{name}.") for other in candidates)]
    if n_blocks > (n_own := len(blocks) - n_added):
        raise InputError(
            f"--train_layers is {n_blocks}, but {type(model).__name__} has {n_own} blocks. Give fewer, or leave it out "
            "to train the whole model."
        )
    first = calls[block := blocks[n_own - n_blocks]]
    below = {name for name, call in calls.items() if call.end < first.start}
    skipped: dict[str, Any] = {}
    for name in sorted(below):
        output = calls[name].output
        hidden, rest = (output[0], output[1:]) if isinstance(output, tuple) else (output, None)
        if torch.is_tensor(hidden) and not any(name.startswith(f"{other}.") for other in below):
            if hidden.shape == getattr(first.argument, "shape", None):
                skipped[name] = None, rest
            elif "attention_mask" not in batch:  # with a text, shapes vary, and such a module is a mere lookup
                skipped[name] = tuple(hidden.shape[1:]), rest
    return Cut(block, [name for name, call in calls.items() if call.start >= first.start], skipped)


def train_above(model: nn.Module, cut: Cut) -> None:
    """Weights that are frozen already stay so."""
    above = {weight for name in cut.trained for weight in model.get_submodule(name).parameters()}
    for weight in set(model.parameters()) - above:
        weight.requires_grad_(False)
    vars(model)["holds_frozen_statistics"] = True


def accept_block_inputs(model: nn.Module, cut: Cut) -> None:
    for name, stand_in in cut.skipped.items():
        module = model.get_submodule(name)
        vars(module)["forward"] = partial(_unless_given, module, *stand_in)
    vars(model)["block_inputs_hook"] = model.register_forward_pre_hook(_take_block_inputs, with_kwargs=True)


def restore_forward(model: nn.Module) -> None:
    """Have every module run its class's own code again."""
    if handle := vars(model).pop("block_inputs_hook", None):
        handle.remove()
    vars(model).pop("holds_frozen_statistics", None)
    for module in model.modules():
        if getattr(getattr(vars(module).get("forward"), "func", None), "__module__", "").startswith("hf_margctrl."):
            del module.forward


def last_maps(model: nn.Module, batch: Tensors, n_layers: int) -> list[nn.Module]:
    """The layers at which an image's places last bear on the prediction: a CNN's last map, or a ViT's last norms."""
    calls = sorted(_trace(model, batch).items(), key=lambda entry: entry[1].end)
    outputs = [(model.get_submodule(name), call.output) for name, call in calls if torch.is_tensor(call.output)]
    placed = [(module, given) for module, given in outputs if given.ndim in (3, 4) and min(given.shape[1:]) > 1]
    if placed and placed[-1][1].ndim == 4:
        return [placed[-1][0]]
    return [module for module, _ in placed if "Norm" in type(module).__name__][-n_layers:]


class _Reached(Exception):
    pass


def block_inputs(model: nn.Module, cut: Cut) -> nn.Module:
    """A network whose output is what enters the block. `model` must not be used for anything else."""

    def stop(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        raise _Reached(_first_of(arguments, keywords))

    class Below(nn.Module):
        def forward(self, **inputs: Any) -> torch.Tensor:
            try:
                self.get_submodule("model")(**inputs)
            except _Reached as reached:
                return reached.args[0]
            raise InputError(f"{type(model).__name__} does not always run {cut.block}. Pass --fast_path false.")

    model.get_submodule(cut.block).register_forward_pre_hook(stop, with_kwargs=True)
    below = Below()
    below.add_module("model", model)
    return below


def _take_block_inputs(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    _PASS.given = keywords.pop(BLOCK_INPUTS, None)
    return arguments, keywords


def _unless_given(module: nn.Module, shape: Any, rest: Any, *arguments: Any, **keywords: Any) -> Any:
    if (given := getattr(_PASS, "given", None)) is None:
        return type(module).forward(module, *arguments, **keywords)
    output = given if shape is None else given.new_zeros(()).expand(len(given), *shape)
    return output if rest is None else (output, *rest)


@torch.no_grad()
def _trace(model: nn.Module, batch: Tensors) -> dict[str, _Call]:
    """In the order in which the modules first start."""
    calls: dict[str, _Call] = {}
    clock, handles = count(), []

    def start(name: str, _: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        calls.setdefault(name, _Call(next(clock), _first_of(arguments, keywords)))

    def end(name: str, _: nn.Module, arguments: Any, output: Any) -> None:
        calls[name].end, calls[name].output = next(clock), output

    for name, module in model.named_modules():
        handles.append(module.register_forward_pre_hook(partial(start, name), with_kwargs=True))
        handles.append(module.register_forward_hook(partial(end, name)))
    try:
        model.eval()(**batch)
    finally:
        for handle in handles:
            handle.remove()
    return calls


def _first_of(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return next(iter([*arguments, *keywords.values()]), None)


def _may_be_a_block(model: nn.Module, name: str) -> bool:
    """An item of a list or a stage, with a normalisation and at least two layers of weights."""
    parts, parent = list(model.get_submodule(name).modules()), model.get_submodule(name.rpartition(".")[0])
    return (
        (isinstance(parent, nn.ModuleList | nn.Sequential) or type(parent).__name__.endswith("Stage"))
        and sum(isinstance(part, nn.Linear | nn.Conv2d | nn.Conv3d | Conv1D) for part in parts) >= 2
        and any("Norm" in type(part).__name__ for part in parts)
    )
