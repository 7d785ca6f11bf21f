"""Keeping float32's answers after a pass in bf16: the rows that lie near a decision are computed again."""

from collections.abc import Callable

import numpy as np

from hf_margctrl.hardware import in_float32
from hf_margctrl.metrics.logits import per_class

# With errors that are even roughly normal, the largest of 16 is two standard deviations, and this leaves six.
FEWEST_RECHECKED, SAFETY = 16, 3.0


class Recheck:
    """It learns how far bf16 moves one model's logits from the nearest rows, on which that is furthest."""

    def __init__(self, is_multi_label: bool = False) -> None:
        self._is_multi_label, self._n_rechecked, self._largest_error = is_multi_label, 0, 0.0

    @property
    def n_owed(self) -> int:
        """Rows that it will compute again wherever they lie."""
        return max(FEWEST_RECHECKED - self._n_rechecked, 0)

    def __call__(self, rounded: np.ndarray, logits_for: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The logits, where every row that could be decided otherwise has had `logits_for` asked in float32."""
        logits, leads = rounded.copy(), np.nan_to_num(self._leads(rounded), posinf=0.0)
        nearest, n_done = np.argsort(leads, kind="stable"), 0
        while True:
            n_near = int((leads <= SAFETY * self._largest_error).sum())
            if not len(rows := nearest[n_done : max(n_near, n_done + self.n_owed)]):
                return logits
            with in_float32():
                logits[rows] = logits_for(rows)
            errors = logits[rows] - rounded[rows]
            errors = np.abs(errors) if self._is_multi_label else np.ptp(per_class(errors), axis=1)
            self._largest_error = max(self._largest_error, float(np.nan_to_num(errors, nan=np.inf).max()))
            self._n_rechecked, n_done = self._n_rechecked + len(rows), n_done + len(rows)

    def _leads(self, logits: np.ndarray) -> np.ndarray:
        """Of the likeliest class over the next or, of several labels, of the least sure."""
        if self._is_multi_label:
            return np.abs(logits).min(axis=1)
        return np.ptp(np.sort(per_class(logits), axis=1)[:, -2:], axis=1)
