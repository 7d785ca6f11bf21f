"""Per-row quantities from logits. A head with one logit f counts as the two logits (0, f)."""

import numpy as np


def per_class(logits: np.ndarray) -> np.ndarray:
    logits = np.asarray(logits, dtype=np.float64).reshape(len(logits), -1)
    return np.concatenate([np.zeros_like(logits), logits], axis=1) if logits.shape[1] == 1 else logits


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    logits = per_class(logits)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The true class's logit less the log-sum-exp of the others."""
    others = per_class(logits).copy()
    rows = np.arange(len(labels))
    true = others[rows, labels]
    others[rows, labels] = -np.inf
    return true - np.logaddexp.reduce(others, axis=1)
