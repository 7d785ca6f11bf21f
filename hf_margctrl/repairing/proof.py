"""Whether a cue is a shortcut, judged by what heads that were adjusted for it do on held-out rows.

Honest features have rows against them too. What marks a shortcut is that the task can be done without it.
"""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.cues.crossings import can_cross
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.repairing.choice import FEWEST_POOLED_ROWS, ROWS_FOR_A_GROUP, Judge, Trial, class_score
from hf_margctrl.repairing.pool import Pool
from hf_margctrl.repairing.suspects import DISTINCT, Suspect

STANDARD_ERRORS_OVER_CHANCE = 2.0
LEAST_LEAD = 0.1  # over chance, as a share of the most that there could be
AGAINST_A_FAINT_CUE = 0.15  # the least share of each class
LEAD_KEPT_WITHOUT_A_SHORTCUT = 0.9

# In the order in which they are tested.
TOO_FEW = "too few rows go against it to tell"
NOTHING_LEFT = "no head did well on the rows against it, so it may be the evidence itself, or mark wrong labels"
NO_GAIN = "no head without it did clearly better on its worst group"
TOO_DEAR = "training it out costs more than it gains, and the data cannot say that it is spurious"
DOUBTS = (TOO_FEW, NOTHING_LEFT, NO_GAIN, TOO_DEAR)
A_TAIL = "the few rows against it do not stand apart from their class, so it may be the evidence itself"


class Sides:
    """The rows against a cue and those with it. Classes count alike on each side, as far as their rows allow."""

    def __init__(self, suspect: Suspect, pool: Pool, rows: slice = slice(None)) -> None:
        counted, against = (pool.plainest & (suspect.labels >= 0))[rows], suspect.is_against[rows]
        cells = 2 * pool.labels[rows] + against
        self.weights = weights = counted / np.maximum(np.bincount(cells, counted)[cells], ROWS_FOR_A_GROUP)
        self._weights = np.stack([weights * against, weights * ~against])
        self._weights /= self._weights.sum(axis=1, keepdims=True).clip(1e-12)
        self.n_against, self.chance = np.count_nonzero(weights[against]), 1 / len(np.unique(pool.labels))

    def accuracies(self, trial: Trial) -> np.ndarray:
        return self._weights @ trial.correct

    def is_even(self, trial: Trial, evenness: float = DISTINCT.evenness) -> bool:
        leads = self.accuracies(trial) - self.chance
        error = np.sqrt(self.chance * (1 - self.chance) * np.square(self._weights).sum()) / 2
        least = max(STANDARD_ERRORS_OVER_CHANCE * error, LEAST_LEAD * (1 - self.chance))
        # A handful of rows against the cue gets the benefit of the doubt.
        return bool(leads[0] + error >= evenness * leads[1] and leads.mean() > least)


def doubt_about(
    suspect: Suspect,
    pool: Pool,
    reference: Trial,
    trials: Sequence[Trial],
    parts: Judge | None,
    rows: slice = slice(None),
) -> str | None:
    """Why the suspect is not proven, by the trial that got furthest, or None if it is.

    The trials have predicted these `rows` of the pool, and `parts` are coherent parts of their classes.
    """
    sides, groups, bar = Sides(suspect, pool, rows), suspect.judge(pool, rows), suspect.bar
    if sides.n_against < FEWEST_POOLED_ROWS:
        return TOO_FEW
    before, classes = groups.means(reference.correct), Judge.of_classes(pool.own_labels[rows])

    def doubt(trial: Trial) -> str | None:
        if not sides.is_even(trial, bar.evenness):
            return NOTHING_LEFT
        gain = groups.means(trial.correct).min() - before.min()
        sure_gain = gain - groups.errors_of_change(reference.correct, trial.correct)[before.argmin()]
        if sure_gain < bar.least_gain:
            return NO_GAIN
        price = bar.gain_per_price * max(class_score(reference, classes) - class_score(trial, classes), 0)
        if suspect.is_faint:
            given_up = sure_losses(parts, reference.correct, trial.correct).max() if parts else 0
            gain, price = sure_gain, max(price + bar.least_gain, given_up)
        return TOO_DEAR if gain < price else None

    doubts = list(map(doubt, trials))
    return None if None in doubts else max(filter(None, doubts), key=DOUBTS.index)


def is_a_tail(suspect: Suspect, pool: Pool) -> bool:
    """Whether it is a cluster that few rows of some class go against, and yet no crossing. Those are its hard rows."""
    classes, against = codes_of(pool.labels[pool.plainest]), suspect.is_against[pool.plainest]
    least = (np.bincount(classes, against) / np.bincount(classes)).min()
    return bool(suspect.is_faint and can_cross(classes) and least < AGAINST_A_FAINT_CUE)


def sure_losses(parts: Judge, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """What each part's accuracy falls by, less a standard error."""
    return parts.means(before) - parts.means(after) - parts.errors_of_change(before, after)


def may_only_undo(given: Trial, trial: Trial, goes_against: np.ndarray, classes: Judge) -> bool:
    """Whether an inferred cue may be no more than the given model's own decision, which the trial would take away.

    A fine-tuned model's features cluster by what it predicts. The rows against that cue are its mistakes, and any head
    that guesses does better on them. Only doing nearly as well without the cue shows that it was not the evidence.
    """
    chance = 1 / len(classes.sizes)
    before, after = (class_score(one, classes) - chance for one in (given, trial))
    follows_cue = 2 * given.correct[goes_against].sum() < goes_against.sum()
    return bool(follows_cue and after < LEAD_KEPT_WITHOUT_A_SHORTCUT * before)
