"""Biased models: networks that read a main model's inputs, but by their architecture can see only the bias."""

import copy
import inspect
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.errors import InputError
from hf_margctrl.models.bag_of_words import BagOfWordsClassifier, BagOfWordsConfig
from hf_margctrl.models.bagnet import BagNetClassifier, BagNetConfig
from hf_margctrl.models.convnet import ConvNetClassifier, ConvNetConfig
from hf_margctrl.models.heads import class_names_of, find_head, logits_of, outputs_and_features, recorded_features
from hf_margctrl.models.networks import label_maps
from hf_margctrl.models.video_resnet import VideoResNetClassifier, VideoResNetConfig


def without_adapters(model: PreTrainedModel) -> PreTrainedModel:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def input_kind(model: nn.Module) -> str:
    """What a model reads, as far as the built-in biased models can read it too."""
    model = without_adapters(model)
    arguments = inspect.signature(type(model).forward).parameters
    if isinstance(model, VideoResNetClassifier):
        return "video"
    if "pixel_values" in arguments and not hasattr(getattr(model, "config", None), "num_frames"):
        return "image"
    return "text" if "input_ids" in arguments and hasattr(model, "get_input_embeddings") else "other"


def n_classes_of(model: nn.Module) -> int:
    return max(2, find_head(model).weight.shape[0])


def resolve_biased_model(name: str, main: nn.Module) -> str:
    """The network that `name` means beside this main model, or a refusal."""
    kind = input_kind(main)
    if name == "same" and isinstance(without_adapters(main), PreTrainedModel):
        return name
    fitting = MODALITIES[kind].biased_models if kind in MODALITIES else ()
    if name == "auto" and fitting:
        return "convnet-1x1" if isinstance(main, ConvNetClassifier) else fitting[-1]
    if name in fitting:
        return name
    if fitting:
        raise InputError(f"The biased model {name!r} does not suit this {kind} model. Choose {' or '.join(fitting)}.")
    raise InputError(
        f"No built-in biased model reads the inputs of {type(main).__name__}. Use image, text or video data, or in "
        "Python give the trainer your own module as biased_model."
    )


def build_biased_model(name: str, main: nn.Module) -> nn.Module:
    """A new network with the main model's classes and inputs, and its widths where the two are of one family."""
    name, base = resolve_biased_model(name, main), without_adapters(main)
    config = getattr(base, "config", None)
    if name == "same":
        return type(base)(copy.deepcopy(config))
    shared = label_maps(class_names_of(main) or [str(index) for index in range(n_classes_of(main))])
    if name == "bag-of-words":
        return BagOfWordsClassifier(BagOfWordsConfig(base.get_input_embeddings().num_embeddings, **shared))
    if isinstance(config, VideoResNetConfig):
        return VideoResNetClassifier(VideoResNetConfig(1, config.channels, config.blocks_per_stage, **shared))
    first = next((module for module in base.modules() if isinstance(module, nn.Conv2d)), None)
    shared["num_channels"] = first.in_channels if first else 3
    if name == "bagnet18":
        return BagNetClassifier(BagNetConfig(**shared))
    if isinstance(config, ConvNetConfig):
        shared["channels"] = config.channels
    return ConvNetClassifier(ConvNetConfig(1, **shared))


class WithFeatures(nn.Module):
    """Any classifier, called with a main model's batch. It returns its logits and what enters its head."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        arguments = inspect.signature(network.forward).parameters.values()
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        self._accepted = None if takes_any else {argument.name for argument in arguments}

    def forward(self, **inputs: Any) -> dict[str, torch.Tensor]:
        named = {key: value for key, value in inputs.items() if self._accepted is None or key in self._accepted}
        if not named and len(inputs) > 1:
            raise InputError(f"The biased model's forward must name the inputs that it reads: {', '.join(inputs)}.")
        if named and isinstance(self.network, PreTrainedModel):  # it may be a decoder, whose head reads every token
            outputs, of_one_token = outputs_and_features(self.network, named)
            return {"logits": logits_of(outputs), "features": of_one_token}
        with recorded_features(self.network) as features:
            outputs = self.network(**named) if named else self.network(*inputs.values())
        return {"logits": logits_of(outputs), "features": features[-1]}
