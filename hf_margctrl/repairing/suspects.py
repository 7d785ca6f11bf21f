"""The cues that heads may be adjusted for, with their values on the rows of a pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from hf_margctrl.cues.crossings import MOST_WIDTH, find_crossings
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.mixtures import MOST_VALUES, WIDTHS, MixtureCue, cue_from_known_values, infer_cues
from hf_margctrl.cues.overlap import repeats
from hf_margctrl.data.row_cache import in_blocks
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.repairing.choice import Judge
from hf_margctrl.repairing.completion import Completion, complete
from hf_margctrl.repairing.pool import Pool

MOST_CLUSTERINGS = 6
LEAST_GAIN_OF_A_SECOND_CUE = 200.0


@dataclass(frozen=True)
class Bar:
    """What a head that is adjusted for a cue must do to prove it."""

    evenness: float  # the share of the other rows' lead over chance that those against the cue must have
    gain_per_price: float
    least_gain: float


# Any slice of the honest evidence can be evened out too. So the less a cue stands apart, the better it must pay.
ARBITRARY = Bar(0.3, 0.0, 0.02)  # a word or a mark that means nothing to the model
DISTINCT = Bar(0.3, 0.5, 0.02)  # a crossing
KNOWN = Bar(0.5, 1.7, 0.02)  # a column or a colour
FAINT = Bar(0.7, 5.0, 0.04)  # a mere cluster


@dataclass(frozen=True)
class Suspect:
    """One inferred cue, one loose lead, or the other leads together."""

    name: str
    values: np.ndarray  # of each row of the pool
    agrees: list[np.ndarray]  # for each of its cues: whether a row's value is one that points to its own class
    labels: np.ndarray  # with -1 where the value is in doubt, so that those rows judge nothing
    leads: Sequence[int] = ()  # their numbers
    mixture: MixtureCue | None = None  # an inferred cue's rule for other rows
    bar: Bar = DISTINCT
    completions: dict[int, Completion] = field(default_factory=dict)  # by the number of a lead that few rows have

    @property
    def is_faint(self) -> bool:
        return self.bar is FAINT

    @property
    def is_guessed(self) -> bool:
        return bool(self.mixture or self.completions)

    @property
    def is_against(self) -> np.ndarray:
        return ~np.all(self.agrees, axis=0)

    def judge(self, pool: Pool, rows: slice = slice(None)) -> Judge:
        return Judge.of_cue(self.labels[rows], *(own[rows] for own in self.agrees), is_dealt=pool.is_dealt[rows])


def lead_suspect(
    name: str, numbers: Sequence[int], bar: Bar, pool: Pool, points: np.ndarray, n_classes: int, seed: int
) -> Suspect:
    columns, completions, labels, rows = [], {}, pool.labels, pool.plainest
    for number in numbers:
        values = pool.values_of(number)
        if number in pool.train.scores or (values == UNKNOWN).any():
            scores = [split.scores[number] for split in (pool.train, pool.validation) if number in split.scores]
            completions[number], values, is_clear = complete(
                values[rows],
                np.concatenate(scores) if scores else None,
                _plainest(points, pool),
                pool.labels[rows],
                n_classes,
                seed,
            )
            values, labels = values[pool.twins], np.where(is_clear[pool.twins], labels, -1)
        columns.append(codes_of(values))
    agrees = [agreement_of(values, pool.labels, ~pool.is_dealt) for values in columns]
    return Suspect(name, codes_of(*columns), agrees, labels, numbers, bar=bar, completions=completions)


def inferred_suspects(
    pool: Pool, points: np.ndarray, n_classes: int, seed: int, *, kept: Sequence[Suspect], first_number: int
) -> list[Suspect]:
    """What stands out once the cues that are `kept` are explained away: a crossing, and then mere clusters.

    The validation split's groups, if it has any, give one more.
    """
    points, labels = _plainest(points, pool), pool.labels[pool.plainest]
    attributes = pool.validation.rows.attributes
    rest, classes = _without(points, labels, [suspect.values[pool.plainest] for suspect in kept]), codes_of(labels)
    clusters = [(cue, cue.values_of(rest)) for cue in infer_cues(rest, labels, n_classes, seed)]
    suspects: list[Suspect] = []

    def add(name: str, values: np.ndarray, agrees: np.ndarray, judged: np.ndarray, **more: Any) -> None:
        name, twins = f"cue {first_number + len(suspects)} ({name})", pool.twins
        suspect = Suspect(name, values[twins], [agrees[twins]], judged[twins], **more)
        suspects.extend([] if is_honest(suspect, pool) else [suspect])

    inferred = [suspect.values[pool.plainest] for suspect in kept if suspect.mixture]
    for crossing in find_crossings(rest, classes, [values for _, values in clusters[:MOST_CLUSTERINGS]]):
        # Explaining a guessed cue away leaves traces of it, which are no second cue.
        is_weak = crossing.gain < LEAST_GAIN_OF_A_SECOND_CUE or not crossing.is_plain or crossing.splits_a_class
        if any(is_weak or repeats(crossing.values, own, labels) for own in inferred):
            continue
        values, judged = crossing.values, np.where(crossing.values == crossing.likeliest, labels, -1)
        rule = cue_from_known_values(points, labels, n_classes, values)
        add(
            f"{values.max() + 1} values, each usual in some class",
            values,
            values == crossing.usual[classes],
            judged,
            mixture=rule,
        )
    if inferred:
        return suspects
    if attributes and 1 < len((known := attributes.disjoint()).cells) <= MOST_VALUES:
        rows = pool.is_validation[pool.plainest]
        rule = cue_from_known_values(points[rows], labels[rows], n_classes, known.members)
        values = rule.values_of(points)
        add("learnt from the validation groups", values, rule.favoured[labels, values], labels, mixture=rule)
    for cue, values in clusters[:MOST_CLUSTERINGS]:
        rule = cue_from_known_values(points, labels, n_classes, values) if kept else cue
        add(cue.name, values, cue.favoured[labels, values], labels, mixture=rule, bar=FAINT)
    return suspects


def _plainest(points: np.ndarray, pool: Pool) -> np.ndarray:
    """Of the plainest rows, in the components that cues are sought in."""
    return in_blocks(lambda rows: points[rows, : max(*WIDTHS, MOST_WIDTH)], np.flatnonzero(pool.plainest))


def _without(points: np.ndarray, labels: np.ndarray, cues: Sequence[np.ndarray]) -> np.ndarray:
    """The points less the shift that each cue's value gives within a class."""
    if not cues:
        return points
    columns = [codes_of(own) for own in (labels, *cues)]
    design = sparse.hstack([sparse.eye_array(own.max() + 1, dtype="f", format="csr")[own] for own in columns]).tocsc()
    shifts = np.linalg.solve((design.T @ design).toarray() + np.eye(design.shape[1], dtype="f"), design.T @ points)
    n_classes = columns[0].max() + 1
    of_cues = design[:, n_classes:].tocsr()
    return in_blocks(lambda rows: points[rows] - of_cues[rows] @ shifts[n_classes:], np.arange(len(points)))


def is_honest(suspect: Suspect, pool: Pool) -> bool:
    """A cue that is finer than an honest one would train that out too."""
    values, labels = suspect.values[~pool.is_dealt], pool.labels[~pool.is_dealt]
    honest = map(np.concatenate, zip(pool.train.honest, pool.validation.honest, strict=True))
    return any(repeats(values, other, labels) or repeats(other, values, labels) for other in honest)


def agreement_of(values: np.ndarray, labels: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Whether each row's value is commoner in its class than in the average one, among the `counted` rows."""
    classes, values = codes_of(labels), codes_of(values)
    counts = np.zeros((classes.max() + 1, values.max() + 1))
    np.add.at(counts, (classes[counted], values[counted]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return (shares >= shares.mean(axis=0))[classes, values]
