"""Turning shrunken logits back into probabilities, and judging the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import Groups
from hf_margctrl.metrics.logits import log_probabilities, per_class
from hf_margctrl.metrics.ranking import share_beaten

CALIBRATION_BINS = 15
LOG_TEMPERATURE_RANGE = (-7.0, 7.0)
THRESHOLD_CANDIDATES = 401


@dataclass(frozen=True)
class Calibration:
    """Calibrated logits are `(logits + offsets) / temperature`, with one offset for each class.

    Several labels have a temperature each.
    """

    temperature: float | list[float]
    offsets: list[float]

    @classmethod
    def of_labels(cls, parts: Sequence["Calibration"]) -> "Calibration":
        """From that of each label's two classes."""
        return cls(
            np.ravel([part.temperature for part in parts]).tolist(),
            [part.offsets[1] - part.offsets[0] for part in parts],
        )

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return (per_class(logits) + np.array(self.offsets)) / np.array(self.temperature)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the lowest log-loss. It changes no prediction."""
    from scipy.optimize import minimize_scalar  # late: an audit of stored predictions never needs scipy

    logits = per_class(logits)
    n_rows, n_classes = logits.shape
    # Platt's smoothed targets: with hard ones, data without a mistake would drive the temperature to zero.
    doubt = 1 / (n_rows + 2)
    targets = np.full(logits.shape, doubt / (n_classes - 1))
    targets[np.arange(n_rows), labels] = 1 - doubt

    def log_loss(log_temperature: float) -> float:
        return -float((targets * log_probabilities(logits / np.exp(log_temperature))).sum()) / n_rows

    return float(np.exp(minimize_scalar(log_loss, bounds=LOG_TEMPERATURE_RANGE, method="bounded").x))


def fit_offsets(logits: np.ndarray, labels: np.ndarray, attributes: Attributes | None, *, worst: bool) -> list[float]:
    """Per-class offsets that maximise the worst (or the mean) accuracy over groups, or classes without `attributes`.

    With two classes this is a decision threshold. With more, the classes take turns, twice each.
    """
    logits = per_class(logits)
    n_classes = logits.shape[1]
    groups, offsets = Groups.of(labels, attributes), np.zeros(n_classes)

    def score(correct: np.ndarray) -> tuple[float, float]:
        accuracies = groups.means(correct)
        return accuracies.min() if worst else accuracies.mean(), accuracies.mean()

    for moved in [1] if n_classes == 2 else [*range(n_classes)] * 2:
        rivals = logits + offsets
        rivals[:, moved] = -np.inf
        needed = rivals.max(axis=1) - logits[:, moved]
        right_if_moved_wins, right_otherwise = labels == moved, rivals.argmax(axis=1) == labels
        cuts = np.unique(np.quantile(needed, np.linspace(0, 1, THRESHOLD_CANDIDATES), method="nearest"))
        candidates = [offsets[moved], *(cuts[1:] + cuts[:-1]) / 2]
        offsets[moved] = max(
            candidates, key=lambda offset: score(np.where(offset > needed, right_if_moved_wins, right_otherwise))
        )
    return offsets.tolist()


def probability_scores(logits: np.ndarray, labels: np.ndarray) -> dict[str, float | None]:
    """Expected calibration error (top class, equal-width bins) and AUROC (the mean of one class against the rest)."""
    log_probability = log_probabilities(logits)
    confidence = np.exp(log_probability.max(axis=1))
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=(log_probability.argmax(axis=1) == labels) - confidence)
    present = np.unique(labels)
    areas = [_auroc(log_probability[:, label], labels == label) for label in present] if len(present) > 1 else []
    return {
        "calibration_error": float(np.abs(gaps).sum() / len(labels)),
        "auroc": float(np.mean(areas)) if areas else None,
    }


def _auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    return float(share_beaten(scores[positive], np.sort(scores[~positive])).mean())
