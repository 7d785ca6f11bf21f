"""Where an image's subject is: a self-supervised vision transformer's class token attends to it (Caron et al. 2021)."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.models.identity import remembered_identity
from hf_margctrl.models.inference import best_device, outputs_on_demand
from hf_margctrl.models.pretrained import explaining_failure, read_config, read_model
from hf_margctrl.settings.data import SUBJECT_MODEL

PATCHES_A_SIDE = 12


class _Attention(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        last = self.model(pixel_values=pixel_values, output_attentions=True).attentions[-1]
        return last[:, :, 0, -(PATCHES_A_SIDE**2) :].mean(dim=1)


class SubjectFinder:
    """It is loaded at once the first time, to find any fault early, and after that only for what the cache lacks."""

    def __init__(self, name: str) -> None:
        self._name, self._config = name, read_config(name)
        if not self._config.model_type.startswith("dinov"):
            raise InputError(f"{name!r} is no DINO model. Give --subject_model one, such as {SUBJECT_MODEL}.")
        with explaining_failure(name):
            self._identity = ["attention", remembered_identity(name, self._config, lambda: self._network.model)]
            side = PATCHES_A_SIDE * self._config.patch_size
            whole = {"size": {"height": side, "width": side}, "do_center_crop": False}
            self._processor = MODALITIES["image"].read_processor(name, self._config, False, **whole)

    @cached_property
    def _network(self) -> _Attention:
        with explaining_failure(self._name):
            model, _ = read_model(transformers.AutoModel, self._name, copy.deepcopy(self._config))
        model.set_attn_implementation("eager")  # the others keep no weights
        return _Attention(model).eval().to(best_device())

    def attention(self, inputs: list[dict[str, Any]]) -> np.ndarray:
        """(rows, height, width), on a grid over each whole image."""
        rows = rows_from(MODALITIES["image"], inputs, self._processor)
        weights = outputs_on_demand(lambda: self._network, self._identity, rows, "outputs")
        return np.reshape(weights, (-1, PATCHES_A_SIDE, PATCHES_A_SIDE))
