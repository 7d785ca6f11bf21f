"""Reliance, the one edit test: how often predictions flip under a cue's edit, and under a control edit."""

import zlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from hf_margctrl.metrics.intervals import interval_of
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Change, Cue, Edit
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import LEAST_EFFECT, LEVEL, PRECISION
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import sign_test

# Each edited row costs a pass of the model. The first is enough for `PRECISION` at any rate.
MOST_ROWS_CHECKED, MOST_ROWS_TRIED, MOST_FILES = 1100, 128, 96
ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Flip:
    row: int
    before: Inputs | None  # None is the row as it is
    after: Inputs
    classes: tuple[int, int]


@dataclass
class Reliance:
    """The control is made on the first of the edited rows, for as long as it can change the answer."""

    edit: Edit
    flipped: list[bool] = field(default_factory=list)
    by_control: list[bool] = field(default_factory=list)
    flips: list[Flip] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return float(np.mean(self.flipped))

    @property
    def interval(self) -> list[float]:
        return interval_of(np.array(self.flipped), None)

    @property
    def effect(self) -> float:
        """The flip rate less the control's."""
        return self.rate - float(np.mean(self.by_control or [False]))

    @property
    def least_effect(self) -> float:
        return self.effect - self.rate + self.interval[0]

    @property
    def p_value(self) -> float:
        pairs = list(zip(self.flipped, self.by_control, strict=False))
        return sign_test(pairs.count((True, False)), pairs.count((False, True)))

    @property
    def towards(self) -> int | None:
        """The class that the cue moves rows to. A swap has none."""
        if self.edit.effect == "swaps" or not self.flips:
            return None
        return Counter(flip.classes[self.edit.effect == "adds"] for flip in self.flips).most_common(1)[0][0]

    def is_clear(self, n_tests: int) -> bool:
        return self.effect >= LEAST_EFFECT and self.p_value * n_tests <= LEVEL


def reliance_on(cue: Cue, sample: Sample, predictor: Predictor, seed: int, *, is_check: bool) -> list[Reliance]:
    """For each of the cue's edits that changes some row, the strongest first."""
    if not predictor.classify:
        return []
    generator = np.random.default_rng([seed, zlib.crc32(cue.subject.encode())])
    most = MOST_FILES if sample.modality.suffixes else MOST_ROWS_CHECKED if is_check else MOST_ROWS_TRIED
    measured = [_measured(edit, sample, predictor, generator, most) for edit in cue.edits(sample, predictor, generator)]
    return sorted((found for found in measured if found.flipped), key=lambda found: -found.least_effect)


def _measured(edit: Edit, sample: Sample, predictor: Predictor, generator: np.random.Generator, most: int) -> Reliance:
    """Rows are added until the flip rate is known well enough."""
    found, waiting, edited = Reliance(edit), generator.permutation(edit.rows)[: 8 * most], np.zeros(0, dtype=np.int64)
    while len(waiting) and len(edited) < most and (not len(edited) or np.ptp(found.interval) > 2 * PRECISION):
        rows, waiting = np.split(waiting, [min(max(ROWS_AT_ONCE, len(edited) // 4), most - len(edited))])
        outcomes = [outcome for outcome in _outcomes(rows, edit.changes(rows), sample, predictor) if outcome]
        edited = np.append(edited, [outcome.row for outcome in outcomes]).astype(np.int64)
        found.flipped += [_differs(outcome) for outcome in outcomes]
        found.flips += filter(_differs, outcomes)
    while found.flips and len(found.by_control) < len(edited) and not _is_settled(found):
        rows = edited[len(found.by_control) :][: max(ROWS_AT_ONCE, len(found.by_control) // 2)]
        found.by_control += map(_differs, _outcomes(rows, edit.control_changes(rows), sample, predictor))
    return found


def _is_settled(found: Reliance) -> bool:
    """Whether no further control can matter. Stopping on a p-value takes one far under any level that is used."""
    if found.rate < LEAST_EFFECT:
        return True
    if not found.by_control:
        return False
    low, high = interval_of(np.array(found.by_control), None)
    return found.rate - low < LEAST_EFFECT or (found.rate - high >= LEAST_EFFECT and found.p_value < LEVEL**3)


def _outcomes(rows: np.ndarray, changes: list[Change], sample: Sample, predictor: Predictor) -> list[Flip | None]:
    """None for a row that the change leaves as it was."""
    assert predictor.classify
    pairs = zip(changes, sample.inputs(rows), strict=True)
    places = [place for place, ((before, after), row) in enumerate(pairs) if after != (before or row)]
    asked = [(rows[place], version) for place in places for version in changes[place] if version]
    said = iter(
        predictor.classify(np.array([row for row, _ in asked]), [row for _, row in asked]).classes if asked else ()
    )
    outcomes: list[Flip | None] = [None] * len(rows)
    for place in places:
        before = next(said) if changes[place][0] else predictor.predictions[rows[place]]
        outcomes[place] = Flip(int(rows[place]), *changes[place], (int(before), int(next(said))))
    return outcomes


def _differs(outcome: Flip | None) -> bool:
    return outcome is not None and outcome.classes[0] != outcome.classes[1]
