"""The common phrases of some texts, and the whole patterns that they stand in."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from hf_margctrl.shortcuts.rules import FEWEST_ROWS, MOST, NEARLY_ALL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import places_of

LONGEST, MOST_OF_A_LENGTH = 5, 1000
LONGEST_PATTERN, LONGEST_GAP, ROWS_READ = 32, 4, 300  # the first two in words
# The parts of a pattern that vary, which no word can be: what each matches, and how it is shown.
DIGITS, GAP, TO_THE_END, FROM_THE_START = "<number>", "<gap>", "<end>", "<start>"
PLACEHOLDERS = {
    DIGITS: (r"\d+", "0"),
    GAP: (r".{1,60}?", "…"),
    TO_THE_END: (r".{1,40}$", "…"),
    FROM_THE_START: (r"^.{1,40}?", "…"),
}

Phrase = tuple[str, ...]


def common_phrases(texts: Sequence[list[str]], most_shared: float) -> dict[Phrase, list[int]]:
    """With their rows. One is left out if over `most_shared` of the rows of a shorter phrase in it have it too."""
    flat = list(chain.from_iterable(texts))
    numbers = {word: number for number, word in enumerate(dict.fromkeys(flat))}
    words = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
    row_of = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    fewest, found = 2 * FEWEST_ROWS, {}
    # At each place in `flat`: the code of the phrase that starts there, and how many rows have that phrase.
    codes, counts = words, _rows_of_codes(words, row_of, len(texts))[0][words]
    for length in range(2, LONGEST + 1):
        shorter = np.minimum(counts[:-1], counts[1:])
        starts = np.flatnonzero((shorter >= fewest) & (row_of[:-1] == row_of[1:]))
        if not len(starts):
            break
        joined = codes[starts] * len(numbers) + words[starts + length - 1]
        _, firsts, longer = np.unique(joined, return_index=True, return_inverse=True)
        sizes, rows = _rows_of_codes(longer, row_of[starts], len(texts))
        is_new = (sizes >= fewest) & (sizes <= most_shared * shorter[starts[firsts]])
        ends = np.cumsum(sizes)
        for code in np.flatnonzero(is_new)[np.argsort(-sizes[is_new], kind="stable")[:MOST_OF_A_LENGTH]]:
            start = starts[firsts[code]]
            found[tuple(flat[start : start + length])] = rows[ends[code] - sizes[code] : ends[code]].tolist()
        codes, counts = np.zeros_like(words), np.zeros_like(words)
        codes[starts], counts[starts] = longer, sizes[longer]
    return found


def _rows_of_codes(codes: np.ndarray, rows: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """How many rows have each code, and those rows, in the order of the codes."""
    phrases, having = np.divmod(np.unique(codes * n_rows + rows), n_rows)
    return np.bincount(phrases), having


def grown(phrase: list[str], sample: Sample, rows: Sequence[int], with_gaps: bool) -> list[str]:
    """The words and placeholders that stand around the phrase in nearly all of its `rows`."""
    rows, lacking = rows[:ROWS_READ], np.flatnonzero(~sample.mask(rows))[:ROWS_READ]
    if len(rows) < 2 * FEWEST_ROWS:
        return phrase

    def is_rare(word: str) -> bool:
        """In the rows that lack the phrase. Past a gap, any other may be evidence that happens to stand there."""
        return sum(word in sample.words[row] for row in lacking) <= MOST * len(lacking)

    def is_everywhere(word: str) -> bool:
        """In the rows that lack the phrase as well. A word of its own adds one to the count."""
        ours, theirs = (np.array([sample.words[row].count(word) for row in side]) for side in (rows, lacking))
        return bool(len(theirs) and (theirs > 0).mean() > NEARLY_ALL and ours.mean() - theirs.mean() < 0.5)

    starts = [(row, at) for row in rows for at in places_of(phrase, sample.words[row])]
    sides = (
        [(row, sample.words[row][:at][::-1]) for row, at in starts],
        [(row, sample.words[row][at + len(phrase) :]) for row, at in starts],
    )
    (before, opens), (after, closes) = (
        _continued(side, is_rare if with_gaps else None, is_everywhere) for side in sides
    )
    tokens = [*reversed(before), *phrase, *after]
    is_a_line = with_gaps and len(tokens) > 2
    return [FROM_THE_START] * (opens and is_a_line) + tokens + [TO_THE_END] * (closes and is_a_line)


def _continued(
    rests: list[tuple[int, list[str]]],
    may_end_a_gap: Callable[[str], bool] | None,
    is_everywhere: Callable[[str], bool],
) -> tuple[list[str], bool]:
    """What nearly every row's rest goes on with, and whether only a few words that vary are then left."""
    tokens: list[str] = []
    ways: list[tuple[int, Callable[[str], str]]] = [
        (1, str),
        (1, _as_number),
        *[(LONGEST_GAP + 1, str)] * bool(may_end_a_gap),
    ]
    n_kept, needed = 0, NEARLY_ALL * len({row for row, _ in rests})
    while len(tokens) < LONGEST_PATTERN:
        for reach, read in ways:
            seen = dict.fromkeys((row, read(word)) for row, rest in rests for word in rest[:reach])
            counts = Counter(word for _, word in seen)
            usual = (word for word, count in counts.most_common() if count >= needed)
            if word := next((word for word in usual if reach == 1 or (may_end_a_gap and may_end_a_gap(word))), None):
                break
        else:
            break
        near = [(row, rest, [read(token) for token in rest[:reach]]) for row, rest in rests]
        rests = [(row, rest[ahead.index(word) + 1 :]) for row, rest, ahead in near if word in ahead]
        tokens += [GAP] * (reach > 1) + [word]
        n_kept = n_kept if is_everywhere(word) else len(tokens)
    is_nearly_over = len({row for row, rest in rests if 0 < len(rest) < LONGEST_GAP}) >= needed
    return tokens[:n_kept], is_nearly_over and n_kept == len(tokens)


def _as_number(word: str) -> str:
    return DIGITS if word.isdecimal() else word
