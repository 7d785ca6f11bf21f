"""Inferring cues: things with a few values, such as a background, that move the features of every class alike.

A row's features are modelled as its class's mean + its cue value's mean + Gaussian noise, and fitted by EM. Plain
clustering would mostly find the classes again. Here they are explained away, so only what varies within them is left.
"""

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.data.row_cache import in_blocks
from hf_margctrl.metrics.folds import codes_of, ranks_within

# How many principal components a cue is sought in. Which works best depends on the backbone, so each is tried.
WIDTHS = (64, 16, 128, 32)
ROWS_PER_COMPONENT = 15
MOST_VALUES, FEW_VALUES = 32, (2, 3)
MOST_ROWS = 20_000
MOST_ROWS_OF_A_SHARE, ROWS_IN_EVERY_SHARE = 100_000, 20
EM_STEPS = 30
RIDGE = 1e-4
# EM splits even one Gaussian in two, but gains only about 0.01 by it.
LEAST_DISTINCTNESS = 0.05
AGREEMENT_OF_ONE_CUE = 0.99


class MixtureCue(Cue, stored_as="mixture"):
    """It reads principal components as its features."""

    class_means: np.ndarray
    value_means: np.ndarray
    precision: np.ndarray
    log_shares: np.ndarray  # of each value (columns) within each class (rows)
    # Log-likelihood a row, in nats, above a model with no cue, less what chance would give. 0 means no clusters.
    distinctness: float

    @property
    def favoured(self) -> np.ndarray:
        """(classes, values): whether the value is more common in that class than in the average class."""
        shares = np.exp(self.log_shares)
        return shares >= shares.mean(axis=0)

    def values(self, evidence: Evidence) -> np.ndarray:
        assert evidence.features is not None
        return self.values_of(evidence.features).astype(str)

    def values_of(self, components: np.ndarray) -> np.ndarray:
        """Each row's most likely value. No label is used, so a group is truly a label crossed with an attribute."""
        return in_blocks(self._likeliest, components)

    def _likeliest(self, components: np.ndarray) -> np.ndarray:
        points = directions(components, len(self.precision))
        of_class, of_value = (means @ self.precision for means in (self.class_means, self.value_means))
        overlap = self.log_shares - of_class @ self.value_means.T
        by_class = points @ of_class.T - (of_class * self.class_means).sum(axis=1) / 2
        by_value = points @ of_value.T - (of_value * self.value_means).sum(axis=1) / 2
        # The sum over classes, as a product of matrices.
        peaks = overlap.max(axis=0)
        summed = np.exp(by_class - by_class.max(axis=1, keepdims=True)) @ np.exp(overlap - peaks)
        return np.argmax(by_value + peaks + np.log(summed.clip(1e-300)), axis=1)


def infer_cues(components: np.ndarray, labels: np.ndarray, n_classes: int, seed: int) -> list[MixtureCue]:
    """`components` are principal components, the largest first. Only cues that form real clusters are returned."""
    # Imported here, since it takes a second that an audit of stored predictions need not spend.
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score

    chosen = np.random.default_rng(seed).permutation(len(labels))[:MOST_ROWS]
    components, classes = components[chosen], labels[chosen]
    widest = min(components.shape[1], len(classes) // ROWS_PER_COMPONENT)
    widths = [width for width in dict.fromkeys(min(width, widest) for width in WIDTHS) if width >= 2]
    cues = []
    for width in widths:
        points = directions(components, width)
        starts = [_nearest_class(points[:, :n_classes], classes)] if n_classes <= MOST_VALUES else []
        leading = points[:, : 4 * n_classes]
        # Many classes may share a few values, which the first width also looks for.
        for count in dict.fromkeys([2 * n_classes, *(FEW_VALUES if width == widths[0] and n_classes > 2 else ())]):
            n_clusters = min(count, MOST_VALUES, len(np.unique(leading.round(6), axis=0)))
            starts.append(KMeans(n_clusters, n_init=1, random_state=seed).fit_predict(leading))
        cues += [_fit(points, classes, n_classes, start, EM_STEPS) for start in starts]
    kept: list[tuple[MixtureCue, np.ndarray]] = []
    for cue in (cue for cue in cues if cue.distinctness >= LEAST_DISTINCTNESS):
        values = cue.values_of(components)
        if all(adjusted_rand_score(values, earlier) < AGREEMENT_OF_ONE_CUE for _, earlier in kept):
            kept.append((cue, values))
    return [cue for cue, _ in kept]


def cue_from_known_values(components: np.ndarray, labels: np.ndarray, n_classes: int, values: np.ndarray) -> MixtureCue:
    """The same model, fitted where the cue is known, so that it can label the other rows."""
    rows = shares_of_rows(labels, values)[0]
    return _fit(_leading_directions(components[rows]), labels[rows], n_classes, values[rows], 1)


def shares_of_rows(*columns: np.ndarray) -> list[np.ndarray]:
    """The rows, dealt into as few shares as suit the memory. Each has some rows of every mix of the columns' values."""
    ranks = ranks_within(codes_of(*columns), np.arange(len(columns[0])))
    n_shares = -(-len(ranks) // MOST_ROWS_OF_A_SHARE)
    return [np.flatnonzero((ranks % n_shares == share) | (ranks < ROWS_IN_EVERY_SHARE)) for share in range(n_shares)]


def cue_from_marked_rows(components: np.ndarray, labels: np.ndarray, n_classes: int, values: np.ndarray) -> MixtureCue:
    """The same model where most rows' value is -1, for unknown. The marked rows start it, and all refine it."""
    is_known = values >= 0
    first = cue_from_known_values(components[is_known], labels[is_known], n_classes, values[is_known])
    start = np.where(is_known, values, first.values_of(components))
    return _fit(_leading_directions(components), labels, n_classes, start, EM_STEPS, is_known)


def directions(components: np.ndarray, width: int) -> np.ndarray:
    """At unit length, a strong and a faint instance of one cue fall into one cluster."""
    points = components[:, :width].astype(np.float64)
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)


def _nearest_class(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A classifier that sees only the few largest components is the one most likely to follow a shortcut."""
    means = np.stack([points[classes == label].mean(axis=0) for label in np.unique(classes)])
    return (points @ means.T - np.square(means).sum(axis=1) / 2).argmax(axis=1)


def _leading_directions(components: np.ndarray) -> np.ndarray:
    """In as many components as these rows can support."""
    return directions(components, max(min(WIDTHS[0], components.shape[1], len(components) // ROWS_PER_COMPONENT), 1))


def _fit(
    points: np.ndarray,
    classes: np.ndarray,
    n_classes: int,
    start: np.ndarray,
    steps: int,
    is_known: np.ndarray | None = None,
) -> MixtureCue:
    """Rows that `is_known` marks keep their values of `start`."""
    from scipy.sparse import eye_array
    from scipy.special import logsumexp, softmax

    (n_rows, width), n_values = points.shape, start.max() + 1
    in_class, has_value = eye_array(n_classes, format="csr")[classes], np.eye(n_values)[start]
    class_sizes, class_sums, scatter = in_class.sum(axis=0) + 1e-9, in_class.T @ points, points.T @ points

    def noise(means: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return (scatter - means.T @ sums) / n_rows + RIDGE / width * np.eye(width)

    for _ in range(steps):
        counts = in_class.T @ has_value
        design = np.block([[np.diag(class_sizes), counts], [counts.T, np.diag(counts.sum(axis=0) + 1e-3)]])
        sums = np.vstack([class_sums, has_value.T @ points])
        means = np.linalg.solve(design, sums)
        class_means, value_means = means[:n_classes], means[n_classes:]
        precision = np.linalg.inv(noise(means, sums))
        log_shares = np.log((counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True))
        of_value = value_means @ precision
        by_class = log_shares - class_means @ of_value.T - (of_value * value_means).sum(axis=1) / 2
        scores = of_value @ points.T + by_class.T[:, classes]  # rows last, so that the softmax is vectorised
        guessed = softmax(scores, axis=0).T
        has_value = guessed if is_known is None else np.where(is_known[:, None], has_value, guessed)

    residuals = points - class_means[classes]
    with_cue = logsumexp(scores, axis=0).mean() - np.vdot(precision, residuals.T @ residuals) / (2 * n_rows)
    without = np.linalg.slogdet(noise(class_sums / class_sizes[:, None], class_sums))[1] + width
    gain = with_cue + (np.linalg.slogdet(precision)[1] + without) / 2
    by_chance = (n_values - 1) * (width + n_classes) / n_rows
    name = f"{n_values} values in {width} components"
    return MixtureCue("slice", name, name, class_means, value_means, precision, log_shares, float(gain - by_chance))
