"""Pretrained models that put rows and descriptions of them in one space, for `concept:` shortcuts."""

import copy
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from hf_margctrl.data.batches import in_batches, in_threads
from hf_margctrl.data.modalities import Modality
from hf_margctrl.data.row_cache import cached_rows, content_key
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.models.arithmetic import arithmetic_for
from hf_margctrl.models.identity import remembered_identity
from hf_margctrl.models.inference import best_device, outputs_on_demand
from hf_margctrl.models.pooling import pooling_of
from hf_margctrl.models.pretrained import explaining_failure, read_config, read_model

MOST_TOKENS, TEXTS_AT_ONCE = 256, 8


class _Embedder(nn.Module):
    def __init__(self, model: Any, tokenizer: Any, sees: bool, pooling: str | None) -> None:
        super().__init__()
        self.model, self.tokenizer, self.sees, self.pooling = model, tokenizer, sees, pooling

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        if self.sees:
            return nn.functional.normalize(self.model.get_image_features(**inputs).pooler_output)
        tokens, is_read = self.model(**inputs).last_hidden_state, inputs["attention_mask"]
        if self.pooling in ("cls", "lasttoken"):
            place = 1 if self.pooling == "cls" else is_read.sum(dim=1, keepdim=True)
            is_read = is_read * (is_read.cumsum(dim=1) == place)
        return nn.functional.normalize((tokens * is_read[..., None]).sum(dim=1))


class Encoder:
    """A vision-language model such as SigLIP or CLIP, or a sentence encoder. Its vectors have unit length.

    It is loaded at once the first time, to find any fault early, and after that only for what the cache lacks.
    """

    def __init__(self, name: str, modality: Modality) -> None:
        config = read_config(name)
        self._name, self._config, self.modality = name, copy.deepcopy(config), modality
        self.sees = hasattr(config, "vision_config") and hasattr(config, "text_config")
        if self.sees != (modality.name == "image") or not (self.sees or modality.is_read_by(config)):
            raise InputError(
                f"{name!r} cannot compare {modality.name} input with words. Give --concept_model one that can, such as "
                f"{modality.concept_model}."
            )
        with explaining_failure(name):
            self._pooling = None if self.sees else pooling_of(name, config, None)
            self.identity = ["encoder", self._pooling, remembered_identity(name, config, lambda: self._embedder.model)]
            self.processor = modality.fit(config, modality.read_processor(name, config, False), None)
        self.width = getattr(config, "projection_dim", None) or config.get_text_config().hidden_size
        self._tokenizing = threading.Lock()

    @cached_property
    def _embedder(self) -> _Embedder:
        with explaining_failure(self._name):
            model, _ = read_model(transformers.AutoModel, self._name, self._config)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._name)
        return _Embedder(model, tokenizer, self.sees, self._pooling).eval().to(best_device())

    def of_rows(self, inputs: list[dict[str, Any]]) -> np.ndarray:
        rows = rows_from(self.modality, inputs, self.processor, MOST_TOKENS)
        return outputs_on_demand(lambda: self._embedder, self.identity, rows, "features")

    def of_descriptions(self, descriptions: Sequence[str]) -> np.ndarray:
        if not self.sees:
            return self.of_rows([{"text": description} for description in descriptions])

        def read(chosen: np.ndarray) -> np.ndarray:
            return self._read([descriptions[row] for row in chosen])

        def batches(missing: np.ndarray) -> Iterator[np.ndarray]:
            if self._embedder.model.device.type == "cpu":
                return in_threads(read, in_batches(missing, TEXTS_AT_ONCE))
            return map(read, in_batches(missing, TEXTS_AT_ONCE))

        keys = [content_key(description.encode()) for description in descriptions]
        return cached_rows("descriptions", self.identity, keys, batches)[np.arange(len(keys))]

    @torch.no_grad()
    def _read(self, descriptions: list[str]) -> np.ndarray:
        model, tokenizer = self._embedder.model, self._embedder.tokenizer
        # SigLIP reads its last position, and was trained with every text padded to the full length.
        length = model.config.text_config.max_position_embeddings
        with self._tokenizing:  # a tokenizer changes its own settings as it is called
            tokens = tokenizer(descriptions, padding="max_length", max_length=length, truncation=True)
        with arithmetic_for(model, model.device, is_rounded=False)():
            vectors = model.get_text_features(**tokens.convert_to_tensors("pt").to(model.device)).pooler_output
        return nn.functional.normalize(vectors).cpu().numpy()
