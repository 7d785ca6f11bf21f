"""Related words as one cue, where each is too rare to prove."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.vocabulary import IDENTITY_WORDS, is_identity_word
from hf_margctrl.cues.words import WordCue

WordVectors = Callable[[Sequence[str]], np.ndarray | None]  # of unit length

MOST_TARGETS, MOST_FAMILIES = 3, 2  # classes, and families of alike words towards each
MOST_MEMBERS, MEMBERS_IN_A_NAME = 12, 5
LEAST_LEANING = 0.75  # in standard errors. It only picks members: other rows test the family
MOST_EMBEDDED, MOST_SHARE, ALIKE = 600, 0.1, 0.55


def family_cues(
    evidence: Evidence, rows: np.ndarray, labels: np.ndarray, predictions: np.ndarray, vectors_of: WordVectors | None
) -> Iterator[WordCue]:
    """A family has the words of one theme with which, in these `rows`, the model leans to one class."""
    wrong = predictions[rows][(predictions[rows] != labels[rows]) & (predictions[rows] >= 0)]
    targets, counts = np.unique(wrong, return_counts=True)
    for target in targets[np.argsort(-counts, kind="stable")[:MOST_TARGETS]] if evidence.rows_with_word else ():
        leanings = _leanings(evidence, rows, labels, predictions == target)
        themes = {"": [word for word in leanings if is_identity_word(word)]}
        themes |= {f" of {theme}": [word for word in leanings if word in own] for theme, own in IDENTITY_WORDS.items()}
        for theme, words in reversed(themes.items()):
            if len(words) > 1:
                yield _family(f"an identity word{theme}", words)
        if vectors_of:
            for words in _alike(evidence, leanings, vectors_of):
                yield _family("one of some related words", words)


def _leanings(evidence: Evidence, rows: np.ndarray, labels: np.ndarray, is_chosen: np.ndarray) -> dict[str, float]:
    """The words with which a class is chosen more often than in other rows of the same label, the surest first."""
    counted = evidence.mask(rows)
    rates = (np.bincount(labels, is_chosen & counted) / np.bincount(labels, counted).clip(1))[labels]
    having, words = evidence.word_pairs
    excess, variance = (np.bincount(words, (own * counted)[having]) for own in (is_chosen - rates, rates * (1 - rates)))
    scores, vocabulary = excess / np.sqrt(variance + 0.5), list(evidence.rows_with_word)
    return {vocabulary[word]: scores[word] for word in np.argsort(-scores) if scores[word] >= LEAST_LEANING}


def _alike(evidence: Evidence, leanings: dict[str, float], vectors_of: WordVectors) -> Iterator[list[str]]:
    most_rows = MOST_SHARE * evidence.n_rows
    words = [word for word in leanings if word.isalpha() and len(word) > 2 and not is_identity_word(word)]
    words = [word for word in words if len(evidence.rows_with_word[word]) <= most_rows][:MOST_EMBEDDED]
    if len(words) < 3 or (vectors := vectors_of(words)) is None:
        return
    are_alike, scores = vectors @ vectors.T >= ALIKE, np.array([leanings[word] for word in words])
    for _ in range(MOST_FAMILIES):
        sizes = are_alike.sum(axis=1)
        members = are_alike[np.argmax((sizes >= 3) * (are_alike @ scores) / np.sqrt(sizes.clip(1)))].copy()
        if members.sum() >= 3:
            yield [word for word, is_member in zip(words, members, strict=True) if is_member]
        are_alike[:, members] = are_alike[members] = False


def _family(title: str, words: Sequence[str]) -> WordCue:
    words = words[:MOST_MEMBERS]
    listed, n_more = ", ".join(f'"{word}"' for word in words[:MEMBERS_IN_A_NAME]), len(words) - MEMBERS_IN_A_NAME
    return replace(WordCue.of(*words), name=f"contains {title}: {listed}" + f" or {n_more} more" * (n_more > 0))
