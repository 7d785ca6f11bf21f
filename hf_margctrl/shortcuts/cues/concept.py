"""A cue that is described in words, and scored by a pretrained model. Its values are model-labelled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hf_margctrl.data.modalities.base import MULTILINGUAL_MODEL
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import NO_MODEL
from hf_margctrl.shortcuts.cues.base import NO, YES, ChoiceCue, Cue, refuse_unless
from hf_margctrl.shortcuts.rules import RESTATES
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import best_cut
from hf_margctrl.shortcuts.text import places_of, words_of

if TYPE_CHECKING:
    from hf_margctrl.models.encoders import Encoder

ROWS_FOR_A_CUT, ROWS_AT_ONCE = 100, 2048


class ConceptCue(ChoiceCue, stored_as="concept"):
    """A row's value is the description that is most like it. A lone one holds where its likeness reaches `cut`."""

    descriptions: tuple[str, ...]
    model: str | None = None  # with `axes`, set once the kind of input is known
    axes: np.ndarray | None = None  # a description's vector under that model
    cut: float = 0.0
    form, example, noun = "concept", "concept:water|land", "a description"

    @classmethod
    def of(cls, *descriptions: str) -> "ConceptCue":
        quoted = " or ".join(f'"{description}"' for description in descriptions)
        return cls("concept", f"is like {quoted}", f"concept {quoted}", descriptions)

    @classmethod
    def parse(cls, text: str) -> Cue:
        if not (descriptions := list(dict.fromkeys(filter(None, map(str.strip, text.split("|")))))):
            raise InputError(f"The shortcut 'concept:{text}' describes nothing. Write it as in {cls.example}.")
        return cls.of(*descriptions)

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_text or sample.is_images, self, "text or images to compare with its words")
        if self.model:
            return self
        if sample.advisers.concept_model == NO_MODEL:
            raise InputError(f"The shortcut ({self.name}) needs a model to score it. Leave out --concept_model none.")
        is_foreign = sample.is_text and not (sample.is_english and all(map(str.isascii, self.descriptions)))
        model = sample.advisers.concept_model or (MULTILINGUAL_MODEL if is_foreign else sample.modality.concept_model)
        encoder = sample.advisers.encoder(model, sample.modality)
        if len(axes := encoder.of_descriptions(self.descriptions)) > 1:
            return replace(self, model=model, axes=axes)
        rows = np.random.default_rng(0).permutation(sample.size)[:ROWS_FOR_A_CUT]
        return replace(self, model=model, axes=axes, cut=best_cut(embeddings_of(sample, rows, encoder) @ axes[0])[0])

    def refuse_if_it_restates_a_class(self, sample: Sample) -> None:
        encoder = sample.advisers.encoder(str(self.model), sample.modality)
        if label := restated_class(self.descriptions, sample.label_names, encoder):
            raise InputError(
                f"The shortcut ({self.name}) restates the class {label!r}, and training it out would remove the "
                "evidence. Describe only what goes with the class, such as a background or a topic."
            )

    def scores(self, sample: Sample) -> np.ndarray:
        """(rows, values)."""
        assert self.model is not None and self.axes is not None
        scores = sample.derived(_embedded, self.model) @ self.axes.T
        return np.column_stack([scores, np.full(sample.size, self.cut)]) if len(self.descriptions) == 1 else scores

    @property
    def choices(self) -> tuple[str, ...]:
        return self.descriptions if len(self.descriptions) > 1 else (YES, NO)

    def values(self, sample: Sample) -> np.ndarray:
        return np.array(self.choices)[self.scores(sample).argmax(axis=1)]

    @property
    def spec(self) -> str:
        return "concept:" + "|".join(self.descriptions)


def embeddings_of(sample: Sample, rows: np.ndarray, encoder: "Encoder") -> np.ndarray:
    parts = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
    return np.concatenate(
        [np.empty((0, encoder.width), np.float32), *(encoder.of_rows(sample.inputs(part)) for part in parts)]
    )


def restated_class(descriptions: Sequence[str], classes: Sequence[str], encoder: "Encoder") -> str | None:
    """Classes that are numbers have no meaning to restate. Repair then goes by what is left without the concept."""
    names = [name for name in classes if any(map(str.isalpha, name))]
    in_words = [name.replace("_", " ") for name in names]
    for name, words in zip(names, in_words, strict=True):
        named_in = [bool(places_of(words_of(words), words_of(description))) for description in descriptions]
        if len(words) > 2 and any(named_in) and (len(named_in) == 1 or not all(named_in)):
            return name
    if len(names) < 2 or len(descriptions) < 2:
        return None
    ours, theirs = (axes - axes.mean(axis=0) for axes in map(encoder.of_descriptions, (descriptions, in_words)))
    cosines = ours @ theirs.T / np.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)).clip(1e-9)
    return names[cosines.max(axis=0).argmax()] if cosines.max() >= RESTATES else None


def _embedded(sample: Sample, model: str) -> np.ndarray:
    return embeddings_of(sample, sample.every_row, sample.advisers.encoder(model, sample.modality))
