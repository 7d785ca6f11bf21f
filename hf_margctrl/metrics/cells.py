"""Several labels a row, as one yes-or-no task for each.

A matrix holds 1, 0 or `MISSING_CELL`. Each filled cell counts as a row of the class `not x` or `x`, which are numbered
2 * label + cell, so that tables of groups need know nothing of labels.
"""

from collections.abc import Sequence

import numpy as np

MISSING_CELL = -1
ANSWERS = ("no", "yes")  # the classes that a per-class hyperparameter has


def cell_classes(label_names: Sequence[str]) -> list[str]:
    return [name for label in label_names for name in (f"not {label}", label)]


def cells_of(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each filled cell's row and class, label by label."""
    labels, rows = np.nonzero(matrix.T != MISSING_CELL)
    return rows, 2 * labels + matrix[rows, labels].astype(np.int64)


def margins_of_cells(log_odds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.where(classes % 2, log_odds, -log_odds).astype(np.float64)
