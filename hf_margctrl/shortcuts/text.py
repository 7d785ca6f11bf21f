"""Words and spans of texts, in any script."""

import re
from collections.abc import Sequence
from itertools import islice, pairwise

from hf_margctrl.data.values import folded

MOST_CHARACTERS_READ = 20_000  # of one text; no classifier reads further
# Where a script has no spaces, each letter has to stand for a word: kana and Han; Thai, Lao, Burmese and Khmer.
SYLLABIC = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = f"\u3040-\u30ff\u3400-\u9fff{SYLLABIC}"
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
SYLLABIC_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b4-\u17d3"
LETTERS = rf"(?:[^\W{UNSPACED}]|[{MARKS}])+"
# A punctuation mark or an emoji is a word too.
WORD = re.compile(rf"{LETTERS}(?:['\u2019]{LETTERS})*|[{SYLLABIC}][{SYLLABIC_MARKS}]*|\S")
# These hold in Python's regular expressions, and in those of tokenizers.
APOSTROPHE = "['\u2019]"
WORD_START = rf"(?<![^\W{UNSPACED}])(?<!\w{APOSTROPHE})"
WORD_END = rf"(?![^\W{UNSPACED}]|{APOSTROPHE}\w)"
TEXT_END = r"(?![\s\S])"

Span = tuple[int, int]


def words_of(text: str) -> list[str]:
    return WORD.findall(folded(text[:MOST_CHARACTERS_READ]))


def places_of(phrase: Sequence[str], words: Sequence[str]) -> list[int]:
    return [at for at, word in enumerate(words) if word == phrase[0] and words[at : at + len(phrase)] == phrase]


def pattern_for(phrase: str) -> str:
    """It matches the phrase as whole words, however they are spaced."""
    words = WORD.findall(phrase)
    is_spaced = [bool(re.match(LETTERS, word)) for word in words]
    gaps = ["", *(r"\s+" if left and right else r"\s*" for left, right in pairwise(is_spaced))]
    body = "".join(gap + re.escape(word) for gap, word in zip(gaps, words, strict=True))
    return WORD_START * is_spaced[0] + body + WORD_END * is_spaced[-1]


def without_spans(text: str, spans: Sequence[Span]) -> str:
    for start, end in reversed(spans):
        before, after = text[:start], text[end:]
        text = joined(before.rstrip(" "), after.lstrip(" "), " " if " " in before[-1:] + after[:1] else "")
    return text.strip() if spans else text


def joined(first: str, second: str, between: str = " ") -> str:
    return first + between * bool(first[-1:].strip() and second[:1].strip()) + second


def inserted(text: str, piece: str, place: int | None, between: str = " ") -> str:
    """Before the word with this number, or with None at the end."""
    starts = [match.start() for match in islice(re.finditer(rf"[{UNSPACED}]|\S+", text), (place or 0) + 1)]
    at = starts[-1] if starts and place is not None else len(text)
    return joined(joined(text[:at], piece, between), text[at:], between)
