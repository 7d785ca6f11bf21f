"""Which telling words and marks are arbitrary, and which agree with the rest of the evidence.

"Thanks" gives gratitude away as surely as a signature gives its sender's class. But a head that never saw either still
reads "thanks" as gratitude, from the words that mean the same, and makes nothing of the signature.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.named import cue_values
from hf_margctrl.auditing.search import TELLING_LEAD, Candidate, class_leads, sample_rows
from hf_margctrl.cues import Cue
from hf_margctrl.cues.columns import ColumnCue
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.edits import taken_out
from hf_margctrl.cues.marks import MarksCue
from hf_margctrl.cues.overlap import commonest
from hf_margctrl.cues.words import WordCue
from hf_margctrl.heads.probes import Probes
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.repairing.proposals import Proposals, propose

MOST_ROWS, ROWS_EDITED, PENALTY = 1500, 24, 0.01
# A cue's push, as a share of how far a head sets its class from the others.
LEAST_PUSH, PUSH_OF_A_SUSPECT = 0.2, 0.33  # for a plain head to lean on it, and to do so enough to be told of
# An arbitrary cue keeps at most this share of its push for a head that never saw it, and so loses at least this much.
MOST_KEPT, LEAST_LOST = 0.4, 0.25
MOST_MISSED = 0.04  # of the marks, by a cue that stands in for them
LEAD_OF_A_SIBLING = 0.9  # as a share of the lead of the arbitrary words
MOST_OVERLAP = 0.1  # of the rarer one's rows, for two words to be values of one cue


@dataclass(frozen=True)
class Reading:
    """What the initial model makes of any inputs."""

    features_of: Callable[[list[Inputs]], np.ndarray]
    is_pretrained: bool


def spelt_out(data: SearchedData, cues: Sequence[Cue], labels: np.ndarray, reading: Reading, seed: int) -> list[Cue]:
    """The cues, but one that is marked on a few rows becomes the arbitrary words or mark that those rows share."""
    columns = {cue: cue_values(data, cue, "train") for cue in cues if isinstance(cue, ColumnCue | MarksCue)}
    partial: dict[Cue, np.ndarray] = {
        cue: values for cue, values in columns.items() if 0 < (values == UNKNOWN).mean() < 1
    }
    if not partial:
        return list(cues)
    proposals = propose(data, labels, data.columns, [], seed)
    arbitrary = {
        cue: cue_values(data, cue, "train") for cue in sort_by_meaning(data, proposals, labels, reading, seed)[0]
    }

    def explains(values: np.ndarray, marks: np.ndarray) -> bool:
        values, marks = (codes_of(own[marks != UNKNOWN]) for own in (values, marks))
        is_missed = commonest(marks, values, values.max() + 1)[values] != marks
        return bool(marks.any() and is_missed.mean() <= MOST_MISSED)

    def spelling(cue: Cue) -> Cue:
        return next((other for other, own in arbitrary.items() if cue in partial and explains(own, partial[cue])), cue)

    # At a strong correlation a few marks may fit two cues, and one of them is then left to the features.
    spelt: list[Cue] = []
    for cue in cues:
        spelt.append(cue if (other := spelling(cue)) in spelt else other)
    return spelt


def sort_by_meaning(
    data: SearchedData, proposals: Proposals, labels: np.ndarray, reading: Reading, seed: int
) -> tuple[list[Cue], list[Cue]]:
    """Of the editable cues that a plain head leans on: the arbitrary ones, and those that read as evidence."""
    if not proposals.editable:
        return [], []
    sampled = sample_rows(labels[proposals.rows], MOST_ROWS, seed)
    candidates = [replace(one, has_cue=one.has_cue[sampled]) for one in proposals.editable]
    inputs, labels = (
        data.take("train", proposals.rows[sampled], data.inputs).to_pylist(),
        labels[proposals.rows[sampled]],
    )
    generator, features = np.random.default_rng(seed), reading.features_of(inputs)
    plain = _Reader(features, labels)

    def without(row: int, among: Sequence[Candidate]) -> Inputs:
        edited = inputs[row]
        for one in among:
            if one.has_cue[row]:
                edited = taken_out(
                    edited, one.cue, inputs[np.flatnonzero(~one.has_cue)[row % (~one.has_cue).sum()]], generator
                )
        return edited

    leant_on, shifts = [], []
    for one in candidates:
        rows = np.flatnonzero(one.has_cue & (labels == one.towards))[:ROWS_EDITED]
        if len(rows) and not one.has_cue.all():
            shift = (features[rows] - reading.features_of([without(row, [one]) for row in rows])).mean(axis=0)
            if plain.push(shift, one.towards) >= LEAST_PUSH:
                leant_on.append(one)
                shifts.append(shift)
    if not leant_on:
        return [], []
    blind = _Reader(reading.features_of([without(row, leant_on) for row in range(len(inputs))]), labels)
    pushes, kept = (
        np.array([reader.push(shift, one.towards) for one, shift in zip(leant_on, shifts, strict=True)])
        for reader in (plain, blind)
    )
    kept *= [isinstance(one.cue, WordCue) for one in leant_on]  # a small mark has no meaning, whatever it resembles
    is_arbitrary = (kept < MOST_KEPT * pushes) & (pushes - kept >= LEAST_LOST)
    is_arbitrary &= [_is_one_sided(one, labels, reading.is_pretrained) for one in leant_on]
    is_arbitrary = _with_siblings(leant_on, is_arbitrary, labels)
    meaningful = compress(leant_on, ~is_arbitrary & (pushes >= PUSH_OF_A_SUSPECT))
    return _joined(list(compress(leant_on, is_arbitrary))), [one.cue for one in meaningful]


def _is_one_sided(candidate: Candidate, labels: np.ndarray, is_pretrained: bool) -> bool:
    """Any word is arbitrary to a model that has learnt nothing yet, so there it must give its class away."""
    own, others = (
        candidate.has_cue[side].mean() for side in (labels == candidate.towards, labels != candidate.towards)
    )
    return bool(2 * others < own and (is_pretrained or own - others >= TELLING_LEAD))


def _with_siblings(candidates: Sequence[Candidate], is_arbitrary: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One tag in several may read as its class by luck. It is known by standing where the others do not, as surely."""
    leads = np.array([class_leads(one.has_cue, labels).max() for one in candidates])
    telling = is_arbitrary & (leads >= TELLING_LEAD)
    if not telling.any():
        return is_arbitrary
    stands_apart = [all(_excludes(one, other) for other in compress(candidates, telling)) for one in candidates]
    return is_arbitrary | (np.array(stands_apart) & (leads >= LEAD_OF_A_SIBLING * leads[telling].min()))


class _Reader:
    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        probes = Probes(features, labels, labels.max() + 1, True, 0, torch.device("cpu"))
        head, self._held_out = probes.fit(PENALTY)
        self._weights, self._labels = head[:, :-1] - head[:, :-1].mean(axis=0), labels

    def push(self, shift: np.ndarray, label: int) -> float:
        logits, own = self._held_out[:, label] - self._held_out.mean(axis=1), self._labels == label
        return float(self._weights[label] @ shift / max(logits[own].mean() - logits[~own].mean(), logits.std(), 1e-9))


def _joined(candidates: Sequence[Candidate]) -> list[Cue]:
    """Words that seldom meet, such as a tag for each class, become one cue, so that a row is dealt one of them."""
    families: list[list[Candidate]] = []
    for one in candidates:
        fitting = (family for family in families if all(_excludes(one, other) for other in family))
        if family := next(fitting, None):
            family.append(one)
        else:
            families.append([one])
    return [
        WordCue.of(*(one.cue.words[0] for one in family if isinstance(one.cue, WordCue)))
        if family[1:]
        else family[0].cue
        for family in families
    ]


def _excludes(one: Candidate, other: Candidate) -> bool:
    are_words = isinstance(one.cue, WordCue) and isinstance(other.cue, WordCue)
    return are_words and (one.has_cue & other.has_cue).sum() <= MOST_OVERLAP * min(
        one.has_cue.sum(), other.has_cue.sum()
    )
