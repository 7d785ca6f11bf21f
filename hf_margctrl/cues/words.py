"""Cues in text: words and phrases, their absence, and patterns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import FEWEST_ROWS, MOST_CHARACTERS_READ, WORD, Evidence
from hf_margctrl.cues.phrases import common_phrases
from hf_margctrl.data.values import folded

MOST_WORDS = 10_000  # the commonest
LONGEST_WORD = 40
EXPECTED_SHARE = 0.25  # a word can only be missed if this much of some class has it
LONGEST_PHRASE = 24  # in words
# The share of a phrase's rows that must go on with the same word. Full stops surround any sentence, so they need more.
SAME_NEIGHBOUR, SAME_MARK_AT_AN_END = 0.85, 0.98
ROWS_COUNTED = 2000
NO_WORD = "none of them"

Span = tuple[int, int]


class TextCue(Cue):
    """A cue that is part of a text, so it can be taken out of one and put into another."""

    def spans(self, text: str) -> list[Span]:
        """Where it stands, in order and without overlaps."""
        raise NotImplementedError


class WordCue(TextCue, stored_as="words"):
    """Whole words or phrases, in any case. With several, a row's value is the first of them that it holds."""

    words: tuple[str, ...]

    @classmethod
    def of(cls, *words: str, is_absence: bool = False) -> "WordCue":
        quoted = " or ".join(f'"{word}"' for word in words)
        name = f"{'lacks' if is_absence else 'contains'} {quoted}"
        return cls("word", name, f"word {quoted}", words, is_absence=is_absence)

    @cached_property
    def phrases(self) -> list[list[str]]:
        return [WORD.findall(folded(word)) for word in self.words]

    def holds(self, evidence: Evidence) -> np.ndarray:
        rows = [row for phrase in self.phrases for row in _rows_with(phrase, evidence)]
        return evidence.mask(rows) != self.is_absence

    def values(self, evidence: Evidence) -> np.ndarray:
        if len(self.words) == 1:
            return super().values(evidence)
        held = [evidence.mask(_rows_with(phrase, evidence)) for phrase in self.phrases]
        return np.array([*self.words, NO_WORD])[np.argmax([*held, np.ones(evidence.n_rows)], axis=0)]

    def alternatives(self, evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
        return (WordCue.of(word, is_absence=self.is_absence) for word in self.words)

    def spans(self, text: str) -> list[Span]:
        matches = list(WORD.finditer(text))
        words = [folded(match[0]) for match in matches]
        spans: list[Span] = []
        for start, length in sorted((at, -len(phrase)) for phrase in self.phrases for at in _places(phrase, words)):
            if not spans or matches[start].start() >= spans[-1][1]:
                spans.append((matches[start].start(), matches[start - length - 1].end()))
        return spans

    def nests_with(self, other: "WordCue") -> bool:
        """Whether one stands inside the other."""
        return any(map(self.spans, other.words)) or any(map(other.spans, self.words))

    @property
    def spec(self) -> str:
        return "words:" + ",".join(re.sub(r"[\\,]", r"\\\g<0>", word) for word in self.words)

    def whole_phrase(self, evidence: Evidence, is_searched: np.ndarray) -> "WordCue":
        """A word or phrase with the neighbours that it nearly always has. Edited alone, it would leave them to push."""
        if len(self.phrases) > 1:
            return self
        (phrase,) = self.phrases
        having = _rows_with(phrase, evidence)
        rows, lacking = [row for row in having if is_searched[row]], np.flatnonzero(~evidence.mask(having))
        for side in (-1, 1):
            longer = phrase
            while len(longer) < LONGEST_PHRASE:
                word, count = _commonest_neighbour(longer, side, [evidence.words[row] for row in rows])
                if count < max(SAME_NEIGHBOUR * len(rows), 2 * FEWEST_ROWS):
                    break
                longer = [word, *longer] if side < 0 else [*longer, word]
                rows, n_before = [row for row in rows if _places(longer, evidence.words[row])], len(rows)
                is_sure = word[0].isalnum() or count >= SAME_MARK_AT_AN_END * n_before
                if is_sure and not _is_template(word, rows, lacking, evidence):
                    phrase = longer
        if len(phrase) == 1 or evidence.texts is None:
            return self
        text = folded(evidence.texts[rows[0]])
        start, end = WordCue.of(" ".join(phrase)).spans(text)[0]
        return WordCue.of(" ".join(text[start:end].split()), is_absence=self.is_absence)


class PatternCue(TextCue, stored_as="regex"):
    pattern: str

    def holds(self, evidence: Evidence) -> np.ndarray:
        return np.array([bool(self.spans(text)) for text in evidence.texts or []], dtype=bool)

    def spans(self, text: str) -> list[Span]:
        return [match.span() for match in re.finditer(self.pattern, text[:MOST_CHARACTERS_READ])]

    @property
    def spec(self) -> str:
        return f"regex:{self.pattern}"


def word_cues(evidence: Evidence, rows: np.ndarray, labels: np.ndarray) -> Iterator[Cue]:
    is_searched, class_sizes = evidence.mask(rows), np.bincount(labels[rows], minlength=labels.max() + 1)
    having = {
        word: np.array(found)[is_searched[found]]
        for word, found in evidence.rows_with_word.items()
        if len(found) >= FEWEST_ROWS and len(word) <= LONGEST_WORD
    }
    for word in sorted(having, key=lambda word: -len(having[word]))[:MOST_WORDS]:
        if FEWEST_ROWS <= len(having[word]) < len(rows):
            yield WordCue.of(word)
            counts = np.bincount(labels[having[word]], minlength=len(class_sizes))
            if (counts >= np.maximum(EXPECTED_SHARE * class_sizes, FEWEST_ROWS)).any():
                yield WordCue.of(word, is_absence=True)
    phrases = common_phrases(evidence.words, SAME_NEIGHBOUR)
    evidence.shared.update(phrases)
    for phrase, found in phrases.items():
        if FEWEST_ROWS <= is_searched[found].sum() < len(rows) and max(map(len, phrase)) <= LONGEST_WORD:
            yield WordCue.of(" ".join(phrase))


def _places(phrase: list[str], words: list[str]) -> list[int]:
    return [at for at, word in enumerate(words) if word == phrase[0] and words[at : at + len(phrase)] == phrase]


def _rows_with(phrase: list[str], evidence: Evidence) -> list[int]:
    if known := evidence.shared.get(tuple(phrase)):
        return known
    rows = min((evidence.rows_with_word.get(word, []) for word in phrase), key=len)
    return rows if len(phrase) == 1 else [row for row in rows if _places(phrase, evidence.words[row])]


def _is_template(word: str, rows: Sequence[int], lacking: np.ndarray, evidence: Evidence) -> bool:
    """Whether the rows that lack a phrase have its neighbour all the same. If it is the phrase's own, it adds one."""
    ours, theirs = (
        np.array([evidence.words[row].count(word) for row in own[:: len(own) // ROWS_COUNTED + 1]])
        for own in (rows, lacking)
    )
    return not len(theirs) or bool((theirs > 0).mean() > SAME_NEIGHBOUR and ours.mean() - theirs.mean() < 0.5)


def _commonest_neighbour(phrase: list[str], side: int, texts: Sequence[list[str]]) -> tuple[str, int]:
    """The word before (-1) or after (1) the phrase in the most texts, and their number."""
    counts: Counter[str] = Counter()
    for words in texts:
        beside = (at - 1 if side < 0 else at + len(phrase) for at in _places(phrase, words))
        counts.update(dict.fromkeys((words[at] for at in beside if 0 <= at < len(words)), 1))
    return counts.most_common(1)[0] if counts else ("", 0)
