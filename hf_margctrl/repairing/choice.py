"""Choosing between trials when the held-out rows are as biased as the training rows.

On such rows a model that uses a shortcut has the best average, so the average cannot choose. An inferred cue can: it
marks the rows that go against it. But honest features have such rows too, so a cue must first prove to be a shortcut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import Groups

ROWS_FOR_A_GROUP, FEWEST_POOLED_ROWS = 30, 10
# Without a true shortcut, the worst group keeps less than this share of the average's lead over chance.
EVENNESS = 0.7
GAIN_PER_PRICE, LEAST_GAIN = 2.0, 0.04
STANDARD_ERRORS_OF_A_WIN = 2.0
LEAD_KEPT_WITHOUT_A_SHORTCUT = 0.9
AS_GOOD, AS_GOOD_AND_CLOSER = 0.003, 0.01


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    is_erm: bool  # or whatever else is the reference
    predictions: np.ndarray  # for each held-out row
    correct: np.ndarray
    cue: int | None = None  # the one that it was adjusted for

    def on_last(self, n_rows: int) -> "Trial":
        return replace(self, predictions=self.predictions[-n_rows:], correct=self.correct[-n_rows:])


class Judge(Groups):
    """The groups by which trials are scored. `keeps_all` is false where some were left out for having too few rows."""

    keeps_all = True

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

        Dealt rows make groups of their own, and stand in for the others where those are few.
        """
        is_dealt = np.zeros(len(labels), dtype=bool) if is_dealt is None else is_dealt
        is_needed = is_dealt | ~is_dealt.any()
        rows, groups, keeps_all = [], [], True
        for number, agrees in enumerate(agreements):
            kinds = 2 * is_dealt + agrees
            own = 4 * labels + kinds
            own = np.where(np.bincount(own)[own] < ROWS_FOR_A_GROUP, kinds, own + 4)
            is_kept = np.bincount(own)[own] >= np.where(is_needed, FEWEST_POOLED_ROWS, ROWS_FOR_A_GROUP)
            rows.append(np.flatnonzero(is_kept))
            groups.append(own[is_kept] * len(agreements) + number)
            keeps_all &= bool(is_kept[is_needed].all())
        if not sum(map(len, rows)):
            return cls.of_classes(labels)
        judge = cls(np.concatenate(rows), np.concatenate(groups), len(labels))
        judge.keeps_all = keeps_all
        return judge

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
    return max((trial for trial in trials if trial.is_erm), key=lambda trial: _class_score(trial, classes, worst))


def about_as_good_as_the_best_erm(trials: Sequence[Trial], classes: Judge) -> list[Trial]:
    bar = _class_score(best_erm(trials, classes), classes) - AS_GOOD
    return [trial for trial in trials if trial.is_erm and _class_score(trial, classes) >= bar]


def is_even(trial: Trial, groups: Judge, classes: Judge) -> bool:
    chance = 1 / len(classes.sizes)
    return bool(groups.means(trial.correct).min() - chance >= EVENNESS * (_class_score(trial, classes) - chance))


def proven_shortcuts(trials: Sequence[Trial], labels: np.ndarray, by_cue: Mapping[int, Judge]) -> list[int]:
    """The cues for which some trial does about equally well in every group, and gains far more than it costs.

    There are none unless one of those gains is large, since most data has some cue that is worth a point or two.
    """
    classes = Judge.of_classes(labels)
    erm = best_erm(trials, classes)

    def surplus(trial: Trial, groups: Judge) -> float:
        before, after = groups.means(erm.correct), groups.means(trial.correct)
        average = _class_score(trial, classes)
        if not groups.keeps_all or not is_even(trial, groups, classes):
            return 0.0
        error = groups.errors_of_change(erm.correct, trial.correct)[before.argmin()]
        price = max(_class_score(erm, classes) - average, 0)
        return after.min() - before.min() - error - GAIN_PER_PRICE * price

    best = {
        cue: max((surplus(trial, groups) for trial in trials if trial.cue == cue), default=0)
        for cue, groups in by_cue.items()
    }
    return [cue for cue in best if best[cue] > 0] if max(best.values(), default=0) > LEAST_GAIN else []


def may_only_undo(given: Trial, trial: Trial, goes_against: np.ndarray, classes: Judge) -> bool:
    """Whether an inferred cue may be no more than the given model's own decision, which the trial would take away.

    A fine-tuned model's features cluster by what it predicts. The rows against that cue are its mistakes, and any head
    that guesses does better on them. Only doing nearly as well without the cue shows that it was not the evidence.
    """
    chance = 1 / len(classes.sizes)
    before, after = (_class_score(one, classes) - chance for one in (given, trial))
    follows_cue = 2 * given.correct[goes_against].sum() < goes_against.sum()
    return bool(follows_cue and after < LEAD_KEPT_WITHOUT_A_SHORTCUT * before)


def decide(
    trials: Sequence[Trial], labels: np.ndarray, given: Judge | None, shortcuts: Sequence[Judge], worst_class: bool
) -> Decision:
    """By the user's groups, else by those of the proven shortcuts, else by class. Ties go to ERM."""
    classes = Judge.of_classes(labels)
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
        reason = "It did best on the held-out rows with and against the shortcut."
        return Decision(ranked[0], ranked[0] if ranked[0].is_erm else erm, reason, scores)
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


def _class_score(trial: Trial, classes: Judge, worst: bool = False) -> float:
    accuracies = classes.means(trial.correct)
    return float(accuracies.min() if worst else accuracies.mean())
