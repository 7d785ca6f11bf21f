"""The area under the ROC curve, with an interval that holds for a few rows too."""

from dataclasses import dataclass

import numpy as np

from hf_margctrl.metrics.intervals import effective_size, exact_interval

# So many imagined rows, as spread as can be, temper the variance that a few real ones show.
CAUTIOUS_ROWS = 2


@dataclass(frozen=True)
class Ranked:
    """The scores of one class's rows, in rising order."""

    scores: np.ndarray
    units: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> "Ranked":
        return Ranked(self.scores[rows], None if self.units is None else self.units[rows])


def share_beaten(scores: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """For each score. A tie counts half."""
    return (np.searchsorted(rising, scores) + np.searchsorted(rising, scores, side="right")) / (2 * len(rising))


def auroc_with_interval(positives: Ranked, negatives: Ranked) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
    """DeLong's variance says how many trials the area is worth as a share, and that share gets the exact interval."""
    sides = [
        (side, share_beaten(side.scores, other.scores))
        for side, other in [(positives, negatives), (negatives, positives)]
    ]
    area, per_trial = float(sides[0][1].mean()), 0.0
    for side, beaten in sides:
        size = effective_size(beaten, side.units)
        # Each side's variance is at most area * (1 - area). Only the rows that are out of order show how near it is.
        n_telling = size * min(area, 1 - area)
        spread = beaten.var() / (area * (1 - area) or 1)
        per_trial += (n_telling * spread + CAUTIOUS_ROWS * 0.5) / (n_telling + CAUTIOUS_ROWS) / size
    return area, exact_interval(area, 1 / per_trial)
