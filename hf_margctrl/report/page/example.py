"""One row of a user's data, as the page shows it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_CHARACTERS = 280


@dataclass(frozen=True)
class Look:
    """What speaks for a model's prediction in one row."""

    prediction: str
    thumbnail: bytes | None = None  # a small JPEG with a heat map on it
    pieces: Sequence[tuple[str, float]] = ()  # of a text, each with its weight from 0 to 1


LookAt = Callable[[str, str | None], Look | None]  # by a row's id, and a word to show


@dataclass(frozen=True)
class Change:
    """One row, under the model that was to be beaten and under the chosen one."""

    row_id: str
    label: str
    before: Look
    after: Look


def excerpt_span(text: str, word: str | None = None) -> tuple[int, int]:
    first = _pattern_of(word, text).search(text) if word else None
    start = max(min(first.start() - MOST_CHARACTERS // 3, len(text) - MOST_CHARACTERS), 0) if first else 0
    return start, start + MOST_CHARACTERS


def excerpt(text: str, word: str | None = None) -> list[str]:
    """A short part of `text` that has `word` in it, cut so that every second piece is that word."""
    start, end = excerpt_span(text, word)
    shown = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return _pattern_of(word, text).split(shown) if word else [shown]


def _pattern_of(word: str, text: str) -> re.Pattern[str]:
    """The whole word where the text has it. Scripts without spaces have it only inside longer runs."""
    whole = re.compile(rf"(?<!\w)({re.escape(word)})(?!\w)", re.IGNORECASE)
    return whole if whole.search(text) else re.compile(f"({re.escape(word)})", re.IGNORECASE)
