"""Candidate models, and the choice among them when the held-out rows are as biased as the training rows.

On such rows a model that uses a shortcut has the best average, so the average cannot choose. Counter-examples can.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import ndtr

from hf_margctrl.metrics.groups import Groups
from hf_margctrl.metrics.intervals import Z_95
from hf_margctrl.models.linear.probes import Fit
from hf_margctrl.shortcuts.attributes import Attribute
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.pool import Pool
from hf_margctrl.shortcuts.problem import ADDED, VALIDATION, Problem
from hf_margctrl.shortcuts.rules import AS_GOOD, FEWEST_COUNTER_EXAMPLES, ROWS_FOR_A_GROUP

SMOOTHING = 0.3  # of the margins' standard deviation


@dataclass(frozen=True)
class Cure:
    edited: tuple[Cue, ...] = ()  # removed where that can be done, and else randomised
    adjusted: tuple[Attribute, ...] = ()
    adds_rows: bool = False  # the user's counter-examples

    @property
    def expert(self) -> Attribute | None:
        """The one that has a model of its own, if any."""
        return next((attribute for attribute in self.adjusted if attribute.log_odds is not None), None)

    def __bool__(self) -> bool:
        return bool(self.edited or self.adjusted or self.adds_rows)


@dataclass(frozen=True)
class Setting:
    penalty: float
    cure: Cure = Cure()
    strength: float = 1.0  # of the adjustment
    rows: Literal["real", "copies", "both"] = "real"
    loss: Literal["erm", "sd"] = "erm"
    balanced: bool = True
    kept: float = 1.0  # of a given head's logits. Less leaves its answers as they are, but easier to outweigh


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate model, by what it predicts for the rows of its pool when it has not seen them."""

    name: str
    pool: Pool
    setting: Setting
    predictions: np.ndarray
    credit: np.ndarray  # for being right, but partial near the boundary, so that a few rows' score does not jump about
    is_reference: bool = False  # ERM, or the model that was given
    is_whole: bool = False  # more than its head was trained, so it has predicted the validation rows alone
    fit: Fit | None = None  # of its head, unless that is as it was given

    @classmethod
    def of(cls, name: str, pool: Pool, setting: Setting, logits: np.ndarray, **more: Any) -> "Trial":
        others, true = logits.copy(), (np.arange(len(logits)), pool.labels)
        others[true] = -np.inf
        leads = logits[true] - others.max(axis=1)
        spread = leads[leads != 0].std() if leads.any() else 0
        return cls(name, pool, setting, logits.argmax(axis=1), ndtr(leads / (SMOOTHING * spread + 1e-12)), **more)

    @property
    def correct(self) -> np.ndarray:
        return self.predictions == self.pool.labels


class ScoredGroups(Groups):
    """Groups by which trials are scored. Rows with the label -1 are left out."""

    has_sides = False  # the odd ids are counter-examples
    share_of_worst = 0.5  # in a score. Halfway between the worst group and the mean is steadier than the worst alone

    @classmethod
    def of_classes(cls, labels: np.ndarray) -> "ScoredGroups":
        return cls(np.flatnonzero(labels >= 0), labels[labels >= 0], len(labels))

    @classmethod
    def of_sides(cls, labels: np.ndarray, is_against: np.ndarray) -> "ScoredGroups | None":
        """Each class's counter-examples, and its other rows. Small groups of a side are pooled. None if too few."""
        rows = np.flatnonzero(labels >= 0)
        sides = is_against[rows].astype(np.int64)
        groups = 2 * labels[rows] + sides
        groups = np.where(np.bincount(groups)[groups] < ROWS_FOR_A_GROUP, sides, groups + 2)
        is_kept = np.bincount(groups)[groups] >= FEWEST_COUNTER_EXAMPLES
        scored = cls(rows[is_kept], groups[is_kept], len(labels))
        scored.has_sides = True
        return scored if len(np.unique(sides[is_kept])) == 2 else None

    def score(self, correct: np.ndarray) -> float:
        accuracies = self.means(correct)
        return float(self.share_of_worst * accuracies.min() + (1 - self.share_of_worst) * accuracies.mean())

    def errors_of_change(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The standard error of each group's change in accuracy, as if one more row had changed."""
        shared = min(len(before), len(after))
        changed = (self.sums(before[:shared] != after[:shared]) + 1) / (self.sizes + 1)
        return np.sqrt((changed - np.square(self.means(after) - self.means(before))).clip(0) / self.sizes)

    def clear_gain(self, before: Trial, after: Trial, in_the_worst: bool) -> float:
        """In the worst group, or in the mean of groups. It is 0 where chance could explain it."""
        old, new, errors = (
            self.means(before.correct),
            self.means(after.correct),
            self.errors_of_change(before.correct, after.correct),
        )
        gain, error = (
            (new.min() - old.min(), errors[old.argmin()])
            if in_the_worst
            else ((new - old).mean(), np.linalg.norm(errors) / len(errors))
        )
        return float(gain) if gain > Z_95 * error else 0.0


def real_labels(pool: Pool, validation_only: bool = False) -> np.ndarray:
    """With -1 for copies, for added rows, and for any rows that a whole model has trained on."""
    return np.where(
        pool.is_copy | (pool.roles != VALIDATION if validation_only else pool.roles == ADDED), -1, pool.labels
    )


def classes_of(pool: Pool, validation_only: bool = False) -> ScoredGroups:
    """Scored by the run's own rule."""
    classes = ScoredGroups.of_classes(real_labels(pool, validation_only))
    classes.share_of_worst = float(pool.problem.by_worst_class)
    return classes


def given_groups(problem: Problem) -> ScoredGroups | None:
    if not problem.groups or not len(problem.groups.rows):
        return None
    first = problem.sample.size - problem.groups.n_rows
    return ScoredGroups(first + problem.groups.rows, problem.groups.groups(problem.labels[first:]), problem.sample.size)


def groups_against(attribute: Attribute, pool: Pool, validation_only: bool = False) -> ScoredGroups | None:
    labels = real_labels(pool, validation_only)[: len(attribute.labels)]
    return ScoredGroups.of_sides(
        labels if attribute.is_clear is None else np.where(attribute.is_clear, labels, -1), attribute.is_against
    )


def groups_for(cure: Cure, pool: Pool, validation_only: bool = False) -> list[ScoredGroups]:
    """The user's groups and the cure's own. Copies stand in for real counter-examples only where those are few.

    Added rows choose nothing, so that they can still bear witness in the verdict.
    """
    given, labels = given_groups(pool.problem), real_labels(pool, validation_only)
    if given and not (pool.problem.named or cure.adds_rows):
        return [given]
    groups = [groups_against(attribute, pool, validation_only) for attribute in cure.adjusted]
    if pool.copies and not has_many_counter_examples(cure):
        is_counted = pool.is_copy & (labels[pool.origins] >= 0)
        groups.append(ScoredGroups.of_sides(np.where(is_counted, pool.labels, -1), pool.is_against))
    return list(filter(None, [given, *groups])) or [classes_of(pool, validation_only)]


def has_many_counter_examples(cure: Cure) -> bool:
    return any(attribute.is_against.sum() >= 2 * ROWS_FOR_A_GROUP for attribute in cure.adjusted)


def score_by(groups: Sequence[ScoredGroups], trial: Trial) -> float:
    return min(scored.score(trial.credit) for scored in groups)


def side_accuracies(groups: ScoredGroups, trial: Trial) -> list[float]:
    """Of the other rows, and of the counter-examples. Groups with no sides have one figure."""
    accuracies, sides = groups.means(trial.correct), groups.ids % 2 * groups.has_sides
    return [float(accuracies[sides == side].mean()) for side in np.unique(sides)]


def first_of_the_best(trials: Sequence[Trial], groups: Sequence[ScoredGroups]) -> Trial:
    """Trials come in the order of what usually works, and a few held-out rows must say much to overrule that."""
    scores = [score_by(groups, trial) for trial in trials]
    bar = max(scores) - AS_GOOD * 0.5 / np.sqrt(min(scored.sizes.min() for scored in groups))
    return next(trial for trial, score in zip(trials, scores, strict=True) if score >= bar)


def without_harm(trials: Sequence[Trial], groups: Sequence[ScoredGroups]) -> list[Trial]:
    """Those that the adjusted cues no longer harm, at no clear cost to the worst group.

    A given model may have learnt the counter-examples by heart, which flatters the heads that stay close to it.
    """
    best = first_of_the_best(trials, groups)
    return [
        trial
        for trial in trials
        if not any(attribute.harms(trial.correct) for attribute in trial.setting.cure.adjusted)
        and not any(scored.clear_gain(trial, best, in_the_worst=True) for scored in groups)
    ]


def class_score(trial: Trial, validation_only: bool = False) -> float:
    return classes_of(trial.pool, validation_only).score(trial.correct)


def best_reference(trials: Sequence[Trial], validation_only: bool = False) -> Trial:
    references = [trial for trial in trials if trial.is_reference]
    if given := given_groups(references[0].pool.problem):
        return max(references, key=lambda trial: score_by([given], trial))
    return max(references, key=lambda trial: class_score(trial, validation_only))
