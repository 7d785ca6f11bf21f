"""A frozen backbone: run once, cached, and given a head that is trained on its features alone."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.data.row_cache import folder_for, n_missing
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import hardware
from hf_margctrl.models.arithmetic import may_round
from hf_margctrl.models.heads import (
    SEVERAL_LABELS,
    bias_of,
    class_names_of,
    compares,
    has_several_labels,
    head_name,
    head_of,
    headless,
    set_head,
)
from hf_margctrl.models.identity import identity_of
from hf_margctrl.models.inference import cached_outputs, head_reads_features, recipe_of
from hf_margctrl.models.vector import VectorClassifier, VectorConfig

# Around this point tanh, ReLU and GELU are all close to linear over the range that the slope leaves.
PASS_THROUGH_SLOPE, PASS_THROUGH_POINT = 0.05, 0.5
ROWS_AT_ONCE = 4096


class FrozenBackbone:
    """Features are centred and given one common scale, so that one set of defaults suits every backbone."""

    def __init__(
        self,
        model: PreTrainedModel,
        fresh_modules: Collection[str],
        splits: Mapping[str, Rows],
        before_pass: Callable[[int, bool], None] = lambda n_rows, is_rounded: None,
    ) -> None:
        self.model, self.is_rounded = model, may_round(model)
        for name in set(fresh_modules) - {head_name(model)}:
            make_pass_through(model.get_submodule(name))
        if not head_reads_features(model, splits["train"]):
            raise InputError(
                f"{type(model).__name__} does not get its logits from one linear layer, so --freeze_backbone cannot "
                "cache its features. Use --lora, or another model."
            )
        with headless(model):
            self._backbone = backbone_in_cache(model, splits["train"]) or identity_of(model)
        keys = chain.from_iterable(rows.inputs.content_keys() for rows in splits.values())
        recipe = recipe_of(self._backbone, splits["train"], self.is_rounded)
        before_pass(n_missing("features", recipe, keys), self.is_rounded)
        self._own_head, features = head_of(model).cpu().double(), self._features(splits["train"])
        has_bias = bias_of(model) is not None
        mean = features.mean(axis=0, dtype=np.float64)
        self._centre = mean * has_bias
        self._scale = _spread(features, mean) or 1.0
        names = {"id2label": model.config.id2label, "class_names": getattr(model.config, "class_names", None)}
        names |= {"class_names": class_names_of(model)} if compares(model) else {}
        names |= {"problem_type": SEVERAL_LABELS} if has_several_labels(model) else {}
        self._config = VectorConfig(len(self._centre), train_bias=has_bias, **names)
        self.splits = {
            name: self._standardised(rows, features) if name == "train" else self.rows(rows)
            for name, rows in splits.items()
        }

    def rows(self, raw_rows: Rows) -> Rows:
        """Any rows of the model's inputs, with their cached and standardised features in place of those."""
        return self._standardised(raw_rows, self._features(raw_rows))

    def raw_features(self, rows: Rows) -> np.ndarray:
        """What enters the real head, for standardised rows."""
        return rows.batch(np.arange(len(rows)))["inputs"].numpy() * self._scale + self._centre.astype(np.float32)

    def _features(self, raw_rows: Rows) -> np.ndarray:
        with headless(self.model):
            return cached_outputs(
                self.model, self._backbone, raw_rows, "features", self.is_rounded and hardware().may_round
            )

    def _standardised(self, raw_rows: Rows, features: np.ndarray) -> Rows:
        features -= self._centre.astype(np.float32)
        features /= self._scale
        return replace(raw_rows, inputs=VectorInputs(features), positions=np.arange(len(raw_rows)))

    def new_head(self) -> VectorClassifier:
        return VectorClassifier(self._config)

    def own_head(self) -> VectorClassifier:
        """The head that the model came with, giving the same logits on the standardised features."""
        head, weight, bias = self.new_head(), self._own_head[:, :-1], self._own_head[:, -1]
        set_head(head, weight * self._scale, bias + weight @ torch.from_numpy(self._centre))
        return head

    def with_head(self, head: VectorClassifier) -> nn.Module:
        """The whole model, giving the logits that `head` gives on the cached features."""
        weight = head.classifier.weight.detach().cpu().double() / self._scale
        bias = head.classifier.bias.detach().cpu() - weight @ torch.from_numpy(self._centre)
        set_head(self.model, weight, bias)
        return self.model


def cached_features(model: nn.Module, rows: Rows) -> np.ndarray:
    with headless(model):
        return cached_outputs(model, backbone_in_cache(model, rows) or identity_of(model), rows)


def backbone_in_cache(model: nn.Module, rows: Rows) -> list[Any] | None:
    """Saving a model renames its architecture, and the cache goes by the name in the backbone's own checkpoint."""
    name, weights, config = identity_of(model)
    family = [type(model).__name__, *getattr(sys.modules[type(model).__module__], "__all__", [])]
    unnamed = {key: value for key, value in config.items() if key != "architectures"}
    for spelling in [config, unnamed, *(unnamed | {"architectures": [member]} for member in family)]:
        backbone = [name, weights, spelling]
        if any(folder_for("features", recipe_of(backbone, rows, is_rounded)).is_dir() for is_rounded in (True, False)):
            return backbone
    return None


def _spread(features: np.ndarray, mean: np.ndarray) -> float:
    """The root of the mean variance, without a copy of features that may be larger than memory."""
    blocks = (features[start : start + ROWS_AT_ONCE] for start in range(0, len(features), ROWS_AT_ONCE))
    return float(np.sqrt(sum(np.square(block - mean).sum() for block in blocks) / features.size))


@torch.no_grad()
def make_pass_through(layer: nn.Module) -> None:
    """A random layer before the head (DistilBERT's `pre_classifier`) would scramble features and defeat the cache."""
    if isinstance(layer, nn.Linear):
        slope = PASS_THROUGH_SLOPE if layer.bias is not None else PASS_THROUGH_SLOPE**2  # around 0, GELU bends more
        layer.weight.copy_(slope * torch.eye(*layer.weight.shape))
        if layer.bias is not None:
            layer.bias.fill_(PASS_THROUGH_POINT)
