"""Choosing between trials when the held-out rows are as biased as the training rows.

On such rows a model that uses a shortcut has the best average, so the average cannot choose. An inferred cue can: it
marks the rows that go against it. But honest features have such rows too, so a cue must first prove to be a shortcut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hf_margctrl.metrics.attributes import Attributes

ROWS_FOR_A_GROUP, FEWEST_POOLED_ROWS = 30, 10
# Without a true shortcut, the worst group keeps less than this share of the average's lead over chance.
EVENNESS = 0.7
GAIN_PER_PRICE, LEAST_GAIN = 2.0, 0.04
STANDARD_ERRORS_OF_A_WIN = 2.0
AS_GOOD = 0.003


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    is_erm: bool
    predictions: np.ndarray  # for each held-out row
    correct: np.ndarray
    cue: int | None = None  # the one that it was adjusted for

    def on_last(self, n_rows: int) -> "Trial":
        return replace(self, predictions=self.predictions[-n_rows:], correct=self.correct[-n_rows:])


class Groups:
    """Sets of rows, which may overlap or leave rows out."""

    def __init__(self, rows: np.ndarray, groups: np.ndarray, n_rows: int) -> None:
        numbers = np.unique(groups, return_inverse=True)[1]
        self.sizes = np.bincount(numbers)
        self._members = sparse.csr_array((np.ones(len(rows)), (numbers, rows)), (len(self.sizes), n_rows))

    @classmethod
    def of_classes(cls, labels: np.ndarray) -> "Groups":
        return cls(np.arange(len(labels)), labels, len(labels))

    @classmethod
    def of_last_rows(cls, attributes: Attributes, labels: np.ndarray) -> "Groups":
        first = len(labels) - attributes.n_rows
        return cls(first + attributes.rows, attributes.groups(labels[first:]), len(labels))

    @classmethod
    def of_cue(cls, labels: np.ndarray, agrees: np.ndarray) -> "Groups":
        """Each class's rows that agree with the cue, and those that do not. Small groups of one kind are pooled."""
        groups = 2 * labels + agrees
        groups = np.where(np.bincount(groups)[groups] < ROWS_FOR_A_GROUP, agrees.astype(int), groups + 2)
        kept = np.flatnonzero(np.bincount(groups)[groups] >= FEWEST_POOLED_ROWS)
        return cls(kept, groups[kept], len(labels)) if len(kept) else cls.of_classes(labels)

    @property
    def is_whole(self) -> bool:
        return self.sizes.sum() >= self._members.shape[1]

    def means(self, values: np.ndarray) -> np.ndarray:
        return self._members @ values.astype(np.float64) / self.sizes

    def score(self, correct: np.ndarray) -> float:
        """Halfway between the worst group and the mean of groups, which is steadier than the worst alone."""
        accuracies = self.means(correct)
        return float(accuracies.min() + accuracies.mean()) / 2

    def errors_of_change(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The standard error of each group's change in accuracy, as if one more row had changed."""
        changed = (self.means(before != after) * self.sizes + 1) / (self.sizes + 1)
        return np.sqrt((changed - np.square(self.means(after) - self.means(before))).clip(0) / self.sizes)


@dataclass(frozen=True)
class Decision:
    chosen: Trial
    erm: Trial
    reason: str
    scores: dict[Trial, float]  # by the measure that chose


def best_erm(trials: Sequence[Trial], classes: Groups, worst: bool = False) -> Trial:
    return max((trial for trial in trials if trial.is_erm), key=lambda trial: _class_score(trial, classes, worst))


def about_as_good_as_the_best_erm(trials: Sequence[Trial], classes: Groups) -> list[Trial]:
    bar = _class_score(best_erm(trials, classes), classes) - AS_GOOD
    return [trial for trial in trials if trial.is_erm and _class_score(trial, classes) >= bar]


def proven_shortcuts(trials: Sequence[Trial], labels: np.ndarray, by_cue: Mapping[int, Groups]) -> list[int]:
    """The cues for which some trial does about equally well in every group, and gains far more than it costs.

    There are none unless one of those gains is large, since most data has some cue that is worth a point or two.
    """
    classes = Groups.of_classes(labels)
    erm, chance = best_erm(trials, classes), 1 / len(classes.sizes)

    def surplus(trial: Trial, groups: Groups) -> float:
        before, after = groups.means(erm.correct), groups.means(trial.correct)
        average = _class_score(trial, classes)
        if not groups.is_whole or after.min() - chance < EVENNESS * (average - chance):
            return 0.0
        error = groups.errors_of_change(erm.correct, trial.correct)[before.argmin()]
        price = max(_class_score(erm, classes) - average, 0)
        return after.min() - before.min() - error - GAIN_PER_PRICE * price

    best = {
        cue: max((surplus(trial, groups) for trial in trials if trial.cue == cue), default=0)
        for cue, groups in by_cue.items()
    }
    return [cue for cue in best if best[cue] > 0] if max(best.values(), default=0) > LEAST_GAIN else []


def decide(
    trials: Sequence[Trial], labels: np.ndarray, given: Groups | None, shortcuts: Sequence[Groups], worst_class: bool
) -> Decision:
    """By the user's groups, else by those of the proven shortcuts, else by class. Ties go to ERM."""
    classes = Groups.of_classes(labels)
    judges = [given] if given else shortcuts
    scores = {
        trial: min(groups.score(trial.correct) for groups in judges)
        if judges
        else _class_score(trial, classes, worst_class)
        for trial in trials
    }
    ranked = sorted(trials, key=lambda trial: (-scores[trial], not trial.is_erm))
    erm = next(trial for trial in ranked if trial.is_erm) if given else best_erm(trials, classes, worst_class)
    if given:
        return Decision(ranked[0], erm, "It did best on the validation groups.", scores)
    if shortcuts:
        reason = "A shortcut was inferred, and this did best on the held-out rows with and against it."
        return Decision(ranked[0], ranked[0] if ranked[0].is_erm else erm, reason, scores)
    errors = classes.errors_of_change(erm.correct, ranked[0].correct)
    error = errors.max() if worst_class else np.linalg.norm(errors) / len(errors)
    rule = "worst-class" if worst_class else "label-balanced"
    if scores[ranked[0]] - scores[erm] > STANDARD_ERRORS_OF_A_WIN * error:
        return Decision(ranked[0], erm, f"It had the best held-out {rule} accuracy.", scores)
    return Decision(erm, erm, f"No shortcut was proven, and nothing clearly beat its held-out {rule} accuracy.", scores)


def _class_score(trial: Trial, classes: Groups, worst: bool = False) -> float:
    accuracies = classes.means(trial.correct)
    return float(accuracies.min() if worst else accuracies.mean())
