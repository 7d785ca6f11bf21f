"""What an attribute tells of the label."""

import numpy as np


def log_odds_from(
    values: np.ndarray,
    labels: np.ndarray,
    parts: np.ndarray,
    n_classes: int,
    strength: float = 1.0,
    leaning: int = 1,
    weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """log p(class | value) for each row, or at `strength` 0 just log p(class). Each part of the data has its own."""

    def given(known: np.ndarray) -> np.ndarray:
        counts = np.zeros((parts.max() + 1, known.max() + 1, n_classes))
        np.add.at(counts, (parts, known, labels), weights)
        overall = counts.sum(axis=0) + 0.5
        # A small part leans on the whole.
        counts += leaning * n_classes * overall / overall.sum(axis=1, keepdims=True)
        return np.log(counts / counts.sum(axis=2, keepdims=True))

    return (strength * given(values) + (1 - strength) * given(np.zeros_like(values))).astype(np.float32)[parts, values]
