"""The papers' small networks, which `--model` takes by name. They are trained from scratch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from transformers import AutoConfig, ResNetConfig, ResNetForImageClassification

from hf_margctrl.data.modalities.video import ClipProcessor
from hf_margctrl.data.task import InputKind, Task
from hf_margctrl.models import network_presets as recipes
from hf_margctrl.models.bag_of_words import BagOfWordsClassifier, BagOfWordsConfig, word_tokenizer
from hf_margctrl.models.bagnet import BagNetClassifier, BagNetConfig
from hf_margctrl.models.convnet import ConvNetClassifier, ConvNetConfig
from hf_margctrl.models.vector import VectorClassifier, VectorConfig
from hf_margctrl.models.video_resnet import VideoResNetClassifier, VideoResNetConfig


@dataclass(frozen=True)
class Network:
    kind: InputKind
    model_class: Any
    make_config: Callable[[Task], Any]
    make_processor: Callable[[Task, int | None], Any] = lambda task, image_size: None
    # What the commands train it with, as in a method's presets.
    presets: Mapping[str, Any] = field(default_factory=dict)
    # By method name: what differs when that method trains it.
    method_presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _vector_config(task: Task, hidden_size: int, train_bias: bool) -> VectorConfig:
    """Two classes share one logit, as in the paper."""
    names = task.label_names
    id2label = {0: names[1]} if len(names) == 2 else dict(enumerate(names))
    input_size = len(task.splits["train"][0]["inputs"])
    return VectorConfig(input_size, hidden_size, train_bias, class_names=names, id2label=id2label)


def _labelled(config_class: Any, **shape: Any) -> Callable[[Task], Any]:
    def make(task: Task) -> Any:
        names = dict(enumerate(task.label_names))
        return config_class(id2label=names, label2id={name: index for index, name in names.items()}, **shape)

    return make


def _image_processor(side: int, mean: Any, std: Any, crop_share: float | None = None) -> Callable[..., Any]:
    """Images are resized whole or, with `crop_share`, by their shorter side and then cut to a central square."""

    def make(task: Task, image_size: int | None) -> Any:
        from transformers import BitImageProcessor

        square = dict.fromkeys(("height", "width"), image_size or side)
        size = {"shortest_edge": round(square["height"] / crop_share)} if crop_share else square
        return BitImageProcessor(
            size=size, do_center_crop=bool(crop_share), crop_size=square, resample=2, image_mean=mean, image_std=std
        )

    return make


def _convnet(side: int, presets: recipes.Presets, **shape: Any) -> Network:
    processor = _image_processor(side, [0.5] * 3, [0.5] * 3)
    return Network("image", ConvNetClassifier, _labelled(ConvNetConfig, **shape), processor, *presets)


def _imagenet_network(model_class: Any, make_config: Callable[[Task], Any]) -> Network:
    processor = _image_processor(224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], crop_share=0.875)
    return Network("image", model_class, make_config, processor, *recipes.IMAGENET)


def _video_network(presets: recipes.Presets, clips: Mapping[str, int], **shape: Any) -> Network:
    def processor(task: Task, image_size: int | None) -> ClipProcessor:
        return ClipProcessor(**{**clips, **({"size": image_size} if image_size else {})})

    return Network("video", VideoResNetClassifier, _labelled(VideoResNetConfig, **shape), processor, *presets)


def _words_of(task: Task, image_size: int | None) -> Any:
    train = task.splits["train"]
    return word_tokenizer(text for name in ("text", "text_pair") if name in train.features for text in train[name][:])


NETWORKS = {
    "linear": Network("vector", VectorClassifier, lambda task: _vector_config(task, 0, train_bias=False)),
    "mlp": Network("vector", VectorClassifier, lambda task: _vector_config(task, 200, train_bias=True)),
    "convnet": _convnet(28, recipes.MNIST),
    "convnet-1x1": _convnet(28, recipes.MNIST, kernel_size=1),
    "convnet-small": _convnet(14, recipes.REDUCED_MNIST, kernel_size=5, channels=(16, 32, 32, 64)),
    "resnet18-scratch": _imagenet_network(
        ResNetForImageClassification,
        _labelled(ResNetConfig, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    ),
    "bagnet18": _imagenet_network(BagNetClassifier, _labelled(BagNetConfig)),
    "resnet3d": _video_network(recipes.KINETICS, {}),
    "resnet3d-per-frame": _video_network(recipes.KINETICS, {}, temporal_kernel_size=1),
    "resnet3d-small": _video_network(recipes.SMALL_VIDEO, recipes.SHORT_CLIPS, channels=(8, 16), blocks_per_stage=1),
    "bag-of-words": Network("text", BagOfWordsClassifier, _labelled(BagOfWordsConfig), _words_of, *recipes.WORDS),
}


@cache
def register_networks() -> None:
    for config_class in {network.model_class.config_class for network in NETWORKS.values()}:
        if config_class is not ResNetConfig:
            AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
