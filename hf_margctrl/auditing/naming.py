"""Words for image cues: the descriptions that best tell a cue's images from the other images of their class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hf_margctrl.auditing.concepts import embeddings_of, encoder_of, restated_class
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.pushes import separation
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.vocabulary import DESCRIPTIONS
from hf_margctrl.results.records import Description, Naming

IMAGES_OF_A_SIDE, FEWEST_OF_A_SIDE = 24, 8
# With so many, the best of the descriptions reaches about 0.75 by chance. With fewer it must pass a higher bar.
LEAST_SEPARATION, STANDARD_ERRORS = 0.8, 3.2
MOST_LISTED, MOST_IN_A_NAME = 5, 2
NEARLY_AS_GOOD = 0.7  # of the best description's score, for another to be in the name
MOST_VALUES_NAMED = 4

Ranked = list[tuple[Description, float]]


@dataclass
class Namer:
    """It embeds few images, since each takes several times as long as under a usual classifier."""

    data: SearchedData
    split: str
    model: str
    users_descriptions: Sequence[str] = ()
    _embedded: dict[int, np.ndarray] = field(default_factory=dict)

    def name(self, inside: np.ndarray, outside: np.ndarray) -> Naming | None:
        """By the rows of one class that have the cue, and those that lack it."""
        like, unlike = self._contrast(inside, outside, np.zeros(self.data.sizes[self.split], dtype=int))
        for sides in ([like, unlike], [like]) if like else ():
            if all(sides) and (naming := self._naming(sides, 'looks like "{}"', ', not "{}"', like)):
                return naming
        return None

    def name_values(self, values: np.ndarray, labels: np.ndarray) -> Naming | None:
        """For a cue that gives every row of the split one of a few values."""
        distinct = np.argsort(-np.bincount(values), kind="stable")[: min(len(np.unique(values)), MOST_VALUES_NAMED)]
        sides = [
            self._contrast(np.flatnonzero(values == own), np.flatnonzero(values != own), labels) for own in distinct
        ]
        if len(named := [like for like, _ in sides if like]) < 2:
            return None
        return self._naming(named, 'an inferred cue that looks like "{}"', ' against "{}"', [own[0] for own in named])

    def _contrast(self, inside: np.ndarray, outside: np.ndarray, labels: np.ndarray) -> tuple[Ranked, Ranked]:
        """What fits each side better. Rows are only compared within their class, or its name would win."""
        sides = self._samples(inside, outside, labels)
        if len(sides[0]) < FEWEST_OF_A_SIDE:
            return [], []
        with_it, without = (self._embeddings(rows) @ self._axes.T for rows in sides)
        for label in np.unique(labels[sides[0]]):
            own = labels[sides[0]] == label
            centre = (with_it[own] + without[own]).mean(axis=0) / 2
            with_it[own], without[own] = with_it[own] - centre, without[own] - centre
        return self._ranked(with_it, without), self._ranked(without, with_it)

    def _naming(self, sides: Sequence[Ranked], first: str, later: str, listed: Ranked) -> Naming | None:
        cue = ConceptCue.of(*dict.fromkeys(map(self._phrase, sides)))
        if self._restates_a_class(cue):
            return None
        name = first.format(cue.descriptions[0]) + "".join(map(later.format, cue.descriptions[1:]))
        return Naming(name=name, spec=cue.spec, descriptions=[one for one, _ in listed])

    @cached_property
    def _kinds(self) -> dict[str, str]:
        ours = {description: kind for kind, listed in DESCRIPTIONS.items() for description in listed}
        return ours | {" ".join(text.replace("|", " ").split()): "yours" for text in self.users_descriptions}

    @cached_property
    def _axes(self) -> np.ndarray:
        return encoder_of(self.model, self.data.modality).of_descriptions(list(self._kinds))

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
        self._embedded |= dict(zip(new.tolist(), embeddings_of(self.data, self.split, new, self.model), strict=True))
        return np.stack([self._embedded[row] for row in rows])

    def _ranked(self, high: np.ndarray, low: np.ndarray) -> Ranked:
        """By how much likelier a description is on one side, where it is so for nearly every pair of images."""
        separations = np.array([separation(*own) for own in zip(high.T, low.T, strict=True)])
        scores, texts = (high.mean(axis=0) - low.mean(axis=0)) * (2 * separations - 1), list(self._kinds)
        bar = max(LEAST_SEPARATION, 0.5 + STANDARD_ERRORS * np.sqrt((2 * len(high) + 1) / 12) / len(high))
        best = [one for one in np.argsort(-scores) if separations[one] >= bar][:MOST_LISTED]
        return [
            (
                Description(text=texts[one], spec=ConceptCue.of(texts[one]).spec, separation=float(separations[one])),
                scores[one],
            )
            for one in best
        ]

    def _phrase(self, ranked: Ranked) -> str:
        first, least = self._kinds[ranked[0][0].text], NEARLY_AS_GOOD * ranked[0][1]
        close = [one.text for one, score in ranked if self._kinds[one.text] == first and score >= least]
        return " or ".join(close[:MOST_IN_A_NAME])

    def _restates_a_class(self, cue: ConceptCue) -> bool:
        encoder = encoder_of(self.model, self.data.modality)
        return bool(restated_class(cue, encoder.of_descriptions(cue.descriptions), self.data.label_names, encoder))
