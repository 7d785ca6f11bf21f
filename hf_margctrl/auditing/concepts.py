"""Giving a `concept:` shortcut its model, and the rows their place in that model's space."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.words import WordCue
from hf_margctrl.data.modalities import Modality
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import NO_MODEL

if TYPE_CHECKING:
    from hf_margctrl.models.encoders import Encoder

ROWS_FOR_A_CUT = 100
ROWS_AT_ONCE = 2048
# The cosine between what sets descriptions apart and what sets class names apart. For SigLIP and landbird against
# waterbird, it is 0.37 with "land|water" and 0.67 with "a land bird|a water bird".
RESTATES = 0.55


@lru_cache(maxsize=1)
def encoder_of(model: str, modality: Modality) -> "Encoder":
    from hf_margctrl.models.encoders import Encoder  # late: it needs torch

    return Encoder(model, modality)


def embeddings_of(data: SearchedData, split: str, rows: np.ndarray, model: str) -> np.ndarray:
    """With NaN for rows outside the data's sample, if it has one."""
    wanted = np.arange(len(rows)) if data.sample is None else np.flatnonzero(np.isin(rows, data.sample.get(split, [])))
    encoder = encoder_of(model, data.modality)
    embeddings = np.full((len(rows), encoder.width), np.nan, dtype=np.float32)
    for start in range(0, len(wanted), ROWS_AT_ONCE):
        part = wanted[start : start + ROWS_AT_ONCE]
        embeddings[part] = encoder.of_rows(data.take(split, rows[part], data.inputs).to_pylist())
    return embeddings


def fitted_concept(data: SearchedData, cue: ConceptCue, model: str | None, *, is_shortcut: bool) -> ConceptCue:
    if not data.modality.concept_model or not data.inputs:
        raise InputError(f"The shortcut ({cue.name}) needs text or images to compare with its words. Name a column:.")
    if cue.model:
        return cue
    if model == NO_MODEL:
        raise InputError(f"The shortcut ({cue.name}) needs a model to score it. Leave out --concept_model none.")
    model = model or data.modality.concept_model
    encoder = encoder_of(model, data.modality)
    axes = encoder.of_descriptions(cue.descriptions)
    if is_shortcut and (label := restated_class(cue, axes, data.label_names, encoder)):
        raise InputError(
            f"The shortcut ({cue.name}) restates the class {label!r}, and training it out would remove the evidence. "
            "Describe only what goes with the class, such as a background or a topic."
        )
    if len(axes) > 1:
        return replace(cue, model=model, axes=axes)
    split, size = next(iter(data.sizes.items()))
    rows = np.random.default_rng(0).permutation(size)[:ROWS_FOR_A_CUT]
    return replace(cue, model=model, axes=axes, cut=_between_heaps(embeddings_of(data, split, rows, model) @ axes[0]))


def restated_class(cue: ConceptCue, axes: np.ndarray, classes: Sequence[str], encoder: "Encoder") -> str | None:
    """Classes that are numbers have no meaning to restate. Repair then goes by what is left without the concept."""
    names = [name for name in classes if any(map(str.isalpha, name))]
    spoken = [name.replace("_", " ") for name in names]
    for name, words in zip(names, spoken, strict=True):
        named_in = [bool(WordCue.of(words).spans(description)) for description in cue.descriptions]
        if len(words) > 2 and any(named_in) and (len(named_in) == 1 or not all(named_in)):
            return name
    if len(names) < 2 or len(axes) < 2:
        return None
    ours, theirs = (own - own.mean(axis=0) for own in (axes, encoder.of_descriptions(spoken)))
    cosines = ours @ theirs.T / np.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)).clip(1e-9)
    return names[cosines.max(axis=0).argmax()] if cosines.max() >= RESTATES else None


def _between_heaps(scores: np.ndarray) -> float:
    """The cut that leaves the least variance on its two sides (Otsu's)."""
    scores, below = np.sort(scores), np.arange(1, len(scores))
    between = np.square(np.cumsum(scores - scores.mean())[:-1]) / (below * below[::-1])
    return float(scores[between.argmax() :][:2].mean()) if len(between) else float(scores[0])
