"""The papers' small networks, which `--model` takes by name. They are trained from scratch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers import AutoConfig, ResNetConfig, ResNetForImageClassification

from hf_margctrl.data.modalities.table_encoding import TableEncoding
from hf_margctrl.data.modalities.video_batches import ClipProcessor
from hf_margctrl.data.task import InputKind, Task
from hf_margctrl.models.bag_of_words import BagOfWordsClassifier, HashingTokenizer
from hf_margctrl.models.bagnet import BagNetClassifier
from hf_margctrl.models.convnet import ConvNetClassifier
from hf_margctrl.models.vector import VectorClassifier, VectorConfig
from hf_margctrl.models.video_resnet import VideoResNetClassifier

# How the commands train the networks of Bahng et al. 2020: general settings, and what differs by method.
Presets = tuple[Mapping[str, Any], Mapping[str, Mapping[str, Any]]]

_ADAM = {"optim": "adam", "learning_rate": 1e-3, "weight_decay": 1e-4, "eval_strategy": "epoch"}
# Compiling takes longer than it saves in networks this small.
_DIGITS = _ADAM | {"per_device_eval_batch_size": 512, "torch_compile": False}
_COSINE = _ADAM | {"lr_scheduler_type": "cosine", "num_train_epochs": 120, "per_device_train_batch_size": 128}

MNIST: Presets = (
    _DIGITS | {"per_device_train_batch_size": 256, "num_train_epochs": 80, "lr_drops": [0.25, 0.5, 0.75]},
    {"rebias": {"kernel_width": 1.0}},
)
REDUCED_MNIST: Presets = (
    _DIGITS | {"per_device_train_batch_size": 128, "num_train_epochs": 4, "lr_drops": [0.75]},
    {"rebias": {"kernel_width": 1.0}, "learned-mixin": {"pretrain_epochs": 1.0}},
)
IMAGENET: Presets = (
    _COSINE | {"per_device_eval_batch_size": 128, "augment": True},
    {"learned-mixin": {"pretrain_epochs": 30.0}},
)
KINETICS: Presets = (
    _COSINE | {"learning_rate": 0.1, "per_device_eval_batch_size": 16, "augment": True},
    {"rebias": {"kernel_width": 1.0}, "learned-mixin": {"pretrain_epochs": 30.0}},
)
SHORT_CLIPS = {"size": 32, "num_frames": 4, "frame_stride": 1, "test_clips": 2}
SMALL_VIDEO: Presets = (
    _COSINE
    | {"learning_rate": 1e-2, "num_train_epochs": 20, "per_device_train_batch_size": 32}
    | {"per_device_eval_batch_size": 64},
    {"rebias": {"hsic_weight": 5.0}},
)
WORDS: Presets = (
    _ADAM
    | {"learning_rate": 1e-2, "weight_decay": 0.0, "num_train_epochs": 10, "per_device_train_batch_size": 64}
    | {"per_device_eval_batch_size": 256},
    {},
)


@dataclass(frozen=True)
class Network:
    kind: InputKind
    model_class: Any
    shape: Mapping[str, Any]  # the arguments of its config that no task changes
    make_processor: Callable[[Task, int | None], Any] = lambda task, image_size: None
    # What the commands train it with, as in a method's presets.
    presets: Mapping[str, Any] = field(default_factory=dict)
    # By method name: what differs when that method trains it.
    method_presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def make_config(self, task: Task, processor: Any = None) -> Any:
        names = task.label_names
        if self.model_class is not VectorClassifier:
            return self.model_class.config_class(**label_maps(names), **self.shape)
        is_one_logit = len(names) == 2 and not task.is_multi_label  # as in the paper
        shape = {
            "class_names": names,
            "id2label": {0: names[1]} if is_one_logit else dict(enumerate(names)),
            **self.shape,
        }
        if task.is_multi_label or processor:  # only the paper's task is centred
            shape["train_bias"] = True
        if processor:
            return VectorConfig(processor.width, table_encoding=processor.columns, **shape)
        return VectorConfig(len(task.splits["train"][0]["inputs"]), **shape)


def label_maps(names: Sequence[str]) -> dict[str, Any]:
    """Class names as a config holds them."""
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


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


def _convnet(side: int, presets: Presets, **shape: Any) -> Network:
    processor = _image_processor(side, [0.5] * 3, [0.5] * 3)
    return Network("image", ConvNetClassifier, shape, processor, *presets)


def _imagenet_network(model_class: Any, **shape: Any) -> Network:
    processor = _image_processor(224, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], crop_share=0.875)
    return Network("image", model_class, shape, processor, *IMAGENET)


def _video_network(presets: Presets, clips: Mapping[str, int], **shape: Any) -> Network:
    def processor(task: Task, image_size: int | None) -> ClipProcessor:
        return ClipProcessor(**{**clips, **({"size": image_size} if image_size else {})})

    return Network("video", VideoResNetClassifier, shape, processor, *presets)


def _encoding_of(task: Task, image_size: int | None) -> TableEncoding | None:
    return TableEncoding.fitted(task.original("train").select(task.input_names)) if task.modality.encoded_as else None


NETWORKS = {
    "linear": Network("vector", VectorClassifier, {"hidden_size": 0, "train_bias": False}, _encoding_of),
    "mlp": Network("vector", VectorClassifier, {"hidden_size": 200, "train_bias": True}, _encoding_of),
    "convnet": _convnet(28, MNIST),
    "convnet-1x1": _convnet(28, MNIST, kernel_size=1),
    "convnet-small": _convnet(14, REDUCED_MNIST, kernel_size=5, channels=[16, 32, 32, 64]),
    "resnet18-scratch": _imagenet_network(
        ResNetForImageClassification, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
    ),
    "bagnet18": _imagenet_network(BagNetClassifier),
    "resnet3d": _video_network(KINETICS, {}),
    "resnet3d-per-frame": _video_network(KINETICS, {}, temporal_kernel_size=1),
    "resnet3d-small": _video_network(SMALL_VIDEO, SHORT_CLIPS, channels=[8, 16], blocks_per_stage=1),
    "bag-of-words": Network("text", BagOfWordsClassifier, {}, lambda *_: HashingTokenizer(), *WORDS),
}


def networks_of(config: Any) -> list[Network]:
    """Those of our own architectures that have this config's class, the nearest to its shape first."""

    def likeness(network: Network) -> int:
        return sum(1 if getattr(config, name) == value else -1 for name, value in network.shape.items())

    # A stock ResNet is as likely to be pretrained.
    found = [network for network in NETWORKS.values() if network.model_class.config_class is type(config)]
    return [] if type(config) is ResNetConfig else sorted(found, key=likeness, reverse=True)


for config_class in {network.model_class.config_class for network in NETWORKS.values()} - {ResNetConfig}:
    AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
