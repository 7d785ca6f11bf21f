"""Coherent parts of each class, such as a subtype. A change that is good for a cue's groups can give one up."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from hf_margctrl.repairing.choice import ROWS_FOR_A_GROUP, Judge

WIDTH = 16
MOST_PARTS, ROWS_A_PART = 5, 3 * ROWS_FOR_A_GROUP


def coherent_parts(points: np.ndarray, labels: np.ndarray, seed: int) -> Judge:
    """Clusters of principal components, within each class. Rows with the label -1 are left out."""
    parts = labels * MOST_PARTS
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero(labels == label)
        if (count := min(MOST_PARTS, len(rows) // ROWS_A_PART)) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # few distinct rows
                parts[rows] += KMeans(count, n_init=1, random_state=seed).fit_predict(points[rows, :WIDTH])
    return Judge.of_classes(parts)
