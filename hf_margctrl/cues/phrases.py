"""The common phrases of some texts. In a script without spaces, these are its words too."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

LONGEST, MOST_OF_A_LENGTH = 5, 1000
FEWEST_ROWS, LEAST_SHARE = 10, 0.004

Phrase = tuple[str, ...]


def common_phrases(texts: Sequence[list[str]], most_shared: float) -> dict[Phrase, list[int]]:
    """With their rows. One is left out if over `most_shared` of the rows of a shorter phrase in it have it too."""
    flat = list(chain.from_iterable(texts))
    numbers = {word: number for number, word in enumerate(dict.fromkeys(flat))}
    words = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
    row_of = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    fewest, found = max(FEWEST_ROWS, LEAST_SHARE * len(texts)), {}
    # At each place in `flat`: the code of the phrase that starts there, and how many rows have that phrase.
    codes, counts = words, _rows_of_codes(words, row_of, len(texts))[0][words]
    for length in range(2, LONGEST + 1):
        shorter = np.minimum(counts[:-1], counts[1:])
        starts = np.flatnonzero((shorter >= fewest) & (row_of[:-1] == row_of[1:]))
        if not len(starts):
            break
        joined = codes[starts] * len(numbers) + words[starts + length - 1]
        _, firsts, own = np.unique(joined, return_index=True, return_inverse=True)
        sizes, rows = _rows_of_codes(own, row_of[starts], len(texts))
        is_new = (sizes >= fewest) & (sizes <= most_shared * shorter[starts[firsts]])
        ends = np.cumsum(sizes)
        for code in np.flatnonzero(is_new)[np.argsort(-sizes[is_new], kind="stable")[:MOST_OF_A_LENGTH]]:
            start = starts[firsts[code]]
            found[tuple(flat[start : start + length])] = rows[ends[code] - sizes[code] : ends[code]].tolist()
        codes, counts = np.zeros_like(words), np.zeros_like(words)
        codes[starts], counts[starts] = own, sizes[own]
    return found


def _rows_of_codes(codes: np.ndarray, rows: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """How many rows have each code, and those rows, in the order of the codes."""
    owners, having = np.divmod(np.unique(codes * n_rows + rows), n_rows)
    return np.bincount(owners), having
