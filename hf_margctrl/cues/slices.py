"""Cues that are regions of a model's own feature space.

The rows that a model gets wrong always lie together there, beyond its decision boundary, so plain clusters would find
a "shortcut" in any model. These are clusters of what is left once the directions that tell the classes apart are
taken out: a background or a style, which rows of any class can share.
"""

import warnings
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import Evidence

N_COMPONENTS = 32
CLUSTER_COUNTS = (2, 3, 4, 8, 16, 32)
FEWEST_ROWS_A_CLUSTER = 20
MAIN_AXIS, APART = 2.0, 1.15


class SliceCue(Cue, stored_as="slice"):
    """The rows that are nearest to one of `centres`, among the features of the model that was audited."""

    origin: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    cluster: int
    model: str | None = None  # where that model is, if known

    def holds(self, evidence: Evidence) -> np.ndarray:
        if id(self.centres) not in evidence.shared:  # each of its clusters asks in turn
            assert evidence.features is not None
            points = evidence.features @ self.axes - self.origin @ self.axes
            nearest = np.argmax(points @ self.centres.T - (self.centres**2).sum(axis=1) / 2, axis=1)
            evidence.shared[id(self.centres)] = self.centres, nearest
        return evidence.shared[id(self.centres)][1] == self.cluster


def slice_cues(evidence: Evidence, rows: np.ndarray, labels: np.ndarray, seed: int) -> Iterator[Cue]:
    # Imported here, since it takes a second that an audit of stored predictions need not spend.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.extmath import randomized_svd

    assert evidence.features is not None
    features = np.asarray(evidence.features[rows], dtype=np.float32)
    origin = features.mean(axis=0)
    centred = features - origin
    class_axes = _class_axes(centred, labels[rows])
    rest = centred - centred @ class_axes @ class_axes.T
    _, spreads, axes = randomized_svd(rest, min(N_COMPONENTS, *rest.shape), random_state=seed)
    axes = axes[spreads > 1e-4 * np.linalg.norm(centred)].T
    if not axes.size:
        return
    points, number = rest @ axes, 0
    usual_variance = rest.var(axis=0).sum() / (rest.shape[1] - class_axes.shape[1])
    for count in CLUSTER_COUNTS:
        if count * FEWEST_ROWS_A_CLUSTER > len(rows):
            return
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than that
            fitted = KMeans(count, n_init=4, random_state=seed).fit(points)
        clustering = origin, axes, fitted.cluster_centers_
        for cluster in range(count):
            if _is_coherent(points, fitted.labels_ == cluster, usual_variance):
                number += 1
                yield SliceCue("slice", f"embedding slice {number}", f"slice {number}", *clustering, cluster)


def _is_coherent(points: np.ndarray, is_member: np.ndarray, usual_variance: float) -> bool:
    """K-means cuts up even a ball of noise. A real cluster lies along a main axis, or stands apart from the rest."""
    share = float(is_member.mean())
    if not 0 < share < 1:
        return False
    offset = points[is_member].mean(axis=0) - points[~is_member].mean(axis=0)
    variance = (points @ offset).var() / (offset @ offset)
    explained = share * (1 - share) * (offset @ offset) / variance
    # The most that cutting a bell curve in these shares can explain.
    by_a_cut = NormalDist().pdf(NormalDist().inv_cdf(share)) ** 2 / (share * (1 - share))
    return bool(variance >= MAIN_AXIS * usual_variance or explained >= APART * by_a_cut)


def _class_axes(centred: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the class means, but at most half of the space."""
    means = np.stack([centred[labels == label].mean(axis=0) for label in np.unique(labels)])
    axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2]
    return axes[: min(len(means) - 1, max(1, centred.shape[1] // 2))].T
