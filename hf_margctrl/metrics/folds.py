"""Dealing rows into folds."""

import numpy as np


def ranks_within(categories: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place, from 0, when the rows of its own category are sorted by `keys`."""
    order = np.lexsort((keys, categories))
    ranks = np.empty(len(categories), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(categories[order], categories[order])
    return ranks


def usual_categories(categories: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's commonest category, and each row's unit, numbered from 0 without gaps."""
    numbers, width = np.unique(units, return_inverse=True)[1], categories.max() + 1
    pairs, counts = np.unique(numbers * width + categories, return_counts=True)
    return pairs[ranks_within(pairs // width, -counts) == 0] % width, numbers


def folds_of_units(
    categories: np.ndarray, units: np.ndarray, n_folds: int, generator: np.random.Generator
) -> np.ndarray:
    """Each row's fold, which is its unit's. Units are handed out in turn, category by category."""
    usual, numbers = usual_categories(categories, units)
    return (np.argsort(np.lexsort((generator.random(len(usual)), usual))) % n_folds)[numbers]


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """A number for each row, from 0 without gaps, that is equal where all the columns are."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        values, numbers = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + numbers, return_inverse=True)[1]
    return codes


def sample_rows(categories: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """At most that many rows, in order. The largest categories are thinned first."""
    if len(categories) <= most:
        return np.arange(len(categories))
    ranks = ranks_within(categories, np.random.default_rng([seed, 1]).random(len(categories)))
    return np.sort(np.argsort(ranks, kind="stable")[:most])


def folds_of(labels: np.ndarray, units: np.ndarray | None, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Classes are spread evenly, and a unit's rows stay together."""
    generator = np.random.default_rng(seed)
    if units is not None and len(np.unique(units)) > 1:
        return folds_of_units(labels, units, n_folds, generator)
    return np.argsort(np.lexsort((generator.random(len(labels)), labels))) % n_folds
