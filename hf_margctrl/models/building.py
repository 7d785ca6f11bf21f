"""A classifier for a task: a pretrained or small network with a fresh head that carries the label names."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoModel

from hf_margctrl.data.columns import listing
from hf_margctrl.data.modalities.table_encoding import FEWEST_ROWS, TableEncoding
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.models.adapters import is_adapter, train_adapter_alone
from hf_margctrl.models.heads import ONE_CLASS, SEVERAL_LABELS, find_head, head_name
from hf_margctrl.models.networks import NETWORKS, Network, label_maps, networks_of
from hf_margctrl.models.padding import fit_padding
from hf_margctrl.models.pairs import PairClassifier, PairConfig
from hf_margctrl.models.pooling import pooling_of
from hf_margctrl.models.pretrained import kind_of, pinned, read_classifier, read_config, read_model, read_processor
from hf_margctrl.models.towers import is_tower, read_tower, timm_config_of

HEAD_SCALE = 0.01
ONE_SCORE = label_maps(["LABEL_0"]) | {"problem_type": None}  # as TRL makes a reward model


@dataclass
class Blueprint:
    """All that is needed to make the same model again, for each seed or stage."""

    name: str
    config: Any
    processor: Any
    trust_remote_code: bool = False
    revision: str | None = None
    pooling: str | None = None  # as its makers read it

    @property
    def network(self) -> Network | None:
        """Which of our small networks it is, for its presets."""
        return NETWORKS.get(self.name)

    @property
    def pretrained(self) -> bool:
        return self.network is None

    @property
    def hub_id(self) -> str | None:
        return self.name if self.pretrained and not Path(self.name).exists() else None

    @property
    def had_head(self) -> bool:
        """Whether the checkpoint was saved as a classifier."""
        return any(name.endswith("Classification") for name in self.config.architectures or [])

    def read(self) -> tuple[Any, list[str]]:
        return read_classifier(self.name, self.config, self.trust_remote_code, self.revision)

    def build(self) -> tuple[nn.Module, list[str]]:
        """A new model, drawn from torch's generator, and the names of its modules that are not pretrained."""
        if self.network:
            return self.network.model_class(self.config), []
        model, fresh_weights = self.read()
        # A head that happens to have the right size is replaced too: its classes are not ours, and sigma-damp
        # barely pulls back one that is already confident.
        head = find_head(model)
        with torch.no_grad():
            head.weight.normal_(std=HEAD_SCALE)
            if head.bias is not None:
                head.bias.zero_()
        fit_padding(model, self.processor, has_new_head=True)
        fresh = {name.rpartition(".")[0] for name in fresh_weights} | {head_name(model)}
        # A loose weight, such as the mix of a speech model's layers, must not make its whole parent count as new.
        return model, sorted(name for name in fresh if not list(model.get_submodule(name).children()))


@dataclass(kw_only=True)
class GivenClassifier(Blueprint):
    """Starts from this classifier, with its head and label names."""

    model: nn.Module
    source: str | None = None  # its Hub id

    @property
    def network(self) -> Network | None:
        return next(iter(networks_of(self.config)), None)

    @property
    def hub_id(self) -> str | None:
        return self.source

    def build(self) -> tuple[nn.Module, list[str]]:
        model = copy.deepcopy(self.model)
        if is_adapter(model):  # it could not be merged, so only what it saves may change
            train_adapter_alone(model)
        elif self.pretrained:
            model.requires_grad_(True)  # merging an adapter leaves every weight frozen
        return model, [head_name(model)]


@dataclass(kw_only=True)
class Tower(Blueprint):
    """The image half of CLIP or SigLIP, whose `config` is that of its twin in timm."""

    source_config: Any

    def read(self) -> tuple[Any, list[str]]:
        return read_tower(self.name, self.source_config, self.config, self.revision), []


@dataclass(kw_only=True)
class EncodedApart(Blueprint):
    """A sentence encoder inside a `PairClassifier`."""

    source_config: Any

    @classmethod
    def of(cls, joint: Blueprint) -> "EncodedApart | None":
        """None for a model that is no sentence encoder of the usual kind."""
        source, tokenizer = joint.config, joint.processor
        if joint.pooling not in ("mean", "cls") or None in (tokenizer.cls_token_id, tokenizer.sep_token_id):
            return None
        shared = ("id2label", "label2id", "problem_type", "vocab_size", "pad_token_id", "max_position_embeddings")
        kept = {name: getattr(source, name) for name in shared}
        settings = {
            name: value for name, value in source.to_diff_dict().items() if name not in (*shared[:3], "_name_or_path")
        }
        config = PairConfig(settings, joint.pooling, tokenizer.sep_token_id, **kept)
        return cls(joint.name, config, tokenizer, joint.trust_remote_code, joint.revision, source_config=source)

    def read(self) -> tuple[Any, list[str]]:
        model, source = PairClassifier(self.config), copy.deepcopy(self.source_config)
        model.sentence_encoder, _ = read_model(AutoModel, self.name, source, self.trust_remote_code, self.revision)
        return model, []


def blueprint_for(
    task: Task,
    name: str | None,
    *,
    image_size: int | None = None,
    max_length: int | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
    keeps_architecture: bool = False,
) -> Blueprint:
    """An adapter `keeps_architecture`, since it is loaded onto the checkpoint as that is."""
    name = name or task.default_model or task.modality.default_model
    problem = {"problem_type": SEVERAL_LABELS if task.is_multi_label else ONE_CLASS}
    if name in NETWORKS:
        _check_kind(name, NETWORKS[name].kind, task)
        processor = NETWORKS[name].make_processor(task, image_size)
        config = NETWORKS[name].make_config(task, processor)
        config.update(problem if task.is_multi_label else {})
        if isinstance(processor, TableEncoding):
            _note_columns(task, processor.names)
        return Blueprint(name, config, processor)
    name = _timm_hub_id(name) or name
    revision = pinned(name, revision)
    config = source = read_config(name, trust_remote_code, revision=revision)
    _check_kind(name, kind_of(config), task)
    processor = read_processor(name, config, trust_remote_code, revision=revision)
    if is_tower(source) and not keeps_architecture:
        config = timm_config_of(source, processor)
    config.update(ONE_SCORE if task.is_pairs else label_maps(task.label_names) | problem)
    processor = task.modality.fit(config, processor, image_size)
    task.modality.fit_length(config, processor, task.splits["train"], max_length)
    if config is not source:
        return Tower(name, config, processor, trust_remote_code, revision, source_config=source)
    pooling = pooling_of(name, config, revision) if task.modality.regime == "text" else None
    if pooling in ("mean", "cls") and hasattr(config, "classifier_pooling"):
        config.classifier_pooling = pooling
    return Blueprint(name, config, processor, trust_remote_code, revision, pooling)


def _note_columns(task: Task, read: list[str]) -> None:
    if unread := [name for name in task.input_names if name not in read]:
        task.warnings.append(
            f"These columns are not read, since they hold no numbers, and no value that {FEWEST_ROWS} training rows "
            f"share: {listing(unread)}."
        )
    task.input_names = read
    task.notes.append(f"The model reads these columns, as --feature_columns may say: {listing(read)}.")


def _check_kind(name: str, kind: str, task: Task) -> None:
    fitting = [key for key, network in NETWORKS.items() if network.kind == (task.modality.encoded_as or task.kind)]
    if kind != task.kind and name not in fitting and not (task.is_pairs and kind == "text" and name not in NETWORKS):
        choices = ", ".join(dict.fromkeys([task.modality.default_model, *fitting]))
        raise InputError(
            f"The model {name!r} takes {kind} input, but the dataset {task.name!r} holds {task.kind} input. "
            f"Choose another --dataset, or a --model such as: {choices}."
        )


def _timm_hub_id(name: str) -> str | None:
    """Where timm keeps the weights of a bare name such as `resnet18` or `resnet18.a1_in1k`."""
    if "/" in name or Path(name).exists():
        return None
    import timm

    try:
        return timm.models.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError:
        return None
