"""One row of a user's data, as the page shows it."""

import re

MOST_CHARACTERS = 280


def excerpt(text: str, word: str | None = None) -> list[str]:
    """A short part of `text` that has `word` in it, cut so that every second piece is that word."""
    pattern = _pattern_of(word, text) if word else None
    first = pattern and pattern.search(text)
    start = max(min(first.start() - MOST_CHARACTERS // 3, len(text) - MOST_CHARACTERS), 0) if first else 0
    end = start + MOST_CHARACTERS
    shown = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return pattern.split(shown) if pattern else [shown]


def _pattern_of(word: str, text: str) -> re.Pattern[str]:
    """The whole word where the text has it. Scripts without spaces have it only inside longer runs."""
    whole = re.compile(rf"(?<!\w)({re.escape(word)})(?!\w)", re.IGNORECASE)
    return whole if whole.search(text) else re.compile(f"({re.escape(word)})", re.IGNORECASE)
