"""Pretrained models that put rows and descriptions of them in one space, for `concept:` shortcuts."""

import threading
from collections.abc import Iterator, Sequence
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
from hf_margctrl.models.identity import identity_of
from hf_margctrl.models.inference import best_device, cached_outputs
from hf_margctrl.models.kernels import kernel_options
from hf_margctrl.models.pretrained import explaining_failure, read_config

MOST_TOKENS, TEXTS_AT_ONCE = 256, 8


class Encoder(nn.Module):
    """A vision-language model such as SigLIP or CLIP, or a sentence encoder. Its vectors have unit length."""

    def __init__(self, name: str, modality: Modality) -> None:
        super().__init__()
        config, self.modality = read_config(name), modality
        self.sees = hasattr(config, "vision_config") and hasattr(config, "text_config")
        if self.sees != (modality.name == "image") or not (self.sees or modality.is_read_by(config)):
            raise InputError(
                f"{name!r} cannot compare {modality.name} input with words. Give --concept_model one that can, such as "
                f"{modality.concept_model}."
            )
        with explaining_failure(name):
            self.model = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, **kernel_options(config)
            )
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.processor = modality.fit(config, modality.read_processor(name, config, False), None)
        self.width = getattr(config, "projection_dim", None) or config.get_text_config().hidden_size
        self.identity = ["encoder", *identity_of(self.model)]
        self._tokenizing = threading.Lock()
        self.eval().to(best_device())

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        if self.sees:
            return nn.functional.normalize(self.model.get_image_features(**inputs).pooler_output)
        tokens = self.model(**inputs).last_hidden_state
        return nn.functional.normalize((tokens * inputs["attention_mask"][..., None]).sum(dim=1))

    def of_rows(self, inputs: list[dict[str, Any]]) -> np.ndarray:
        return cached_outputs(self, self.identity, rows_from(self.modality, inputs, self.processor, MOST_TOKENS))

    def of_descriptions(self, descriptions: Sequence[str]) -> np.ndarray:
        if not self.sees:
            return self.of_rows([{"text": description} for description in descriptions])

        def read(own: np.ndarray) -> np.ndarray:
            return self._read([descriptions[one] for one in own])

        def batches(missing: np.ndarray) -> Iterator[np.ndarray]:
            if self.model.device.type == "cpu":
                return in_threads(read, missing, TEXTS_AT_ONCE)
            return map(read, in_batches(missing, TEXTS_AT_ONCE))

        keys = [content_key(description.encode()) for description in descriptions]
        return cached_rows("descriptions", self.identity, keys, batches)[np.arange(len(keys))]

    @torch.no_grad()
    def _read(self, descriptions: list[str]) -> np.ndarray:
        # SigLIP reads its last position, and was trained with every text padded to the full length.
        length = self.model.config.text_config.max_position_embeddings
        with self._tokenizing:  # a tokenizer changes its own settings as it is called
            tokens = self.tokenizer(descriptions, padding="max_length", max_length=length, truncation=True)
        vectors = self.model.get_text_features(**tokens.convert_to_tensors("pt").to(self.model.device)).pooler_output
        return nn.functional.normalize(vectors).cpu().numpy()
