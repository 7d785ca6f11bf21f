"""Harm: how much worse a model is on a cue's counter-examples. Rows are only ever compared within their class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, LEAST_EFFECT, LEVEL, SHARED_HARM
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import Crosstabs, class_leads, counts_by

MOST_TARGETS = 50  # the classes that are most often predicted wrongly

HARD = "hard in other classes too"
SUBCLASS = "rare outside this class"


@dataclass(frozen=True)
class Harm:
    cue: Cue  # of yes and no
    has_cue: np.ndarray
    towards: int  # the class that its rows are wrongly given
    label: int  # the class that it costs most
    gap: float  # in how often rows are given that class
    least_gap: float
    cost: float  # in that class's accuracy. A cue that costs none only decides which mistake is made
    p_value: float

    def is_clear(self, n_tests: int) -> bool:
        return min(self.gap, self.cost) >= LEAST_EFFECT and self.p_value * n_tests <= LEVEL

    def likelier_cause(self, labels: np.ndarray, predictions: np.ndarray) -> str | None:
        """A shortcut moves predictions whatever the label, so the class that it favours must not suffer from it."""
        cued, rest = (
            (predictions == self.towards)[(labels == self.towards) & side] for side in (self.has_cue, ~self.has_cue)
        )
        if len(cued) < FEWEST_ROWS:
            return SUBCLASS if self.cue.kind in ("column", "slice") else None
        return HARD if len(rest) and rest.mean() - cued.mean() > SHARED_HARM * self.gap else None


class Screen:
    """Quick scores of many cues on the same rows, each towards every class in `targets`."""

    def __init__(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        is_wrong = (predictions != labels) & (predictions >= 0)
        classes, counts = np.unique(predictions[is_wrong], return_counts=True)
        self.targets = np.sort(classes[np.argsort(-counts, kind="stable")[:MOST_TARGETS]])
        # Rows that are right, or go to no target, share one more column.
        is_counted = is_wrong & np.isin(predictions, self.targets)
        self._column = np.where(is_counted, np.searchsorted(self.targets, predictions), len(self.targets))
        self._strata = codes_of(labels)
        self._sizes = np.bincount(self._strata)
        confusion = counts_by(self._strata, self._column, (len(self._sizes), len(self.targets) + 1))
        self._rates = confusion[:, :-1] / self._sizes[:, None]

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """As `Crosstabs.z`, for the cue that these rows have."""
        counts = np.bincount(self._strata[rows], minlength=len(self._sizes))
        wrong = np.bincount(self._column[rows], minlength=len(self.targets) + 1)[:-1]
        spread = counts * (self._sizes - counts) / np.maximum(self._sizes - 1, 1)
        return (wrong - counts @ self._rates - 0.5) / np.sqrt(spread @ (self._rates * (1 - self._rates)) + 1)


def worst_harm(cues: Sequence[Cue], sample: Sample, predictions: np.ndarray) -> Harm | None:
    """Of the yes-or-no cue that goes most with mistakes or, where there are none, with a class."""
    labels, screen, scored = sample.known_labels, Screen(sample.known_labels, predictions), []
    for cue in cues:
        scores, leads = screen.scores(np.flatnonzero(has_cue := cue.holds(sample))), class_leads(has_cue, labels)
        is_mistaken = scores.max(initial=0) > 0
        scored.append(
            (
                scores.max(initial=0),
                leads.max(),
                screen.targets[scores.argmax()] if is_mistaken else leads.argmax(),
                cue,
            )
        )
    if not scored:
        return None
    *_, towards, cue = max(scored, key=lambda entry: entry[:2])
    harm = harm_of(cue, int(towards), sample, predictions)
    return harm and replace(harm, p_value=min(1.0, harm.p_value * len(cues) * max(len(screen.targets), 1)))


def harm_of(cue: Cue, towards: int, sample: Sample, predictions: np.ndarray) -> Harm | None:
    """None where no other class has rows both with the cue and without."""
    labels, has_cue, is_moved = sample.known_labels, cue.holds(sample), predictions == towards
    sizes, cued, moved, both = (
        np.bincount(labels, weights) for weights in (None, has_cue, is_moved, has_cue & is_moved)
    )
    if not len(classes := np.flatnonzero((cued > 0) & (cued < sizes) & (np.arange(len(sizes)) != towards))):
        return None
    label = int(classes[(both - cued * moved / sizes.clip(1))[classes].argmax()])
    rows = independent_rows(sample, labels, has_cue)
    rows = rows[labels[rows] != towards]
    tables, is_right = Crosstabs.count(labels[rows], has_cue[rows], is_moved[rows]), predictions == label
    cost = is_right[(labels == label) & ~has_cue].mean() - is_right[(labels == label) & has_cue].mean()
    return Harm(cue, has_cue, towards, label, *tables.gap(), float(cost), tables.p_value())


def independent_rows(sample: Sample, classes: np.ndarray, has_cue: np.ndarray) -> np.ndarray:
    """A unit's rows of one class count once with the cue and once without, since they may be all alike."""
    if sample.units is None:
        return sample.every_row
    return np.unique(codes_of(sample.units, classes, has_cue), return_index=True)[1]
