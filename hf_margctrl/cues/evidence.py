"""What is known of some rows besides their labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

FEWEST_ROWS = 5  # that a cue must have
MOST_CHARACTERS_READ = 20_000  # of one text; no classifier reads further
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, where each character has to stand for a word
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0eff"  # vowel signs, which \w leaves out
LETTERS = rf"(?:[^\W{UNSPACED}]|[{MARKS}])+"
WORD = re.compile(rf"{LETTERS}(?:['\u2019]{LETTERS})*|\S")  # a punctuation mark or an emoji is a word too


@dataclass(frozen=True)
class Values:
    """A column of categories: row `rows[i]` has the value `names[codes[i]]`. A row may have several."""

    names: Sequence[str]
    rows: np.ndarray
    codes: np.ndarray

    @cached_property
    def code_of(self) -> dict[str, int]:
        return {name.lower(): code for code, name in enumerate(self.names)}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    n_rows: int
    categories: Mapping[str, Values] = field(default_factory=dict)
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns, with NaN for empty cells
    texts: Sequence[str] | None = None
    colours: np.ndarray | None = None  # rows x regions x colours: the share of the region that has the colour
    measures: Mapping[str, np.ndarray] = field(default_factory=dict)  # of images: brightness, size and the like
    features: np.ndarray | None = None
    embeddings: Callable[[str], np.ndarray] | None = None  # under the model that a concept names
    row_ids: Sequence[str] = ()
    clusters: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # slices' work, to share it

    @cached_property
    def words(self) -> list[list[str]]:
        return [WORD.findall(text[:MOST_CHARACTERS_READ].lower()) for text in self.texts or []]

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
