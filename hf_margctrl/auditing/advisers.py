"""The pretrained models that help a search. Each loads when it is first needed, and the search goes on without it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hf_margctrl.auditing.concepts import encoder_of
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.naming import Namer
from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import NO_MODEL, ZERO_SHOT_MODEL

if TYPE_CHECKING:
    from hf_margctrl.models.encoders import Encoder
    from hf_margctrl.models.zero_shot import ZeroShot

logger = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


@dataclass
class Advisers:
    concept_model: str | None = None
    zero_shot_model: str | None = None
    descriptions: Sequence[str] = ()  # the user's, to be tried as names
    _lacking: dict[str, str] = field(default_factory=dict)  # by model, what it would have done

    @classmethod
    def of(cls, settings: Any) -> "Advisers":
        return cls(settings.concept_model, settings.zero_shot_model, settings.cue_names or ())

    @property
    def lacks(self) -> str | None:
        return " ".join(self._lacking.values()) or None

    def namer(self, data: SearchedData, split: str) -> Namer | None:
        model = self.concept_model or data.modality.concept_model
        if data.modality.name == "image" and data.inputs and self._encoder(data.modality, "Image cues have no names"):
            return Namer(data, split, model, self.descriptions)
        return None

    def word_vectors(self, words: Sequence[str]) -> np.ndarray | None:
        encoder = self._encoder(MODALITIES["text"], "Related words were not tried as families")
        return encoder.of_descriptions(words) if encoder else None

    def chances(self, texts: Sequence[str], kind: str) -> np.ndarray:
        """That each text is of this kind. With no model to say so, none is."""
        return self._zero_shot.chances(texts, kind) if self._zero_shot else np.zeros(len(texts))

    @cached_property
    def _zero_shot(self) -> "ZeroShot | None":
        def load(name: str) -> "ZeroShot":
            from hf_margctrl.models.zero_shot import ZeroShot  # late: it needs torch

            return ZeroShot(name)

        lost = "Honest words were not told from shortcuts"
        return self._loaded(self.zero_shot_model or ZERO_SHOT_MODEL, load, lost, "--zero_shot_model")

    def _encoder(self, modality: Modality, lost: str) -> "Encoder | None":
        name = self.concept_model or modality.concept_model
        return self._loaded(name, lambda name: encoder_of(name, modality), lost, "--concept_model")

    def _loaded(self, name: str, load: Callable[[str], Loaded], lost: str, flag: str) -> Loaded | None:
        if name == NO_MODEL or name in self._lacking:
            return None
        try:
            return load(name)
        except InputError as error:
            logger.info("%s", error)
            # The name is left out, since it may be a path and this is stored.
            self._lacking[name] = f"{lost}: the model for that could not be loaded. Give {flag} one that can."
            return None
