"""The one clusterer: it infers a strong cue, such as a background or a topic, from the few rows that go against it.

A row's features are modelled as its class's mean, plus its cue value's shift, plus noise, and fitted by EM. Each class
has a usual value. Its rows with another are a *minority cluster*: along the cue's direction they lie where the classes
with that value do. The direction that places one class's rows is learnt from the other classes' minorities alone, so a
subtype of one class never confirms itself, and one row in a hundred is enough.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

from hf_margctrl.data.row_cache import in_blocks
from hf_margctrl.metrics.folds import codes_of, ranks_within
from hf_margctrl.shortcuts.rules import (
    FEWEST_ROWS,
    LARGEST_MINORITY,
    LEAST_GAIN_A_ROW,
    MOST,
    NEARLY_ALL,
    PLAIN_GAIN_A_ROW,
    SMALL_MINORITY,
    WHOLE_WAY,
)
from hf_margctrl.shortcuts.statistics import best_cut, counts_by

MOST_WIDTH, ROWS_PER_COMPONENT, MOST_VALUES, MOST_ROWS_AT_ONCE = 128, 6, 32, 100_000
STEPS = 10
# To start with: how many leading components for each class, and the share of rows that are taken for its minority.
STARTS = ((1, 0.05), (4, 0.02))
SHRINKAGE = 2.0  # of the covariance, times components over rows
TAIL_DEGREES = 20  # of Student's t. With Gaussian noise, every merely hard row would count as a minority


@dataclass(frozen=True)
class Clusters:
    usual: np.ndarray  # each class's value
    values: np.ndarray  # each row's nearest, which is what a head sees in it
    likeliest: np.ndarray  # given that minorities are small
    unhinted: np.ndarray  # the nearest by the features alone
    gain: float  # in log-likelihood, over a model with no minority
    n_minority: float
    share_minority: float  # of the average class
    reach: float  # of the minorities, as a share of the distance between the classes

    @property
    def tells_of_the_class(self) -> bool:
        return bool(self.share_minority < LARGEST_MINORITY * (1 - 1 / (self.usual.max() + 1)))

    @property
    def stands_apart(self) -> bool:
        """Rather than being the tails of the classes."""
        least = (
            LEAST_GAIN_A_ROW if self.reach < WHOLE_WAY and self.share_minority < SMALL_MINORITY else PLAIN_GAIN_A_ROW
        )
        return self.gain >= least * max(self.n_minority, FEWEST_ROWS)


def find_clusters(
    components: np.ndarray, classes: np.ndarray, seed: int, *, of_a_classifier: bool, must_tell: bool
) -> list[Clusters]:
    """Of those that stand apart, the one with the most values and the likeliest, which are mostly the same.

    `components` are principal components, the largest first, and `classes` are numbered without gaps.
    """
    if not can_cluster(classes):
        return []
    first, *others = _shares_of_rows(classes)
    points, identity = _points(components[first]), np.arange(classes.max() + 1)
    starts = [(identity, _start(points[:, : n * len(identity)], classes[first], share)) for n, share in STARTS]
    guesses = (_start_from(guess, classes[first]) for guess in guesses_from(points, classes[first], seed))
    cloud = _Cloud(points, classes[first])
    found = (_refined(cloud, usual, _log_chances(start, usual)) for usual, start in (*starts, *guesses) if usual.any())
    kept = [fit for fit in found if fit.stands_apart and (fit.tells_of_the_class or not must_tell)]
    kept = [fit for fit in kept if not (of_a_classifier and _may_be_the_decision(fit, points, classes[first]))]
    kept.sort(key=lambda fit: -fit.gain)
    finest = max(kept, key=lambda fit: fit.usual.max(), default=None)
    best = [finest, *kept[: kept[0] is not finest]] if finest else []
    return [_extended(fit, components, classes, [first, *others]) for fit in best] if others else best


def hinted_clusters(
    components: np.ndarray, classes: np.ndarray, usual: np.ndarray, hints: np.ndarray, guesses: Iterable[np.ndarray]
) -> list[Clusters]:
    """One from each start. `hints` (rows, values) are log-likelihoods. Each value must be some class's `usual` one."""
    points = _points(components)
    starts = [*(usual[_start(points[:, : n * len(usual)], classes, share)] for n, share in STARTS), *guesses]
    cloud = _Cloud(points, classes)
    return [_refined(cloud, usual, _log_chances(start, usual) + hints, hints) for start in starts]


def can_cluster(classes: np.ndarray) -> bool:
    sizes = np.bincount(classes)
    return bool(1 < len(sizes) <= MOST_VALUES and sizes.min() >= 2 * FEWEST_ROWS)


def guesses_from(components: np.ndarray, classes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Starts by k-means, and by halving along the axes on which the classes themselves spread most."""
    n_classes = classes.max() + 1
    leading = components[:, : 4 * n_classes].astype(np.float32)
    # At unit length, a strong and a faint instance of one cue fall together.
    directions = leading / np.linalg.norm(leading, axis=1, keepdims=True).clip(1e-12)
    for count in dict.fromkeys([2, 3, n_classes, 2 * n_classes]):
        with warnings.catch_warnings(action="ignore"):  # fewer distinct rows than clusters
            yield kmeans2(directions, min(count, MOST_VALUES, len(leading)), minit="++", seed=seed)[1]
    for axis in np.linalg.eigh(_Cloud(leading, classes).scatter)[1].T[-2:]:
        yield (leading @ axis > best_cut(leading @ axis)[0]).astype(int)


def nearest_cell_rule(components: np.ndarray, classes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes, and on them a centre for each class and value in turn. A row's nearest is its likeliest, with no label.

    The last axis is empty. A centre stands off along it by how rare its rows are.
    """
    rows = _shares_of_rows(classes, values)[0]
    points, n_classes = components[rows, : _width(len(rows))].astype(np.float64), classes.max() + 1
    design = np.hstack([np.eye(n_classes)[classes[rows]], np.eye(values.max() + 1)[values[rows]]])
    means = np.linalg.solve(design.T @ design + 1e-3 * np.eye(design.shape[1]), design.T @ points)
    noise = points - design @ means
    shrinkage = min(0.9, SHRINKAGE * points.shape[1] / len(points))
    whitening = np.linalg.cholesky(_precision(noise.T @ noise / len(points), shrinkage))
    centres = (means[:n_classes, None] + means[n_classes:]).reshape(-1, points.shape[1]) @ whitening
    counts = counts_by(classes, values) + 0.5
    rarity = np.sqrt(-2 * np.log(counts / counts.sum(axis=1, keepdims=True))).ravel()
    return np.pad(whitening, ((0, 0), (0, 1))), np.column_stack([centres, rarity])


def nearest(components: np.ndarray, axes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    weights, offsets = axes @ centres.T, np.square(centres).sum(axis=1) / 2
    return in_blocks(lambda block: np.argmax(block[:, : len(axes)] @ weights - offsets, axis=1), components)


def _may_be_the_decision(found: Clusters, points: np.ndarray, classes: np.ndarray) -> bool:
    """A fine-tuned model's features also cluster by what it says. Within such a cluster, little tells the class."""
    if found.reach < WHOLE_WAY:
        return False
    n_classes, values = len(found.usual), found.values
    is_minority, guesses = values != found.usual[classes], np.zeros_like(classes)
    is_odd = ranks_within(codes_of(classes, values), np.arange(len(classes))) % 2 == 1
    for fitted in (is_odd, ~is_odd):
        axes, centres = nearest_cell_rule(points[fitted], classes[fitted], values[fitted])
        by_value = centres[:, :-1].reshape(n_classes, -1, len(axes)).swapaxes(0, 1)
        for value, of_classes in enumerate(by_value):
            if len(rows := np.flatnonzero(~fitted & (values == value))):
                guesses[rows] = nearest(points[rows], axes[:, :-1], of_classes)
    chance, accuracy = 1 / n_classes, (guesses == classes)[is_minority].sum() / max(is_minority.sum(), 1)
    return bool(accuracy - chance < max(NEARLY_ALL * (1 - is_minority.mean() - chance), MOST * (1 - chance)))


def _shares_of_rows(*columns: np.ndarray) -> list[np.ndarray]:
    """The rows, in as few shares as suit the memory. Each has some rows of every mix of the columns' values."""
    ranks = ranks_within(codes_of(*columns), np.arange(len(columns[0])))
    n_shares = -(-len(ranks) // MOST_ROWS_AT_ONCE)
    return [np.flatnonzero((ranks % n_shares == share) | (ranks < 4 * FEWEST_ROWS)) for share in range(n_shares)]


def _extended(found: Clusters, components: np.ndarray, classes: np.ndarray, shares: list[np.ndarray]) -> Clusters:
    """Those that were found in the first share of the rows, refined in each of the others."""
    rule = nearest_cell_rule(components[shares[0]], classes[shares[0]], found.values)
    columns: dict[str, Any] = {name: np.empty_like(classes) for name in ("values", "likeliest", "unhinted")}
    for rows in shares:
        start = _log_chances(nearest(components[rows], *rule) % (found.values.max() + 1), found.usual)
        refined = _refined(_Cloud(_points(components[rows]), classes[rows]), found.usual, start)
        for name, column in columns.items():
            column[rows] = getattr(refined, name)
    return replace(found, **columns)


def _log_chances(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return np.log(np.eye(usual.max() + 1)[values] + 1e-3)


def _width(n_rows: int) -> int:
    return max(min(MOST_WIDTH, n_rows // ROWS_PER_COMPONENT), 1)


def _points(components: np.ndarray) -> np.ndarray:
    """Not at unit length: one large axis would then have two heaps, and its tails would look like minorities."""
    points = components[:, : _width(len(components))].astype(np.float32)
    return points / max(np.linalg.norm(points, axis=1).mean(), 1e-12)


def _start(leading: np.ndarray, classes: np.ndarray, share: float) -> np.ndarray:
    """A shortcut is easy to see, so it tends to lie in the largest components."""
    members, values = [np.flatnonzero(classes == label) for label in np.unique(classes)], classes.copy()
    means = np.stack([leading[rows].mean(axis=0) for rows in members])
    for label, rows in enumerate(members):
        positions = _positions(leading[rows], means - means[label], means - means[label], means[label]).T
        positions[:, label] = -np.inf
        furthest = np.argsort(-positions.max(axis=1))[: max(3, int(share * len(rows)))]
        values[rows[furthest]] = positions[furthest].argmax(axis=1)
    return values


def _start_from(guess: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's usual value, and each row's. A guessed value that is usual in no class joins the likeliest one."""
    shares = np.stack([np.bincount(guess[classes == label], minlength=guess.max() + 1) for label in np.unique(classes)])
    shares = shares / shares.sum(axis=1, keepdims=True)
    favourites, usual = np.unique((shares - shares.mean(axis=0)).argmax(axis=1), return_inverse=True)
    joins = usual[shares.argmax(axis=0)]
    joins[favourites] = np.arange(len(favourites))
    return usual, joins[guess]


def _positions(points: np.ndarray, distances: np.ndarray, axes: np.ndarray, home: np.ndarray) -> np.ndarray:
    """(axes, rows): 0 at the `home` of the rows' class, and 1 at that axis's distance from it."""
    return (axes @ points.T - (axes @ home)[:, None]) / (distances * axes).sum(axis=1, keepdims=True).clip(1e-9)


class _Cloud:
    """Each class's points about their mean. With their scatter at hand, no step has to go over rows x width x width."""

    def __init__(self, points: np.ndarray, classes: np.ndarray) -> None:
        self.classes, self.sizes = classes, np.bincount(classes)
        self.members = [np.flatnonzero(classes == label) for label in range(len(self.sizes))]
        self.means = np.stack([points[rows].mean(axis=0, dtype=np.float64) for rows in self.members])
        self.centred = [points[rows] - mean for rows, mean in zip(self.members, self.means, strict=True)]
        self.scatter = sum(centred.T @ centred for centred in self.centred)


def _refined(cloud: _Cloud, usual: np.ndarray, start: np.ndarray, hints: np.ndarray | None = None) -> Clusters:
    """Chances and evidence are (values, rows), so that sums over a few values are vectorised."""
    classes, members, identity = cloud.classes, cloud.members, np.eye(start.shape[1])
    hints = np.zeros(start.T.shape) if hints is None else hints.T
    chances, evidence = softmax(start.T.copy(), axis=0), np.zeros(start.T.shape)
    shrinkage = min(0.9, SHRINKAGE * cloud.means.shape[1] / len(classes))
    for _ in range(STEPS):
        moves = [
            chances.take(rows, axis=1) - identity[value, :, None] for rows, value in zip(members, usual, strict=True)
        ]
        stays = [1 + move[value] + 1e-9 for move, value in zip(moves, usual, strict=True)]
        # From a class's mean to that of its rows with its usual value.
        offsets = np.stack([stay @ points / stay.sum() for stay, points in zip(stays, cloud.centred, strict=True)])
        homes = np.stack([(cloud.means + offsets)[usual == value].mean(axis=0) for value in range(len(identity))])
        designs = np.stack([move @ move.T for move in moves])
        sums = np.stack([move @ points for move, points in zip(moves, cloud.centred, strict=True)])
        sums -= np.stack([move.sum(axis=1) for move in moves])[:, :, None] * offsets[:, None]
        # The homes count as one more minority row, for pairs of values that have none.
        design, total = designs.sum(axis=0) + identity, sums.sum(axis=0) + homes - homes.mean(axis=0)
        shifts = np.linalg.solve(design, total)
        explained = shifts.T @ (sums.sum(axis=0) - designs.sum(axis=0) @ shifts / 2)
        noise = cloud.scatter + offsets.T * cloud.sizes @ offsets - explained - explained.T
        precision, gain = _precision(noise / len(classes), shrinkage), 0.0
        for label, (rows, value) in enumerate(zip(members, usual, strict=True)):
            shifts = np.linalg.solve(design - designs[label], total - sums[label])
            axes = (shifts - shifts[value]) @ precision
            positions = _positions(cloud.centred[label], homes - homes[value], axes, offsets[label])
            evidence[:, rows] = ratios = _log_ratios(positions, stays[label]) * (1 - identity[value, :, None])
            hinted, ours = ratios + hints.take(rows, axis=1), chances.take(rows, axis=1)
            for _ in range(3):
                log_shares = np.log((ours.sum(axis=1, keepdims=True) + 1 / len(identity)) / (len(rows) + 1))
                ours = softmax(hinted + log_shares, axis=0)
            chances[:, rows] = ours
            gain += np.logaddexp.reduce(ratios + log_shares).sum()
    values, likeliest, unhinted = (scores.argmax(axis=0) for scores in (evidence + hints, chances, evidence))
    minority = np.bincount(classes, 1 - chances[usual[classes], np.arange(len(classes))])
    shares = minority / cloud.sizes
    ways = [homes[likeliest[rows]] - homes[value] for rows, value in zip(members, usual, strict=True)]
    gone = sum(np.vdot(way, points - offset) for way, points, offset in zip(ways, cloud.centred, offsets, strict=True))
    return Clusters(
        usual,
        values,
        likeliest,
        unhinted,
        float(gain),
        float(minority.sum()),
        float(shares.mean()),
        float(gone / max(sum(np.vdot(way, way) for way in ways), 1e-12)),
    )


def _precision(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    floor = shrinkage * np.diag(covariance).mean() + 1e-7
    return np.linalg.inv((1 - shrinkage) * covariance + floor * np.eye(len(covariance)))


def _log_ratios(positions: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """How much likelier each position is for a minority row than for another."""
    spread = (TAIL_DEGREES - 2) * (np.square(positions) @ stays / stays.sum()).clip(4e-4)[:, None]
    return (TAIL_DEGREES + 1) / 2 * (np.log1p(positions**2 / spread) - np.log1p((positions - 1) ** 2 / spread))
