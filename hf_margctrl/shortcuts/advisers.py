"""The pretrained models that help the engine. Each loads when it is first needed, and work goes on without it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hf_margctrl.data.modalities.base import Modality
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import NO_MODEL, SUBJECT_MODEL, ZERO_SHOT_MODEL

if TYPE_CHECKING:
    from hf_margctrl.models.encoders import Encoder
    from hf_margctrl.models.subjects import SubjectFinder
    from hf_margctrl.models.zero_shot import ZeroShot

logger = logging.getLogger(__name__)


@dataclass
class Advisers:
    """Their modules are imported late, since they need torch."""

    concept_model: str | None = None
    zero_shot_model: str | None = None
    subject_model: str | None = None
    descriptions: Sequence[str] = ()  # the user's, to be tried as names
    _loaded: dict[tuple[str, str], Any] = field(default_factory=dict)
    _undone: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, settings: Any) -> "Advisers":
        return cls(settings.concept_model, settings.zero_shot_model, settings.subject_model, settings.cue_names or ())

    @classmethod
    def none(cls) -> "Advisers":
        return cls(NO_MODEL, NO_MODEL, NO_MODEL)

    @property
    def lacks(self) -> str | None:
        return " ".join(self._undone) or None

    def encoder(self, name: str, modality: Modality) -> "Encoder":
        """For a concept, which cannot do without it."""
        from hf_margctrl.models.encoders import Encoder

        if not self._loaded.get((name, modality.name)):
            self._loaded[name, modality.name] = Encoder(name, modality)
        return self._loaded[name, modality.name]

    def encoder_if_any(self, name: str, modality: Modality, undone: str) -> "Encoder | None":
        name = NO_MODEL if self.concept_model == NO_MODEL else name
        return self._optional(name, lambda: self.encoder(name, modality), undone, "--concept_model")

    def zero_shot(self) -> "ZeroShot | None":
        def load() -> "ZeroShot":
            from hf_margctrl.models.zero_shot import ZeroShot

            return ZeroShot(name)

        name = self.zero_shot_model or ZERO_SHOT_MODEL
        return self._optional(name, load, "Real reasons were not told from shortcuts", "--zero_shot_model")

    def subject_finder(self) -> "SubjectFinder | None":
        def load() -> "SubjectFinder":
            from hf_margctrl.models.subjects import SubjectFinder

            return SubjectFinder(name)

        name = self.subject_model or SUBJECT_MODEL
        return self._optional(name, load, "Backgrounds were not swapped", "--subject_model")

    def _optional(self, name: str, load: Callable[[], Any], undone: str, flag: str) -> Any:
        if name != NO_MODEL and (name, flag) not in self._loaded:
            try:
                self._loaded[name, flag] = load()
            except InputError as error:
                logger.info("%s", error)
                # The name is left out, since it may be a path and this is stored.
                self._undone.append(f"{undone}: the model for that could not be loaded. Give {flag} one that can.")
                self._loaded[name, flag] = None
        return self._loaded.get((name, flag))
