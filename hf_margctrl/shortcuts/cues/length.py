"""A text's length or, of several texts, each one's. Of two answers, which is the longer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cells import deciles_of
from hf_margctrl.shortcuts.cues.answers import AnswerCue, Rewrite
from hf_margctrl.shortcuts.cues.base import Change, Cue, Edit, refuse_unless
from hf_margctrl.shortcuts.cues.ranges import range_cues
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import joined, words_of

# They say nothing, so a longer text with them still means what it did.
FILLERS = (
    ("That is my answer.", "This is how I would put it.", "I am writing this down here.", "Those are my words."),
    ("That is what I have to say.", "It is set out above.", "This was typed on a keyboard.", "Here the text ends."),
)
FEWEST_WORDS_ADDED, MOST_WORDS_ADDED = 5, 150


class LengthCue(Cue, stored_as="length"):
    """`cuts` has those of each text in turn."""

    cuts: tuple[float, ...] = ()
    kinds, form, example, noun = ("length",), "length", "length", "length"
    needs_association = "always"  # any filler also thins out a text's evidence

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("length", "length", "length")

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_text or sample.is_pairs:
            yield cls.parse("").fitted(sample)

    def fitted(self, sample: Sample) -> Cue:
        if sample.is_pairs:
            return LongerAnswerCue("length", "length", "length")
        refuse_unless(sample.is_text, self, "texts")
        return replace(
            self, cuts=tuple(np.quantile(sample.derived(lengths_of), (0.25, 0.5, 0.75), axis=0).T.ravel().tolist())
        )

    def obstacle(self, sample: Sample) -> str | None:
        return "it needs your own rows" if sample.is_built_in else None

    def values(self, sample: Sample) -> np.ndarray:
        lengths = sample.derived(lengths_of).T
        quartiles = map(np.searchsorted, np.reshape(self.cuts, (len(lengths), -1)), lengths)
        return np.array([", ".join(f"quartile {number + 1}" for number in row) for row in zip(*quartiles, strict=True)])

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        return range_cues("length", "length", sample, " words")

    def alone(self, sample: Sample) -> list[list[str]]:
        bins = map(deciles_of, sample.derived(lengths_of).T)
        return [[f"{place} {number}" for place, number in enumerate(row)] for row in zip(*bins, strict=True)]

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        return [self._lengthening(sample, place) for place in range(len(sample.input_columns))]

    def _lengthening(self, sample: Sample, place: int) -> Edit:
        """The shorter half of the texts become as long as the longest tenth."""
        column, lengths = sample.input_columns[place], sample.derived(lengths_of)[:, place]
        added = (np.quantile(lengths, 0.9) - lengths).clip(FEWEST_WORDS_ADDED, MOST_WORDS_ADDED)

        def longer(row: int, version: int) -> Inputs:
            text = sample.texts[row][column]
            # In another language, a text can only repeat itself.
            fillers = FILLERS[version] if sample.is_english or not words_of(text) else [text]
            return sample.texts[row] | {column: padded(text, fillers, added[row])}

        which = f"the {sample.input_names[place]}" if sample.input_columns[1:] else "the text"
        return Edit(
            f"make {which} longer, with words that say nothing",
            np.flatnonzero(lengths <= np.median(lengths)),
            lambda rows: [Change(None, longer(row, 0)) for row in rows],
            "swap those words for as many others",
            lambda rows: [Change(longer(row, 0), longer(row, 1)) for row in rows],
            "adds",
        )

    @property
    def spec(self) -> str:
        return "length"


class LongerAnswerCue(AnswerCue, stored_as="longer answer"):
    noun, quality = "length", "longer"
    needs_association = "always"

    def amount(self, answer: str) -> int:
        return len(words_of(answer))

    def rewrites(self) -> dict[str, Rewrite]:
        def outgrown(answer: str, other: str, fillers: Sequence[str]) -> tuple[str, str]:
            """By half as much again, in words and in characters."""
            longer = padded(answer, fillers, max(1.5 * self.amount(other) - self.amount(answer), 1))
            while len(longer) < 1.5 * len(other):
                longer = padded(longer, fillers, FEWEST_WORDS_ADDED)
            return longer, other

        return {
            "make {} the longer, by repeating it": lambda answer, other: outgrown(answer, other, [answer]),
            "make {} the longer, with words that say nothing": partial(outgrown, fillers=FILLERS[0]),
        }


def padded(text: str, fillers: Sequence[str], n_words: float) -> str:
    sentences = cycle(fillers)
    while n_words > 0:
        text, n_words = joined(text, filler := next(sentences)), n_words - len(words_of(filler))
    return text


def lengths_of(sample: Sample) -> np.ndarray:
    """(rows, texts), in words."""
    if len(sample.input_columns) == 1:
        return np.array([[len(words)] for words in sample.words])
    return np.array([[len(words_of(text)) for text in row.values()] for row in sample.texts])
