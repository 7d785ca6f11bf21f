"""A pretrained entailment model, which says whether a text is of a kind that is named in words."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import transformers
from scipy.special import softmax

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.models.identity import remembered_identity
from hf_margctrl.models.inference import best_device, outputs_on_demand
from hf_margctrl.models.loading import load_model
from hf_margctrl.models.pretrained import explaining_failure, read_config

MOST_TOKENS = 96


class ZeroShot:
    """It is loaded at once the first time, to find any fault early, and after that only for what the cache lacks."""

    def __init__(self, name: str) -> None:
        self._name, config = name, read_config(name)
        classes = config.id2label
        if not (entailing := [number for number in classes if classes[number].lower().startswith("entail")]):
            raise InputError(f"{name!r} has no class called entailment. Give --zero_shot_model one that has.")
        with explaining_failure(name):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._identity = ["zero-shot", remembered_identity(name, config, lambda: self._model)]
        self._entailment = entailing[0]

    @cached_property
    def _model(self) -> Any:
        return load_model(self._name).to(best_device())

    def chances(self, texts: Sequence[str], kind: str) -> np.ndarray:
        pairs = [{"text": text, "text_pair": f"This text is {kind}."} for text in texts]
        rows = rows_from(MODALITIES["text"], pairs, self._tokenizer, MOST_TOKENS)
        return softmax(outputs_on_demand(lambda: self._model, self._identity, rows, "outputs"), axis=1)[
            :, self._entailment
        ]
