"""A cue's value for every row that is fitted, so that heads can be adjusted for it and judged by it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.metrics.sides import signs_of
from hf_margctrl.models.linear.probes import Probes
from hf_margctrl.shortcuts.clusters import MOST_VALUES, find_clusters, nearest, nearest_cell_rule
from hf_margctrl.shortcuts.completion import complete
from hf_margctrl.shortcuts.cues.base import UNKNOWN, Cue
from hf_margctrl.shortcuts.cues.concept import ConceptCue
from hf_margctrl.shortcuts.pool import Pool, logits_by
from hf_margctrl.shortcuts.problem import VALIDATION
from hf_margctrl.shortcuts.rules import FEWEST_COUNTER_EXAMPLES, FEWEST_ROWS, LEAST_AVAILABILITY, LEAST_EFFECT, LEVEL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import Crosstabs, counts_by

ROWS_FOR_A_CONCEPT, PENALTY_FOR_A_PART = 400, 0.1
# Other rows' values, given those rows and a way to get their features.
Reader = Callable[[Sample, Callable[[], np.ndarray]], np.ndarray]


@dataclass(frozen=True, eq=False)
class Attribute:
    cue: Cue | None  # None for one that was inferred
    title: str  # which may be published
    names: np.ndarray  # each row's value
    labels: np.ndarray
    read: Reader
    is_clear: np.ndarray | None = None  # rows in doubt judge nothing
    is_guessed: bool = False
    log_odds: np.ndarray | None = None  # (rows, classes), by a model of the cue alone that says more than `names`

    @cached_property
    def values(self) -> np.ndarray:
        return codes_of(self.names)

    @cached_property
    def _excess(self) -> np.ndarray:
        """(classes, values): how much commoner the value is in that class than in the average one."""
        counts = counts_by(self.labels, self.values)
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        return shares - shares[counts.any(axis=1)].mean(axis=0)

    @cached_property
    def is_against(self) -> np.ndarray:
        """Which rows are counter-examples."""
        return self._excess[self.labels, self.values] < 0

    @property
    def tells_of_the_class(self) -> bool:
        n_classes = len(np.unique(self.labels))
        return bool(self._excess.clip(0).sum() / max(n_classes - 1, 1) >= LEAST_AVAILABILITY)

    def against_in(self, sample: Sample, features: Callable[[], np.ndarray]) -> np.ndarray:
        names, known = self.read(sample, features), np.unique(self.names)
        places = np.searchsorted(known, names).clip(max=len(known) - 1)
        labels = sample.known_labels.clip(max=len(self._excess) - 1)
        return (known[places] == names) & (self._excess[labels, places] < 0)

    def harms(self, correct: np.ndarray) -> bool:
        """Whether a model that is right on these rows does clearly worse on the counter-examples."""
        tables = Crosstabs.count(self.labels, self.is_against, ~correct[: len(self.labels)])
        return (
            self.is_against.sum() >= FEWEST_COUNTER_EXAMPLES
            and tables.gap()[0] >= LEAST_EFFECT
            and tables.p_value() <= LEVEL
        )


class SideAttribute(Attribute):
    """Of pairs of answers. A counter-example is one in which the cue is on the side that it is less often on."""

    @cached_property
    def _lean(self) -> float:
        return float(signs_of(self.names).mean())

    @cached_property
    def is_against(self) -> np.ndarray:
        return signs_of(self.names) * self._lean < 0

    @property
    def tells_of_the_class(self) -> bool:
        return abs(self._lean) >= LEAST_AVAILABILITY

    def against_in(self, sample: Sample, features: Callable[[], np.ndarray]) -> np.ndarray:
        return signs_of(self.read(sample, features)) * self._lean < 0


def attribute_of(cue: Cue, pool: Pool) -> Attribute | None:
    """None for a cue that has no values, such as a background."""
    sample, labels = pool.problem.sample, pool.problem.labels
    if sample.is_text and pool.problem.features_of and cue.isolated(sample.texts[0]):
        return _of_a_part(cue, pool)
    if isinstance(cue, ConceptCue):  # its model is slow, so a few rows steer the rest
        rows = np.sort(np.random.default_rng(0).permutation(sample.size)[:ROWS_FOR_A_CONCEPT])
        scores, values = np.zeros((sample.size, len(cue.choices))), np.full(sample.size, UNKNOWN, dtype=object)
        scores[rows], values[rows] = cue.scores(scored := sample.select(rows)), cue.values(scored)
        return _completed(cue, cue.title, values.astype(str), scores, pool)
    if (known := cue.values(sample)) is None:
        return None
    title = cue.title
    if UNKNOWN in known and not sample.is_pairs:
        return _completed(cue, title, known, None, pool)
    return (SideAttribute if sample.is_pairs else Attribute)(
        cue, title, known, labels, lambda other, _: cast(np.ndarray, cue.values(other)), is_guessed=cue.kind == "slice"
    )


def joint_attribute(parts: Sequence[Attribute]) -> Attribute:
    """Of cues that may be the values of one, such as a tag for each class."""

    def joined(columns: Iterable[np.ndarray]) -> np.ndarray:
        return np.array([", ".join(row) for row in zip(*columns, strict=True)])

    def read(sample: Sample, features: Callable[[], np.ndarray]) -> np.ndarray:
        return joined(part.read(sample, features) for part in parts)

    return replace(parts[0], names=joined(part.names for part in parts), read=read)


def inferred_attributes(pool: Pool) -> Iterator[Attribute]:
    """Minority clusters, and what the validation groups suggest of the other rows."""
    if pool.problem.sample.is_pairs:  # they have no classes for a cluster to lie between
        return
    problem, points = pool.problem, pool.plain_points
    if problem.sample.modality.columns:  # a table's features are its columns, which are never removed unnamed
        classes = codes_of(problem.labels)
        for found in find_clusters(points, classes, problem.seed, of_a_classifier=problem.is_repair, must_tell=True):
            title = f"a minority cluster with {found.values.max() + 1} values"
            names = np.char.add("value ", (found.values + 1).astype(str))
            yield Attribute(
                None, title, names, problem.labels, _reader(names, pool), found.values == found.likeliest, True
            )
    if problem.groups and 1 < len((groups := problem.groups.disjoint()).cells) <= MOST_VALUES:
        values = np.full(problem.sample.size, UNKNOWN, dtype=object)
        values[problem.roles == VALIDATION] = groups.members.astype(str)
        if groups.n_rows >= FEWEST_ROWS and len(np.unique(groups.members)) > 1:
            yield _completed(None, "the validation groups", values.astype(str), None, pool)


def _completed(cue: Cue | None, title: str, values: np.ndarray, scores: np.ndarray | None, pool: Pool) -> Attribute:
    names, is_clear = complete(values, scores, pool.plain_points, pool.problem.labels, pool.problem.seed)
    inferred = _reader(names, pool)

    def read(sample: Sample, features: Callable[[], np.ndarray]) -> np.ndarray:
        known = cue.values(sample) if cue and scores is None else None
        return (
            inferred(sample, features)
            if known is None
            else np.where(known == UNKNOWN, inferred(sample, features), known)
        )

    return Attribute(cue, title, names, pool.problem.labels, read, is_clear, is_guessed=True)


def _reader(names: np.ndarray, pool: Pool) -> Reader:
    def read(_: Sample, features: Callable[[], np.ndarray]) -> np.ndarray:
        distinct, values = np.unique(names, return_inverse=True)
        rule = nearest_cell_rule(pool.plain_points, codes_of(pool.problem.labels), values)
        return distinct[nearest(pool.probes.components(features()), *rule) % len(distinct)]

    return read


def _of_a_part(cue: Cue, pool: Pool) -> Attribute:
    """What a head guesses from that part alone. Adjusting for this is a product of experts."""
    problem, labels = pool.problem, pool.problem.labels

    def features(sample: Sample) -> np.ndarray:
        assert problem.features_of
        return problem.features_of([cue.isolated(row) or row for row in sample.texts], pool.removed)

    known = features(problem.sample), labels, problem.n_classes, True, problem.seed, problem.device
    fit = Probes(*known, problem.sample.units).fit(PENALTY_FOR_A_PART, row_weights=1 / np.bincount(labels)[labels])

    def read(sample: Sample, _: Callable[[], np.ndarray]) -> np.ndarray:
        return logits_by(fit.head, features(sample)).argmax(axis=1).astype(str)

    guesses, log_odds = fit.held_out.argmax(axis=1).astype(str), log_probabilities(fit.held_out)
    return Attribute(cue, cue.title, guesses, labels, read, is_guessed=True, log_odds=log_odds)
