"""What the cues in text share: they stand somewhere in it, so they can be taken out of one row and put into another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Cue, Replacement, refuse_unless
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import Span, inserted, without_spans, words_of

FIRST_WORDS = 30  # an insertion stays among these, where truncation cannot cut it off
ROWS_PROBED = 200
BREAK = re.compile(r"[^\w ]| [A-Z]")


@dataclass(frozen=True)
class Occurrence:
    """A cue as one row has it. A greeting or a signature put anywhere else would not be the same cue."""

    text: str
    column: str = "text"
    place: int | None = 0  # how many other words come before it, or None at the end
    between: str = " "
    is_apart: bool = False  # from the sentence beside it

    def put_into(self, row: Inputs) -> Inputs:
        return row | {self.column: inserted(row[self.column], self.text, self.place, self.between)}


class TextCue(Cue):
    def spans(self, text: str) -> list[Span]:
        """Where it stands, in order and without overlaps."""
        raise NotImplementedError

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_text, self, "texts")
        return self

    def holds(self, sample: Sample) -> np.ndarray:
        return sample.derived(_holds, self)

    def removed_from(self, row: Inputs) -> Inputs:
        return {column: without_spans(text, self.spans(text)) for column, text in row.items()}

    def cured(self, row: Inputs) -> Inputs:
        """As a model from which it has been removed reads the row."""
        return self.removed_from(row)

    def occurrences(self, row: Inputs) -> list[Occurrence]:
        found = []
        for column, text in row.items():
            spans = [(start, end) for start, end in self.spans(text) if end > start]
            for number, (start, end) in enumerate(spans):
                before = without_spans(text[:start], spans[:number])
                after = without_spans(text[end:], [(left - end, right - end) for left, right in spans[number + 1 :]])
                is_last = any(map(str.isalnum, before)) and not any(map(str.isalnum, after))
                place = min(len(before.split()), FIRST_WORDS) if any(map(str.isalnum, before)) else 0
                between = "\n" if "\n" in text[max(start - 1, 0) : end + 1] else " "
                is_apart = bool(
                    BREAK.search(text[max(start - 2, 0) : start + 1] if is_last else text[end - 1 : end + 2])
                )
                found.append(Occurrence(text[start:end], column, None if is_last else place, between, is_apart))
        return found

    def can_be_moved(self, sample: Sample) -> bool:
        return True

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        return [
            with_occurrences(self.removed_from(row), self.occurrences(donor))
            for row, donor in zip(rows, donors, strict=True)
        ]

    def share_inside(self, other: "TextCue", sample: Sample) -> float:
        """Of its characters, those that are the other's too."""
        inside = total = 0
        for row in np.flatnonzero(self.holds(sample))[:ROWS_PROBED]:
            for text in sample.texts[row].values():
                theirs = other.spans(text)
                for start, end in self.spans(text):
                    total += end - start
                    inside += sum(max(min(end, right) - max(start, left), 0) for left, right in theirs)
        return inside / max(total, 1)


def with_occurrences(row: Inputs, occurrences: Sequence[Occurrence]) -> Inputs:
    """Those inside go in from the last, so that the places of the others stay right."""
    inner = [found for found in occurrences if found.place is not None]
    for found in (*reversed(inner), *(found for found in occurrences if found.place is None)):
        row = found.put_into(row)
    return row


def ordinary_words(like: Occurrence, sample: Sample, generator: np.random.Generator) -> Occurrence:
    """As many words in the same place, drawn as often as these rows have them."""
    avoided = set(words := words_of(like.text))
    texts = (sample.words[row] for row in generator.integers(sample.size, size=8 * len(words)))
    drawn = (word for text in texts if text and (word := text[generator.integers(len(text))]) not in avoided)
    return replace(like, text=" ".join(islice(drawn, len(words))))


def deletion(pattern: str) -> list[Replacement]:
    """It leaves no space behind either, which some tokenizers would read."""
    return [(rf"\A\s*(?:(?:{pattern})\s*)+| ?(?:{pattern})", "")]


def _holds(sample: Sample, cue: TextCue) -> np.ndarray:
    return np.array([any(map(cue.spans, row.values())) for row in sample.texts], dtype=bool)
