"""A pretrained entailment model, which says whether a text is of a kind that is named in words."""

from collections.abc import Sequence

import numpy as np
import transformers
from scipy.special import softmax

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.models.identity import identity_of
from hf_margctrl.models.inference import best_device, cached_outputs
from hf_margctrl.models.loading import load_model
from hf_margctrl.models.pretrained import explaining_failure

MOST_TOKENS = 96


class ZeroShot:
    def __init__(self, name: str) -> None:
        with explaining_failure(name):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._model = load_model(name).to(best_device())
        classes = self._model.config.id2label
        if not (entailing := [number for number in classes if classes[number].lower().startswith("entail")]):
            raise InputError(f"{name!r} has no class called entailment. Give --zero_shot_model one that has.")
        self._entailment, self._identity = entailing[0], ["zero-shot", *identity_of(self._model)]

    def chances(self, texts: Sequence[str], kind: str) -> np.ndarray:
        pairs = [{"text": text, "text_pair": f"This text is {kind}."} for text in texts]
        rows = rows_from(MODALITIES["text"], pairs, self._tokenizer, MOST_TOKENS)
        return softmax(cached_outputs(self._model, self._identity, rows), axis=1)[:, self._entailment]
