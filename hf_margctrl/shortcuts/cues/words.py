"""Words, phrases and patterns in text."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from hf_margctrl.data.values import folded
from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import NO, YES, Change, Changes, Cue, Edit, Replacement
from hf_margctrl.shortcuts.cues.spans import ROWS_PROBED, Occurrence, TextCue, deletion, ordinary_words
from hf_margctrl.shortcuts.phrases import PLACEHOLDERS, common_phrases, grown
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, NEARLY_ALL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import class_leads
from hf_margctrl.shortcuts.text import (
    LETTERS,
    MOST_CHARACTERS_READ,
    WORD,
    Span,
    pattern_for,
    places_of,
    without_spans,
    words_of,
)

MOST_WORDS, LONGEST_WORD = 10_000, 40
NO_WORD = "none of them"
WORDS_IN_A_STRAY_PHRASE = 3


class PhraseCue(TextCue):
    """It is edited by putting it into rows that lack it, and by taking it out of those that have it."""

    noun = "a word"
    needs_association = "never"  # a proposal has shown one already

    @property
    def typed_forms(self) -> tuple[str, ...]:
        """What to insert where no row has it."""
        return ()

    def readings(self, sample: Sample) -> list[str]:
        """It in words, for a model to read."""
        return [found[0].text for found in self._found_in(sample, 1)]

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        has_it, predictions = self.holds(sample) != self.is_absence, predictor.predictions
        seen = [found[0] for found in self._found_in(sample, ROWS_PROBED)]
        offered = seen or [Occurrence(form, place=place) for form in self.typed_forms for place in range(4)]
        is_open = ~has_it
        if seen:  # a row that is in its class already has nowhere to go
            others = is_open & (predictions != np.argmax(class_leads(has_it, predictions + 1)) - 1)
            is_open = others if others.sum() >= FEWEST_ROWS else is_open
        drawn = generator.integers(max(len(offered), 1), size=sample.size)

        def inserting(change: Callable[[Occurrence], Occurrence]) -> Changes:
            return lambda rows: [Change(None, change(offered[drawn[row]]).put_into(sample.texts[row])) for row in rows]

        what = self.name.partition(" ")[2]
        insertion = Edit(
            f"insert {what}",
            np.flatnonzero(is_open & bool(offered)),
            inserting(lambda found: found),
            "insert as many other words",
            inserting(lambda found: ordinary_words(found, sample, generator)),
            "adds",
        )
        removal = Edit(
            f"remove {what}",
            np.flatnonzero(has_it),
            lambda rows: [Change(None, self.removed_from(sample.texts[row])) for row in rows],
            "remove as many other words",
            lambda rows: [Change(None, self._without_others(sample.texts[row], generator)) for row in rows],
            "removes",
        )
        return [insertion, removal]

    def is_spurious(self, sample: Sample) -> bool:
        """A stray one: it stands first or last, and is a whole phrase or apart from the sentence, as a tag is."""
        places = [found[0] for found in self._found_in(sample, ROWS_PROBED)]
        n_words = [sum(map(str.isalnum, words_of(found.text))) for found in places]
        is_stray = [
            found.place in (0, None) and count >= (1 if found.is_apart else WORDS_IN_A_STRAY_PHRASE)
            for found, count in zip(places, n_words, strict=True)
        ]
        return bool(places) and bool(np.mean(is_stray) >= NEARLY_ALL)

    def _found_in(self, sample: Sample, most: int) -> list[list[Occurrence]]:
        rows = np.flatnonzero(self.holds(sample) != self.is_absence)[:most]
        return list(filter(None, (self.occurrences(sample.texts[row]) for row in rows)))

    def _without_others(self, row: Inputs, generator: np.random.Generator) -> Inputs:
        edited = {}
        for column, text in row.items():
            spans, words = self.spans(text), [match.span() for match in WORD.finditer(text)]
            others = [word for word in words if not any(start < word[1] and word[0] < end for start, end in spans)]
            chosen = np.sort(generator.permutation(len(others))[: len(words) - len(others)])
            edited[column] = without_spans(text, [others[number] for number in chosen])
        return edited


class WordCue(PhraseCue, stored_as="words"):
    """Whole words or phrases, in any case. With several, a row's value is the first of them that it holds."""

    words: tuple[str, ...]
    kinds, form, example = ("word",), "words", "words:muslim,islam"

    @classmethod
    def of(cls, *words: str) -> "WordCue":
        quoted = " or ".join(f'"{word}"' for word in words)
        return cls("word", f"contains {quoted}", f"word {quoted}", words)

    @classmethod
    def parse(cls, text: str) -> Cue:
        # A backslash keeps the comma after it inside a phrase.
        listed = (re.sub(r"\\([\\,])", r"\1", item).strip() for item in re.findall(r"(?:\\[\\,]|[^,])+", text))
        if not (words := list(dict.fromkeys(folded(word) for word in listed if word))):
            raise InputError(f"The shortcut 'words:{text}' names no word. Write it as in {cls.example}.")
        return cls.of(*words)

    @classmethod
    def propose(cls, sample: Sample) -> Iterator[Cue]:
        having = sample.rows_with_word
        common = [word for word, rows in having.items() if len(rows) >= FEWEST_ROWS]
        common = sorted(common, key=lambda word: -len(having[word]))[:MOST_WORDS]
        phrases = [(word,) for word in common] + list(sample.derived(_common_phrases))
        return (cls.of(" ".join(phrase)) for phrase in phrases if max(map(len, phrase)) <= LONGEST_WORD)

    def whole(self, sample: Sample) -> Cue:
        return pattern_around(self.phrases[0], sample, with_gaps=True)

    @cached_property
    def phrases(self) -> list[list[str]]:
        return [words_of(word) for word in self.words]

    def holds(self, sample: Sample) -> np.ndarray:
        return sample.mask([row for phrase in self.phrases for row in _rows_with(phrase, sample)]) != self.is_absence

    def values(self, sample: Sample) -> np.ndarray:
        if len(self.words) == 1:
            return np.where(self.holds(sample), YES, NO)
        held = [sample.mask(_rows_with(phrase, sample)) for phrase in self.phrases]
        return np.array([*self.words, NO_WORD])[np.argmax([*held, np.ones(sample.size)], axis=0)]

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        return map(WordCue.of, self.words) if self.words[1:] else iter([self])

    def spans(self, text: str) -> list[Span]:
        matches = list(WORD.finditer(text))
        words = [folded(match[0]) for match in matches]
        spans: list[Span] = []
        for start, length in sorted((at, -len(phrase)) for phrase in self.phrases for at in places_of(phrase, words)):
            if not spans or matches[start].start() >= spans[-1][1]:
                spans.append((matches[start].start(), matches[start - length - 1].end()))
        return spans

    def readings(self, sample: Sample) -> list[str]:
        return list(self.words)

    def replacements(self) -> list[Replacement]:
        spellings = {unicodedata.normalize(form, word) for word in self.words for form in ("NFC", "NFD")}
        longest_first = sorted(spellings, key=lambda word: (-len(word), word))
        return deletion(f"(?i:{'|'.join(map(pattern_for, longest_first))})") if self.is_typed else []

    @property
    def typed_forms(self) -> tuple[str, ...]:
        return self.words

    @property
    def spec(self) -> str:
        return "words:" + ",".join(re.sub(r"[\\,]", r"\\\g<0>", word) for word in self.words)

    @property
    def word(self) -> str | None:
        return None if self.words[1:] else self.words[0]


class PatternCue(PhraseCue, stored_as="regex"):
    pattern: str
    form, example = "regex", "regex:PATTERN"

    @classmethod
    def of(cls, pattern: str, shown: str | None = None) -> "PatternCue":
        return cls("word", f"matches {shown or pattern}", f"pattern {pattern}", pattern)

    @classmethod
    def parse(cls, text: str) -> Cue:
        try:
            re.compile(text)
        except re.error as error:
            raise InputError(f"The pattern {text!r} is not a regular expression ({error}). Correct it.") from error
        return cls.of(text)

    def spans(self, text: str) -> list[Span]:
        return [match.span() for match in re.finditer(self.pattern, text[:MOST_CHARACTERS_READ])]

    def replacements(self) -> list[Replacement]:
        return deletion(re.sub(r"(?s)^\(\?i\)(.*)", r"(?i:\1)", self.pattern)) if self.is_typed else []

    @property
    def spec(self) -> str:
        return f"regex:{self.pattern}"


def pattern_around(phrase: list[str], sample: Sample, *, with_gaps: bool) -> PhraseCue:
    """The phrase with the neighbours that it nearly always has. Edited alone, it would leave them to tell the class."""
    rows = _rows_with(phrase, sample)
    tokens = grown(phrase, sample, rows, with_gaps)
    if any(token in PLACEHOLDERS for token in tokens):
        shown = " ".join(PLACEHOLDERS[token][1] if token in PLACEHOLDERS else token for token in tokens)
        parts = [PLACEHOLDERS[token][0] if token in PLACEHOLDERS else re.escape(token) for token in tokens]
        start, end = (r"\b" * bool(re.fullmatch(LETTERS, tokens[side])) for side in (0, -1))
        return PatternCue.of("(?i)" + start + r"\s*".join(parts) + end, f'"{shown}"')
    spaced = WordCue.of(" ".join(tokens))
    written = (found.text for row in rows for found in spaced.occurrences(sample.texts[row]))
    return WordCue.of(" ".join(folded(next(written, spaced.words[0])).split()))


def _common_phrases(sample: Sample) -> dict[tuple[str, ...], list[int]]:
    return common_phrases(sample.words, NEARLY_ALL)


def _rows_with(phrase: list[str], sample: Sample) -> list[int]:
    if len(phrase) == 1:
        return sample.rows_with_word.get(phrase[0], [])
    if known := sample.derived(_common_phrases).get(tuple(phrase)):
        return known
    rows = min((sample.rows_with_word.get(word, []) for word in phrase), key=len)
    return [row for row in rows if places_of(phrase, sample.words[row])]
