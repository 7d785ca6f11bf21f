"""Dealing rows into folds."""

import numpy as np


def ranks_within(categories: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place, from 0, when the rows of its own category are sorted by `keys`."""
    order = np.lexsort((keys, categories))
    ranks = np.empty(len(categories), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(categories[order], categories[order])
    return ranks


def usual_categories(categories: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each owner's commonest category, and each row's owner, numbered from 0 without gaps."""
    numbers, width = np.unique(owners, return_inverse=True)[1], categories.max() + 1
    pairs, counts = np.unique(numbers * width + categories, return_counts=True)
    return pairs[ranks_within(pairs // width, -counts) == 0] % width, numbers


def folds_of_owners(
    categories: np.ndarray, owners: np.ndarray, n_folds: int, generator: np.random.Generator
) -> np.ndarray:
    """Each row's fold, which is its owner's. Owners are dealt in turn, category by category."""
    usual, numbers = usual_categories(categories, owners)
    return (np.argsort(np.lexsort((generator.random(len(usual)), usual))) % n_folds)[numbers]
