"""Rows that repeat others: exactly, nearly and across splits, or under another label."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import xxhash

from hf_margctrl.results.records import Repeats, RowPairs
from hf_margctrl.shortcuts.pixels import small_images
from hf_margctrl.shortcuts.rules import NEAR_REPEAT
from hf_margctrl.shortcuts.sample import Sample, joined_samples

BANDS, HASHES_A_BAND, PAIRS_SHOWN = 8, 3, 6


def repeats_in(samples: Mapping[str, Sample], hashes: np.ndarray | None) -> Repeats:
    """`hashes` are of the splits' inputs in turn. Without them, equal inputs are not copies."""
    whole = joined_samples(list(samples.values()))
    splits = np.repeat(np.arange(len(samples)), [sample.size for sample in samples.values()])
    hashes = whole.every_row if hashes is None else hashes
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    first = firsts[numbers]
    is_repeat, nearest = first != whole.every_row, _near_repeats(whole, splits, hashes)
    conflicts = is_repeat & (whole.labels[first] != whole.labels) if whole.labels is not None else is_repeat & False

    def listed(is_listed: np.ndarray, others: np.ndarray) -> RowPairs:
        rows = np.flatnonzero(is_listed)
        pairs = zip(whole.row_ids(others[rows[:PAIRS_SHOWN]]), whole.row_ids(rows[:PAIRS_SHOWN]), strict=True)
        return RowPairs(n=len(rows), examples=[list(pair) for pair in pairs])

    return Repeats(
        n=whole.size,
        exact=listed(is_repeat, first),
        across_splits=listed(is_repeat & (splits[first] != splits), first),
        near=listed(nearest >= 0, nearest),
        conflicting=listed(conflicts, first),
    )


def _near_repeats(sample: Sample, splits: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """For each row, one like it in an earlier split, or -1. MinHash finds the pairs that are worth comparing."""
    found, pieces = np.full(sample.size, -1), list(_pieces(sample)) if splits.any() else []
    multipliers = 2 * np.random.default_rng(0).integers(2**63, size=(BANDS * HASHES_A_BAND, 1), dtype=np.uint64) + 1
    buckets: dict[bytes, int] = {}
    for row, held in enumerate(pieces):
        for band in (multipliers * held).min(axis=1).reshape(BANDS, -1) if len(held) else ():
            other = buckets.setdefault(band.tobytes(), row)
            if found[row] < 0 and splits[other] != splits[row] and hashes[other] != hashes[row]:
                n_shared = len(np.intersect1d(held, pieces[other], assume_unique=True))
                found[row] = other if n_shared >= NEAR_REPEAT * max(len(held), len(pieces[other])) else -1
    return found


def _pieces(sample: Sample) -> Iterator[np.ndarray]:
    """Hashes of a text's pairs of words, or of which way the brightness goes across a small copy of an image."""

    def hashed(pieces: Iterator[str]) -> np.ndarray:
        return np.unique(np.fromiter((xxhash.xxh3_64_intdigest(piece.encode()) for piece in pieces), np.uint64))

    for words in sample.words:
        yield hashed(map(" ".join, pairwise(filter(str.isalnum, words))))
    for pixels, _ in small_images(sample) if sample.is_images else ():
        grey = pixels.reshape(len(pixels), 16, 3, 16, -1).mean(axis=(2, 4))
        slopes = (
            np.sign(np.trunc(np.diff(grey, axis=1)[:, :, 1:] / 4)),
            np.sign(np.trunc(np.diff(grey, axis=2)[:, 1:] / 4)),
        )
        for codes in (3 * slopes[0] + slopes[1]).reshape(len(pixels), -1):
            yield hashed(f"{place} {code}" for place, code in enumerate(codes.tolist()) if code)
