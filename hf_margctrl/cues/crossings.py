"""Inferring a strong cue from the few rows that go against it.

Each class has a usual value of the cue. A row that has another has *crossed*: along the cue's direction it lies where
the classes with that value do. The direction that places one class's rows is learnt from the other classes' crossed
rows alone. A subtype of one class therefore never confirms itself, and one row in a hundred is enough.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from hf_margctrl.cues.mixtures import MOST_VALUES, cue_from_known_values, shares_of_rows

MOST_WIDTH, ROWS_PER_COMPONENT = 128, 6
STEPS = 10
# To start with: how many leading components for each class, and the share of rows that are taken to have crossed.
STARTS = ((1, 0.05), (4, 0.02))
FEWEST_ROWS_A_CLASS = 10
SHRINKAGE = 2.0  # of the covariance, times components over rows
TAIL_DEGREES = 20  # of Student's t. With Gaussian noise, every merely hard row would count as crossed
# In nats. Rows that are merely hard gain about 2 each.
LEAST_GAIN, LEAST_GAIN_A_ROW = 10.0, 2.7
# A row that goes this much of the way to another class keeps little of its own, as a look-alike does. It needs more.
WHOLE_WAY, PLAIN_GAIN_A_ROW = 0.75, 3.6
MOST_CROSSED = 0.7  # as a share of the rows that would, if the cue told nothing of the class


@dataclass(frozen=True)
class Crossing:
    usual: np.ndarray  # each class's value
    values: np.ndarray  # each row's nearest, which is what a head sees in it
    likeliest: np.ndarray  # given that few rows cross
    unhinted: np.ndarray  # the nearest by the features alone
    gain: float  # in log-likelihood, over a model in which no row crosses
    n_crossed: float
    share_crossed: float  # of the average class
    most_crossed: float  # the share of the class that has most
    reach: float  # of the crossed rows, as a share of the distance between the classes

    @property
    def is_plain(self) -> bool:
        return self.gain >= PLAIN_GAIN_A_ROW * self.n_crossed

    @property
    def splits_a_class(self) -> bool:
        """Whether so much of one class has crossed that it may be a subtype, such as ducks beside gulls."""
        return bool(self.most_crossed >= MOST_CROSSED * (1 - 1 / (self.usual.max() + 1)))

    @property
    def is_distinct(self) -> bool:
        """Whether it tells of the class, and its crossed rows stand apart from theirs rather than being its tail."""
        tells = self.share_crossed < MOST_CROSSED * (1 - 1 / (self.usual.max() + 1))
        stands_apart = self.gain >= max(LEAST_GAIN, LEAST_GAIN_A_ROW * self.n_crossed)
        return tells and stands_apart and (self.reach < WHOLE_WAY or self.is_plain)


def find_crossings(components: np.ndarray, classes: np.ndarray, guesses: Iterable[np.ndarray] = ()) -> list[Crossing]:
    """Of those that are distinct, the one with the most values and the likeliest, which are mostly the same.

    `classes` are numbered without gaps, and `guesses` of any values are further starts.
    """
    if not can_cross(classes):
        return []
    if len(shares := shares_of_rows(classes)) == 1:
        return _crossings(components, classes, guesses)
    first = shares[0]
    found = _crossings(components[first], classes[first], (guess[first] for guess in guesses))
    return [_extended(crossing, components, classes, shares) for crossing in found]


def _extended(crossing: Crossing, components: np.ndarray, classes: np.ndarray, shares: list[np.ndarray]) -> Crossing:
    """One that was found in the first share of the rows, refined in each of the others."""
    first, identity = shares[0], np.eye(crossing.usual.max() + 1)
    rule = cue_from_known_values(components[first], classes[first], len(crossing.usual), crossing.values)
    columns: dict[str, Any] = {name: np.empty_like(classes) for name in ("values", "likeliest", "unhinted")}
    for rows in shares:
        refined = crossing
        if rows is not first:
            own = components[rows]
            start = np.log(identity[rule.values_of(own)] + 1e-3)
            refined = _refined(_Cloud(_points(own), classes[rows]), crossing.usual, start)
        for name, column in columns.items():
            column[rows] = getattr(refined, name)
    return replace(crossing, **columns)


def _crossings(components: np.ndarray, classes: np.ndarray, guesses: Iterable[np.ndarray]) -> list[Crossing]:
    points, each_its_own = _points(components), np.arange(classes.max() + 1)
    cloud = _Cloud(points, classes)
    starts = [(each_its_own, _start(points[:, : n * len(each_its_own)], classes, share)) for n, share in STARTS]
    starts += [start for guess in guesses if (start := _start_from(guess, classes))[0].any()]
    found = (_refined(cloud, usual, np.log(np.eye(usual.max() + 1)[own] + 1e-3)) for usual, own in starts)
    distinct = sorted((one for one in found if one.is_distinct), key=lambda one: -one.gain)
    finest = max(distinct, key=lambda one: one.usual.max(), default=None)
    return [finest, *distinct[: distinct[0] is not finest]] if finest else []


def hinted_crossings(
    components: np.ndarray, classes: np.ndarray, usual: np.ndarray, hints: np.ndarray, guesses: Iterable[np.ndarray]
) -> list[Crossing]:
    """One from each start. `hints` (rows, values) are log-likelihoods. Each value must be some class's `usual` one."""
    points, identity = _points(components), np.eye(hints.shape[1])
    starts = [*(usual[_start(points[:, : n * len(usual)], classes, share)] for n, share in STARTS), *guesses]
    cloud = _Cloud(points, classes)
    return [_refined(cloud, usual, np.log(identity[own] + 1e-3) + hints, hints) for own in starts]


def can_cross(classes: np.ndarray) -> bool:
    sizes = np.bincount(classes)
    return bool(1 < len(sizes) <= MOST_VALUES and sizes.min() >= FEWEST_ROWS_A_CLASS)


def _points(components: np.ndarray) -> np.ndarray:
    """Not at unit length: one large axis would then have two heaps, and its tails would look crossed."""
    points = components[:, : min(MOST_WIDTH, len(components) // ROWS_PER_COMPONENT)].astype(np.float32)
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
        self.scatter = sum(own.T @ own for own in self.centred)


def _refined(cloud: _Cloud, usual: np.ndarray, start: np.ndarray, hints: np.ndarray | None = None) -> Crossing:
    """Chances and evidence are (values, rows), so that sums over a few values are vectorised."""
    classes, members, identity = cloud.classes, cloud.members, np.eye(start.shape[1])
    hints = np.zeros(start.T.shape) if hints is None else hints.T
    chances, evidence = softmax(start.T.copy(), axis=0), np.zeros(start.T.shape)
    shrinkage = min(0.9, SHRINKAGE * cloud.means.shape[1] / len(classes))
    for _ in range(STEPS):
        moves = [
            chances.take(rows, axis=1) - identity[value, :, None] for rows, value in zip(members, usual, strict=True)
        ]
        stays = [1 + own[value] + 1e-9 for own, value in zip(moves, usual, strict=True)]
        # From a class's mean to that of its rows that have not crossed.
        offsets = np.stack([own @ points / own.sum() for own, points in zip(stays, cloud.centred, strict=True)])
        homes = np.stack([(cloud.means + offsets)[usual == value].mean(axis=0) for value in range(len(identity))])
        designs = np.stack([own @ own.T for own in moves])
        sums = np.stack([own @ points for own, points in zip(moves, cloud.centred, strict=True)])
        sums -= np.stack([own.sum(axis=1) for own in moves])[:, :, None] * offsets[:, None]
        # The homes count as one more crossed row, for pairs of values that have none.
        design, total = designs.sum(axis=0) + identity, sums.sum(axis=0) + homes - homes.mean(axis=0)
        shifts = np.linalg.solve(design, total)
        explained = shifts.T @ (sums.sum(axis=0) - designs.sum(axis=0) @ shifts / 2)
        noise = cloud.scatter + offsets.T * cloud.sizes @ offsets - explained - explained.T
        precision, gain = _precision(noise / len(classes), shrinkage), 0.0
        for label, (rows, value) in enumerate(zip(members, usual, strict=True)):
            shifts = np.linalg.solve(design - designs[label], total - sums[label])
            axes = (shifts - shifts[value]) @ precision
            positions = _positions(cloud.centred[label], homes - homes[value], axes, offsets[label])
            evidence[:, rows] = own = _log_ratios(positions, stays[label]) * (1 - identity[value, :, None])
            hinted, ours = own + hints.take(rows, axis=1), chances.take(rows, axis=1)
            for _ in range(3):
                log_shares = np.log((ours.sum(axis=1, keepdims=True) + 1 / len(identity)) / (len(rows) + 1))
                ours = softmax(hinted + log_shares, axis=0)
            chances[:, rows] = ours
            gain += np.logaddexp.reduce(own + log_shares).sum()
    values, likeliest, unhinted = (own.argmax(axis=0) for own in (evidence + hints, chances, evidence))
    crossed = np.bincount(classes, 1 - chances[usual[classes], np.arange(len(classes))])
    shares = crossed / cloud.sizes
    ways = [homes[likeliest[rows]] - homes[value] for rows, value in zip(members, usual, strict=True)]
    gone = sum(np.vdot(own, points - offset) for own, points, offset in zip(ways, cloud.centred, offsets, strict=True))
    return Crossing(
        usual,
        values,
        likeliest,
        unhinted,
        float(gain),
        float(crossed.sum()),
        float(shares.mean()),
        float(shares.max()),
        float(gone / max(sum(np.vdot(own, own) for own in ways), 1e-12)),
    )


def _precision(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    floor = shrinkage * np.diag(covariance).mean() + 1e-7
    return np.linalg.inv((1 - shrinkage) * covariance + floor * np.eye(len(covariance)))


def _log_ratios(positions: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """How much likelier each position is for a row that has crossed than for one that has not."""
    spread = (TAIL_DEGREES - 2) * (np.square(positions) @ stays / stays.sum()).clip(4e-4)[:, None]
    return (TAIL_DEGREES + 1) / 2 * (np.log1p(positions**2 / spread) - np.log1p((positions - 1) ** 2 / spread))
