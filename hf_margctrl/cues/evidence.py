"""What is known of some rows besides their labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hf_margctrl.data.values import folded

FEWEST_ROWS = 5  # that a cue must have
MOST_CHARACTERS_READ = 20_000  # of one text; no classifier reads further
# Where a script has no spaces, each letter has to stand for a word: kana and Han; Thai, Lao, Burmese and Khmer.
SYLLABIC = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = f"\u3040-\u30ff\u3400-\u9fff{SYLLABIC}"
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
SYLLABIC_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b4-\u17d3"
LETTERS = rf"(?:[^\W{UNSPACED}]|[{MARKS}])+"
# A punctuation mark or an emoji is a word too.
WORD = re.compile(rf"{LETTERS}(?:['\u2019]{LETTERS})*|[{SYLLABIC}][{SYLLABIC_MARKS}]*|\S")


@dataclass(frozen=True)
class Values:
    """A column of categories: row `rows[i]` has the value `names[codes[i]]`. A row may have several."""

    names: Sequence[str]
    rows: np.ndarray
    codes: np.ndarray

    @cached_property
    def code_of(self) -> dict[str, int]:
        return {folded(name): code for code, name in enumerate(self.names)}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    n_rows: int
    categories: Mapping[str, Values] = field(default_factory=dict)
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns, with NaN for empty cells
    texts: Sequence[str] | None = None
    pairs: Sequence[tuple[str, str]] | None = None  # where each of `texts` is made of two
    colours: np.ndarray | None = None  # rows x regions x colours: the share of the region that has the colour
    measures: Mapping[str, np.ndarray] = field(default_factory=dict)  # of images: brightness, size and the like
    features: np.ndarray | None = None
    embeddings: Callable[[str], np.ndarray] | None = None  # under the model that a concept names
    row_ids: Sequence[str] = ()
    shared: dict[Any, Any] = field(default_factory=dict)  # work that several cues need, under a key of their own

    @cached_property
    def words(self) -> list[list[str]]:
        return [WORD.findall(folded(text[:MOST_CHARACTERS_READ])) for text in self.texts or []]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(words) for words in self.words])

    @cached_property
    def rows_with_word(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, words in enumerate(self.words):
            for word in dict.fromkeys(words):
                rows.setdefault(word, []).append(row)
        return rows

    @cached_property
    def word_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """`rows_with_word` as two arrays: a row, and the position of one of its words."""
        found = list(self.rows_with_word.values())
        return np.concatenate(found), np.repeat(np.arange(len(found)), [len(rows) for rows in found])

    def mask(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        mask = np.zeros(self.n_rows, dtype=bool)
        mask[rows] = True
        return mask
