"""Words for image cues: the descriptions that best tell a cue's images from the other images of their class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from hf_margctrl.results.records import Description, Naming
from hf_margctrl.shortcuts.cues.concept import ConceptCue, embeddings_of, restated_class
from hf_margctrl.shortcuts.rules import FEWEST_COUNTER_EXAMPLES, LEAST_SEPARATION, LEVEL, MOST
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import separation
from hf_margctrl.shortcuts.vocabulary import DESCRIPTIONS

if TYPE_CHECKING:
    from hf_margctrl.models.encoders import Encoder

IMAGES_OF_A_SIDE = 24
MOST_LISTED, MOST_IN_A_NAME = 5, 2
MOST_VALUES_NAMED = 4

Ranked = list[tuple[Description, float]]


@dataclass
class Namer:
    """It embeds few images, since each takes several times as long as under a usual classifier."""

    sample: Sample
    encoder: "Encoder"
    _embedded: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample) -> "Namer | None":
        if not sample.is_images:
            return None
        name = sample.advisers.concept_model or sample.modality.concept_model
        encoder = sample.advisers.encoder_if_any(name, sample.modality, "Image cues have no names")
        return cls(sample, encoder) if encoder else None

    def name(self, inside: np.ndarray, outside: np.ndarray) -> Naming | None:
        """By the rows of one class that have the cue, and those that lack it."""
        like, unlike = self._contrast(inside, outside, np.zeros(self.sample.size, dtype=int))
        for sides in ([like, unlike], [like]) if like else ():
            if all(sides) and (naming := self._naming(sides, 'looks like "{}"', ', not "{}"', like)):
                return naming
        return None

    def name_values(self, values: np.ndarray, labels: np.ndarray) -> Naming | None:
        """For a cue that gives every row of the split one of a few values."""
        distinct = np.argsort(-np.bincount(values), kind="stable")[: min(len(np.unique(values)), MOST_VALUES_NAMED)]
        sides = [
            self._contrast(np.flatnonzero(values == value), np.flatnonzero(values != value), labels)
            for value in distinct
        ]
        if len(named := [like for like, _ in sides if like]) < 2:
            return None
        return self._naming(
            named, 'an inferred cue that looks like "{}"', ' against "{}"', [ranked[0] for ranked in named]
        )

    def _contrast(self, inside: np.ndarray, outside: np.ndarray, labels: np.ndarray) -> tuple[Ranked, Ranked]:
        """What fits each side better. Rows are only compared within their class, or its name would win."""
        sides = self._samples(inside, outside, labels)
        if len(sides[0]) < FEWEST_COUNTER_EXAMPLES:
            return [], []
        with_it, without = (self._embeddings(rows) @ self._axes.T for rows in sides)
        for label in np.unique(labels[sides[0]]):
            in_class = labels[sides[0]] == label
            centre = (with_it[in_class] + without[in_class]).mean(axis=0) / 2
            with_it[in_class], without[in_class] = with_it[in_class] - centre, without[in_class] - centre
        return self._ranked(with_it, without), self._ranked(without, with_it)

    def _naming(self, sides: Sequence[Ranked], first: str, later: str, listed: Ranked) -> Naming | None:
        cue = ConceptCue.of(*dict.fromkeys(map(self._phrase, sides)))
        if self._restates_a_class(cue):
            return None
        name = first.format(cue.descriptions[0]) + "".join(map(later.format, cue.descriptions[1:]))
        return Naming(name=name, spec=cue.spec, descriptions=[description for description, _ in listed])

    @cached_property
    def _kinds(self) -> dict[str, str]:
        ours = {description: kind for kind, listed in DESCRIPTIONS.items() for description in listed}
        return ours | {" ".join(text.replace("|", " ").split()): "yours" for text in self.sample.advisers.descriptions}

    @cached_property
    def _axes(self) -> np.ndarray:
        return self.encoder.of_descriptions(list(self._kinds))

    def _samples(self, inside: np.ndarray, outside: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """As many from each side in every class, at random, but those that are embedded already first."""
        ranks = np.random.default_rng(0).random(len(labels))
        ranks[list(self._embedded)] -= 1
        pairs = []
        for label in np.unique(labels[inside]):
            ours, theirs = (sorted(rows[labels[rows] == label], key=ranks.__getitem__) for rows in (inside, outside))
            pairs += list(enumerate(zip(ours, theirs, strict=False)))[:IMAGES_OF_A_SIDE]
        return list(np.array([pair for _, pair in sorted(pairs)[:IMAGES_OF_A_SIDE]], dtype=int).reshape(-1, 2).T)

    def _embeddings(self, rows: np.ndarray) -> np.ndarray:
        new = np.array([row for row in rows if row not in self._embedded], dtype=int)
        self._embedded |= dict(zip(new.tolist(), embeddings_of(self.sample, new, self.encoder), strict=True))
        return np.stack([self._embedded[row] for row in rows])

    def _ranked(self, high: np.ndarray, low: np.ndarray) -> Ranked:
        """By how much likelier a description is on one side, where it is so for nearly every pair of images."""
        separations = np.array([separation(*sides) for sides in zip(high.T, low.T, strict=True)])
        scores, texts = (high.mean(axis=0) - low.mean(axis=0)) * (2 * separations - 1), list(self._kinds)
        standard_errors = NormalDist().inv_cdf(1 - LEVEL / len(texts))
        bar = max(LEAST_SEPARATION, 0.5 + standard_errors * np.sqrt((2 * len(high) + 1) / 12) / len(high))
        best = [number for number in np.argsort(-scores) if separations[number] >= bar][:MOST_LISTED]
        return [
            (
                Description(
                    text=texts[number], spec=ConceptCue.of(texts[number]).spec, separation=float(separations[number])
                ),
                scores[number],
            )
            for number in best
        ]

    def _phrase(self, ranked: Ranked) -> str:
        first, least = self._kinds[ranked[0][0].text], MOST * ranked[0][1]
        close = [
            description.text
            for description, score in ranked
            if self._kinds[description.text] == first and score >= least
        ]
        return " or ".join(close[:MOST_IN_A_NAME])

    def _restates_a_class(self, cue: ConceptCue) -> bool:
        return bool(restated_class(cue.descriptions, self.sample.label_names, self.encoder))
