"""Cues in text: a word, its absence, and length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hf_margctrl.cues.evidence import FEWEST_ROWS, Cue, Evidence
from hf_margctrl.cues.ranges import range_cues

MOST_WORDS = 10_000  # the commonest
LONGEST_WORD = 40
EXPECTED_SHARE = 0.25  # a word can only be missed if this much of some class has it


@dataclass(frozen=True, eq=False)
class WordCue(Cue):
    word: str

    def holds(self, evidence: Evidence) -> np.ndarray:
        return evidence.mask(evidence.rows_with_word.get(self.word, [])) != self.is_absence


def word_cues(evidence: Evidence, rows: np.ndarray, labels: np.ndarray) -> Iterator[Cue]:
    is_searched, class_sizes = evidence.mask(rows), np.bincount(labels[rows], minlength=labels.max() + 1)
    having = {
        word: np.array(found)[is_searched[found]]
        for word, found in evidence.rows_with_word.items()
        if len(found) >= FEWEST_ROWS and len(word) <= LONGEST_WORD
    }
    for word in sorted(having, key=lambda word: -len(having[word]))[:MOST_WORDS]:
        if FEWEST_ROWS <= len(having[word]) < len(rows):
            yield WordCue("word", f'contains "{word}"', f"word {word}", word)
            counts = np.bincount(labels[having[word]], minlength=len(class_sizes))
            if (counts >= np.maximum(EXPECTED_SHARE * class_sizes, FEWEST_ROWS)).any():
                yield WordCue("word", f'lacks "{word}"', f"word {word}", word, is_absence=True)


def length_cues(evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
    return range_cues("length", "length", lambda known: known.lengths, evidence, rows, " words")
