"""Reliance, the one edit test: how often predictions flip under a cue's edit, and under a control edit.

Each edited row costs a pass of the model, and flips gather where it is least sure. So those rows are sampled apart from
the others, and rows are added only until the answer is known.
"""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from hf_margctrl.metrics.intervals import interval_of
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Change, Cue, Edit
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import LEVEL, PRECISION
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import sign_test

# The first is enough for `PRECISION` at any rate.
MOST_ROWS_CHECKED, MOST_ROWS_TRIED, MOST_FILES = 1100, 128, 96
ROWS_AT_ONCE, SHARE_UNSURE = 32, 0.2


@dataclass(frozen=True)
class Flip:
    row: int
    before: Inputs | None  # None is the row as it is
    after: Inputs
    classes: tuple[int, int]


@dataclass
class Stratum:
    """Some of an edit's rows, in a random order. The control is made on the first of those that were edited."""

    waiting: np.ndarray
    n_drawn: int = 0
    edited: list[int] = field(default_factory=list)
    flipped: list[bool] = field(default_factory=list)
    by_control: list[bool] = field(default_factory=list)

    @property
    def size(self) -> float:
        """Of its rows that the edit changes."""
        return len(self.edited) * (1 + len(self.waiting) / max(self.n_drawn, 1))

    @property
    def rate(self) -> float:
        return float(np.mean(self.flipped or [False]))

    @property
    def slack(self) -> np.ndarray:
        """How many fewer and how many more of its rows may flip."""
        return (
            self.size * np.abs(np.array(interval_of(np.array(self.flipped), None)) - self.rate)
            if self.flipped
            else np.zeros(2)
        )

    @property
    def pairs(self) -> list[tuple[bool, bool]]:
        return list(zip(self.flipped, self.by_control, strict=False))


@dataclass
class Reliance:
    edit: Edit
    strata: list[Stratum]
    least: float  # the effect that counts
    flips: list[Flip] = field(default_factory=list)

    @property
    def n_edited(self) -> int:
        return sum(len(stratum.edited) for stratum in self.strata)

    @property
    def rate(self) -> float:
        """Of all the rows that the edit changes."""
        return self._mean([stratum.rate for stratum in self.strata])

    @property
    def interval(self) -> list[float]:
        """From each stratum's Wilson interval (Zou and Donner 2008)."""
        down, up = np.linalg.norm([stratum.slack for stratum in self.strata], axis=0) / self._size
        return [max(self.rate - float(down), 0.0), min(self.rate + float(up), 1.0)]

    @property
    def control_rate(self) -> float:
        return self._mean([float(np.mean(stratum.by_control or [False])) for stratum in self.strata])

    @property
    def effect(self) -> float:
        """The flip rate less the control's."""
        return self._mean(
            [float(np.mean([ours - theirs for ours, theirs in stratum.pairs] or [0])) for stratum in self.strata]
        )

    @property
    def least_effect(self) -> float:
        return self.effect - self.rate + self.interval[0]

    @property
    def p_value(self) -> float:
        pairs = [pair for stratum in self.strata for pair in stratum.pairs]
        return sign_test(pairs.count((True, False)), pairs.count((False, True)))

    @property
    def towards(self) -> int | None:
        """The class that the cue moves rows to. A swap has none."""
        if self.edit.effect == "swaps" or not self.flips:
            return None
        return Counter(flip.classes[self.edit.effect == "adds"] for flip in self.flips).most_common(1)[0][0]

    def is_clear(self, n_tests: int) -> bool:
        return self.effect >= self.least and self.p_value * n_tests <= LEVEL

    @property
    def _size(self) -> float:
        return sum(stratum.size for stratum in self.strata) or 1.0

    def _mean(self, rates: list[float]) -> float:
        return sum(stratum.size * rate for stratum, rate in zip(self.strata, rates, strict=True)) / self._size


def reliance_on(cue: Cue, sample: Sample, predictor: Predictor, seed: int, *, is_check: bool) -> list[Reliance]:
    """For each of the cue's edits that changes some row, the strongest first. Only a check needs a precise rate."""
    if not predictor.classify:
        return []
    generator, measured = np.random.default_rng([seed, zlib.crc32(cue.subject.encode())]), []
    most = MOST_FILES if sample.modality.suffixes else MOST_ROWS_CHECKED if is_check else MOST_ROWS_TRIED
    for edit in cue.edits(sample, predictor, generator):
        rows = generator.permutation(edit.rows)[: None if edit.is_known else predictor.most_edited]
        found = Reliance(edit, _strata(rows, predictor), cue.least_effect)
        if edit.is_known:
            for stratum in found.strata:
                _edit_next(found, stratum, len(stratum.waiting), sample, predictor)
        else:
            _edit_rows(found, sample, predictor, most, is_check)
        _control_rows(found, sample, predictor)
        if said := predictor.said:  # the surest first: they show the cue best, and are the likeliest counter-examples
            found.flips.sort(key=lambda flip: -said.confidence[flip.row])
        measured += [found] * bool(found.n_edited)
    return sorted(measured, key=lambda found: (-found.least_effect, -found.rate))


def _strata(rows: np.ndarray, predictor: Predictor) -> list[Stratum]:
    """The unsure rows, and the others."""
    if predictor.said is None or len(rows) <= 2 * ROWS_AT_ONCE:
        return [Stratum(rows)]
    confidence = predictor.said.confidence[rows]
    is_unsure = confidence < np.quantile(confidence, SHARE_UNSURE)
    return [Stratum(part) for part in (rows[is_unsure], rows[~is_unsure]) if len(part)]


def _edit_rows(found: Reliance, sample: Sample, predictor: Predictor, most: int, is_check: bool) -> None:
    while found.n_edited < most and (
        strata := [part for part in found.strata if len(part.waiting) and part.n_drawn < 8 * most]
    ):
        untried = [stratum for stratum in strata if not stratum.edited]
        if found.n_edited and not is_check and max(stratum.rate for stratum in found.strata) < found.least:
            return  # not even the unsure rows flip
        if not untried and np.ptp(found.interval) <= 2 * PRECISION:
            # A small effect takes every unsure row to prove.
            if not (strata[0] is found.strata[0] and found.rate >= found.least and len(found.flips) < ROWS_AT_ONCE):
                return
            untried = strata
        stratum = untried[0] if untried else max(strata, key=lambda part: part.slack.sum() ** 2 / len(part.edited))
        _edit_next(found, stratum, max(ROWS_AT_ONCE, len(stratum.edited) // 4), sample, predictor)


def _edit_next(found: Reliance, stratum: Stratum, n_rows: int, sample: Sample, predictor: Predictor) -> None:
    rows, stratum.waiting = np.split(stratum.waiting, [n_rows])
    outcomes = list(filter(None, _outcomes(rows, found.edit.changes(rows), sample, predictor)))
    stratum.n_drawn += len(rows)
    stratum.edited += [outcome.row for outcome in outcomes]
    stratum.flipped += map(_differs, outcomes)
    found.flips += filter(_differs, outcomes)


def _control_rows(found: Reliance, sample: Sample, predictor: Predictor) -> None:
    """For as long as they can change the answer. Stopping on a p-value takes one far under any level that is used."""
    while found.rate >= found.least:
        strata = [part for part in found.strata if len(part.by_control) < len(part.edited) and any(part.flipped)]
        is_begun, n_pairs = all(part.by_control for part in strata), sum(len(part.by_control) for part in found.strata)
        is_proven = found.p_value < LEVEL**3 and found.effect >= 2 * found.least
        if not strata or (is_begun and (is_proven or (found.effect <= 0 and n_pairs >= 2 * ROWS_AT_ONCE))):
            return
        stratum = min(strata, key=lambda part: len(part.by_control) / part.rate)
        rows = np.array(stratum.edited[len(stratum.by_control) :][: max(ROWS_AT_ONCE, len(stratum.by_control) // 2)])
        stratum.by_control += map(_differs, _outcomes(rows, found.edit.control_changes(rows), sample, predictor))


def _outcomes(rows: np.ndarray, changes: list[Change], sample: Sample, predictor: Predictor) -> list[Flip | None]:
    """None for a row that the change leaves as it was."""
    pairs = zip(changes, sample.inputs(rows), strict=True)
    places = [place for place, (change, row) in enumerate(pairs) if change.after != (change.before or row)]
    classes = np.column_stack([predictor.predictions[rows]] * 2)  # before and after

    def ask(asked: list[tuple[int, int]]) -> None:
        assert predictor.classify
        if asked := [(place, side) for place, side in asked if changes[place][side]]:
            chosen, sides = np.transpose(asked)
            classes[chosen, sides] = predictor.classify(
                rows[chosen], [cast(Inputs, changes[place][side]) for place, side in asked]
            ).classes

    ask([(place, side) for place in places for side in (0, 1) if changes[place].opposed in (None, side)])
    is_moved = classes[:, 0] != classes[:, 1]
    ask([(place, 1 - side) for place in places if (side := changes[place].opposed) is not None and is_moved[place]])
    return [
        Flip(int(rows[place]), change.before, change.after, tuple(classes[place].tolist())) if place in places else None
        for place, change in enumerate(changes)
    ]


def _differs(outcome: Flip | None) -> bool:
    return outcome is not None and outcome.classes[0] != outcome.classes[1]
