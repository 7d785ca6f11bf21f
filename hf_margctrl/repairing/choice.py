"""Choosing between trials when the held-out rows are as biased as the training rows.

On such rows a model that uses a shortcut has the best average, so the average cannot choose. A cue can: it marks the
rows that go against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import Groups

ROWS_FOR_A_GROUP, FEWEST_POOLED_ROWS = 30, 8
SMOOTHING = 0.3  # of the margins' standard deviation
NOISE = 0.15  # of a score, times the root of its smallest group's size
STANDARD_ERRORS_OF_A_WIN = 2.0
AS_GOOD, AS_GOOD_AND_CLOSER = 0.003, 0.01


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    is_erm: bool  # or whatever else is the reference
    predictions: np.ndarray  # for each held-out row
    correct: np.ndarray
    credit: np.ndarray  # the same, but partial near the boundary, so that a few rows' score does not jump about
    cues: tuple[int, ...] = ()  # the suspects that it was adjusted for

    @classmethod
    def of(cls, name: str, is_erm: bool, logits: np.ndarray, labels: np.ndarray, cues: tuple[int, ...]) -> "Trial":
        leads, predictions = _leads(logits, labels), logits.argmax(axis=1)
        credit = ndtr(leads / (SMOOTHING * leads.std() + 1e-12))
        return cls(name, is_erm, predictions, predictions == labels, credit, cues)

    def on_last(self, n_rows: int) -> "Trial":
        last = slice(-n_rows, None)
        return replace(self, predictions=self.predictions[last], correct=self.correct[last], credit=self.credit[last])


def _leads(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the true class's logit over the next best."""
    others, own = logits.copy(), (np.arange(len(labels)), labels)
    others[own] = -np.inf
    return logits[own] - others.max(axis=1)


class Judge(Groups):
    """The groups by which trials are scored."""

    @classmethod
    def of_classes(cls, labels: np.ndarray) -> "Judge":
        """Rows with the label -1 are left out."""
        return cls(np.flatnonzero(labels >= 0), labels[labels >= 0], len(labels))

    @classmethod
    def of_last_rows(cls, attributes: Attributes, labels: np.ndarray) -> "Judge":
        first = len(labels) - attributes.n_rows
        return cls(first + attributes.rows, attributes.groups(labels[first:]), len(labels))

    @classmethod
    def of_cue(cls, labels: np.ndarray, *agreements: np.ndarray, is_dealt: np.ndarray | None = None) -> "Judge":
        """Each class's rows that agree with a cue, and those that do not. Small groups of one kind are pooled.

        Dealt rows make groups of their own, and stand in for the others where those are few. The label -1 is left out.
        """
        counted = np.flatnonzero(labels >= 0)
        is_dealt = np.zeros(len(counted), dtype=bool) if is_dealt is None else is_dealt[counted]
        is_needed = is_dealt | ~is_dealt.any()
        rows, groups = [], []
        for number, agrees in enumerate(agreements):
            kinds = 2 * is_dealt + agrees[counted]
            own = 4 * labels[counted] + kinds
            own = np.where(np.bincount(own)[own] < ROWS_FOR_A_GROUP, kinds, own + 4)
            is_kept = np.bincount(own)[own] >= np.where(is_needed, FEWEST_POOLED_ROWS, ROWS_FOR_A_GROUP)
            rows.append(counted[is_kept])
            groups.append(own[is_kept] * len(agreements) + number)
        if not sum(map(len, rows)):
            return cls.of_classes(labels)
        return cls(np.concatenate(rows), np.concatenate(groups), len(labels))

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


def best_erm(trials: Sequence[Trial], classes: Judge, worst: bool = False) -> Trial:
    return max((trial for trial in trials if trial.is_erm), key=lambda trial: class_score(trial, classes, worst))


def about_as_good_as_the_best_erm(trials: Sequence[Trial], classes: Judge) -> list[Trial]:
    bar = class_score(best_erm(trials, classes), classes) - AS_GOOD
    return [trial for trial in trials if trial.is_erm and class_score(trial, classes) >= bar]


def score_by(judges: Sequence[Judge], trial: Trial) -> float:
    return min(judge.score(trial.credit) for judge in judges)


def first_of_the_best(trials: Sequence[Trial], judges: Sequence[Judge]) -> Trial:
    """Trials come in the order of what usually works, and a few held-out rows must say much to overrule that."""
    scores = [score_by(judges, trial) for trial in trials]
    bar = max(scores) - NOISE / np.sqrt(min(judge.sizes.min() for judge in judges))
    return next(trial for trial, score in zip(trials, scores, strict=True) if score >= bar)


def decide(
    trials: Sequence[Trial],
    labels: np.ndarray,
    given: Judge | None,
    shortcuts: Sequence[Judge],
    worst_class: bool,
    cues: tuple[int, ...] = (),
) -> Decision:
    """By the user's groups, else by those of the proven shortcuts, which are the suspects `cues`, else by class."""
    classes = Judge.of_classes(labels)
    judges = [given] if given else shortcuts
    scores = {
        trial: score_by(judges, trial) if judges else class_score(trial, classes, worst_class) for trial in trials
    }
    ranked = sorted(trials, key=lambda trial: (-scores[trial], not trial.is_erm))
    erm = next(trial for trial in ranked if trial.is_erm) if given else best_erm(trials, classes, worst_class)
    if given:
        return Decision(ranked[0], erm, "It did best on the validation groups.", scores)
    if shortcuts:
        reason = "It did best on the held-out rows with and against the shortcut."
        rivals = (trial for trial in trials if set(trial.cues) <= set(cues))
        chosen = first_of_the_best(sorted(rivals, key=lambda trial: (trial.cues != cues, not trial.is_erm)), shortcuts)
        return Decision(chosen, chosen if chosen.is_erm else erm, reason, scores)
    errors = classes.errors_of_change(erm.correct, ranked[0].correct)
    error = errors.max() if worst_class else np.linalg.norm(errors) / len(errors)
    rule = "worst-class" if worst_class else "label-balanced"
    if scores[ranked[0]] - scores[erm] > STANDARD_ERRORS_OF_A_WIN * error:
        return Decision(ranked[0], erm, f"It had the best held-out {rule} accuracy.", scores)
    return Decision(erm, erm, f"No shortcut was proven, and nothing clearly beat its held-out {rule} accuracy.", scores)


def decide_repair(trials: Sequence[Trial], judges: Sequence[Judge], needs_clear_win: bool) -> Decision:
    """The first trial is the given model, and each later one is further from it. The closest that does as well wins."""
    given = trials[0]
    scores = {trial: min(judge.score(trial.correct) for judge in judges) for trial in trials}
    rivals = trials if needs_clear_win else trials[1:]
    bar = max(scores[trial] for trial in rivals) - AS_GOOD_AND_CLOSER
    chosen = next(trial for trial in rivals if scores[trial] >= bar)
    judge = min(judges, key=lambda judge: judge.score(given.correct))
    before, after = judge.means(given.correct), judge.means(chosen.correct)
    error = judge.errors_of_change(given.correct, chosen.correct)[before.argmin()]
    if needs_clear_win and after.min() - before.min() <= STANDARD_ERRORS_OF_A_WIN * error:
        return Decision(given, given, "No repair did clearly better on the held-out rows.", scores)
    return Decision(chosen, given, "It is the smallest change of those that did best on the held-out rows.", scores)


def class_score(trial: Trial, classes: Judge, worst: bool = False) -> float:
    accuracies = classes.means(trial.correct)
    return float(accuracies.min() if worst else accuracies.mean())
