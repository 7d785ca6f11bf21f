"""The search behind `auto` and `repair`: audit a plain head, give each shortcut its strongest cure, and choose."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.acceptance import NO_GAIN, NOT_TRIED, ONLY_YOU_KNOW, TOO_FEW, objection, objection_to_trying
from hf_margctrl.shortcuts.attributes import Attribute, attribute_of, inferred_attributes, joint_attribute
from hf_margctrl.shortcuts.budget import Budget
from hf_margctrl.shortcuts.clusters import MOST_VALUES
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.columns import ColumnCue, column_of
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.heads import first_setting, fit_head, given_head, rounded
from hf_margctrl.shortcuts.measure import Measured, Scope, all_kinds, measure_cues
from hf_margctrl.shortcuts.pool import Pool, logits_by
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.problem import Problem
from hf_margctrl.shortcuts.reliance import reliance_on
from hf_margctrl.shortcuts.rules import FEWEST_COUNTER_EXAMPLES, LEAD_KEPT, LEAST_AVAILABILITY, LEAST_EFFECT, MOST
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import share_explained, share_in_common
from hf_margctrl.shortcuts.trials import (
    Cure,
    ScoredGroups,
    Setting,
    Trial,
    best_reference,
    class_score,
    classes_of,
    first_of_the_best,
    given_groups,
    groups_against,
    groups_for,
    has_many_counter_examples,
    score_by,
    side_accuracies,
    without_harm,
)

# In the order of trying, so that a small budget already spans the range.
PENALTIES = (3e-3, 3e-2, 3e-4, 0.3, 1e-2, 1e-3, 0.1, 1e-4, 3e-5, 1.0, 1e-5, 3e-6, 3.0)
PLAIN_SETTINGS = [
    Setting(penalty, balanced=balanced)
    for penalties in (PENALTIES[:4], PENALTIES[4:])
    for balanced in (True, False)
    for penalty in penalties
]
ROUNDS, ROUNDS_BEFORE_THE_AUDIT = len(PLAIN_SETTINGS), 6
# On the distance from a given head, the closest first.
REPAIR_PENALTIES = (1.0, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
PENALTY_STEP, STRENGTH_STEP, MOST_STEPS, SOFTENED = 4.0, 1.17, 4, 0.1


@dataclass
class Left:
    """A cue that stays in, with the reason."""

    found: Measured | Attribute
    why: str
    trial: Trial | None = None  # the best without it, if there was any


class Search:
    """After `run`, `best` is the model to keep and `reference` the one that it had to beat."""

    def __init__(self, problem: Problem, budget: Budget, on_trial: Callable[[], object] = lambda: None) -> None:
        self.problem, self.budget, self._on_trial = problem, budget, on_trial
        self.trials: list[Trial] = []
        self.finalists: list[Trial] = []  # where whole models were trained
        self.left: list[Left] = []
        self.cure = Cure()  # all that was named or accepted, though a repair may have had no need of it
        self.cured: Trial | None = None  # the best head with that cure
        self.attributes: list[Attribute] = []  # of those cues, whether they were adjusted for or not
        self._pools: dict[tuple[Cue, ...], Pool] = {}
        self._seconds_a_fit = 0.0

    def run(self) -> None:
        problem = self.problem
        if problem.is_repair:
            self.trials.append(given_head(self._pool(())))
        self._fit_plain_heads(ROUNDS_BEFORE_THE_AUDIT)
        self.best = self.reference = self.plain = best_reference(self.trials)
        self._cure_what_was_named()
        findings = self._findings() if self._is_worth_searching() else None
        if findings is not None:
            edits = [found for found in findings if problem.can_edit(found.cue)]
            for kind in dict.fromkeys(found.cue.kind for found in edits if not found.cue.is_lossy):
                self._try_edits([found for found in edits if found.cue.kind == kind])
        self._adjust_for_what_edits_left()
        if findings is not None:
            self._try_adjustments([found for found in findings if not problem.can_edit(found.cue)])
            if not has_many_counter_examples(self.cure):  # which teach more than damaged copies
                self._try_edits([found for found in edits if found.cue.is_lossy])
        self._conclude()

    def has_harm_left(self) -> bool:
        """Whether the best head still does far worse where the cue goes against the class."""
        if not self.cured or not self.cured.fit:
            return False
        pool, chance = self.cured.pool, 1 / self.problem.n_classes
        sides = (side_accuracies(groups, self.best) for groups in groups_for(self.cure, pool) if groups.has_sides)
        return any(against - chance < (1 - LEAD_KEPT) * (others - chance) for others, against in sides)

    def choose_among_whole_models(self, trials: Sequence[Trial], doubtful: Left | None) -> None:
        """On the validation rows, which are all that they have not seen. The best head competes too."""
        head, others = self.best, [trial for trial in trials if not trial.is_reference]
        if not self.problem.is_repair:
            self.reference = best_reference(trials, validation_only=True)
            head = replace(head, name=f"The head alone: {head.name}", is_reference=False)
        self.finalists = list(dict.fromkeys([self.reference, head, *trials]))
        if doubtful and doubtful.trial:
            cure, is_spurious = (
                doubtful.trial.setting.cure,
                bool(doubtful.found.cue and doubtful.found.cue.is_spurious(self.problem.sample)),
            )
            against = groups_against(cure.adjusted[-1], doubtful.trial.pool, True) if cure.adjusted else None
            if objection(self.reference, others, against, is_spurious=is_spurious, validation_only=True):
                others = []
            else:
                self.cure, self.attributes = cure, list(cure.adjusted)
                self.left = [left for left in self.left if left.trial is not doubtful.trial]
                self.best = first_of_the_best(others, groups_for(cure, others[0].pool, True))
                return
        if self.cure:
            best = first_of_the_best([head, *others], groups := groups_for(self.cure, head.pool, True))
            is_proven = not head.is_reference or any(
                scored.clear_gain(head, best, in_the_worst=True) for scored in groups
            )
            self.best = best if is_proven else self.best
        else:
            self.best = clear_winner(self.reference, [head, *others], validation_only=True)

    def _conclude(self) -> None:
        """Where nothing was cured, margin control has its turn. ERM always gets as many trials as the others had."""
        problem = self.problem
        if not (self.cure or problem.is_repair or problem.named is not None):
            penalties = (self.reference.setting.penalty / times for times in (1, 10))
            controlled = [trial for penalty in penalties if (trial := self._fit(Setting(penalty, loss="sd")))]
        else:
            controlled = []
        self._fit_plain_heads(sum(not trial.is_reference for trial in self.trials))
        self.reference = best_reference(self.trials)
        if self.best.is_reference:
            self.best = clear_winner(self.reference, controlled)

    # Finding.

    def _is_worth_searching(self) -> bool:
        """Beside named cues, only for others that go with them, and so with the class."""
        if self.problem.named is None:
            return True
        return self.problem.is_labelled and bool(self._named_values)

    def _findings(self) -> list[Measured]:
        problem, rows = self.problem, self.problem.sample.rows_to_search(self.problem.seed)
        sample, kinds = problem.sample.select(rows), set(all_kinds()) - {"slice"}

        def is_wanted(cue: Cue) -> bool:
            if any(_covers(named, cue, sample) for named in problem.named or ()):
                return False
            if any(_covers(cue, spared, sample) for spared in problem.spared):  # its cure would take that along
                return False
            return problem.named is None or self._goes_with_named(_values_or_guesses(cue, sample), rows)

        scope = Scope(
            spared=problem.spared, kinds=kinds, is_wanted=is_wanted, is_precise=problem.is_repair, seed=problem.seed
        )
        self.audited = sample, self._predictor().select(rows)
        measured, _ = measure_cues(*self.audited, scope)
        findings = []
        for found in (found for found in measured if not (found.reason or found.is_superseded)):
            if why := objection_to_trying(found, sample, problem.is_repair):
                self.left.append(Left(found, why))
            else:
                findings.append(found)
        return findings

    def _predictor(self) -> Predictor:
        """The plain model, which answers for each row by the head that has not seen it."""
        problem, fit, pool = self.problem, self.plain.fit, self.plain.pool

        def classify(rows: np.ndarray, inputs: list[Inputs]) -> Predicted:
            assert problem.features_of
            features = problem.features_of(inputs, ())
            heads, folds = (
                (fit.fold_heads, pool.probes.folds[rows]) if fit else (np.array([problem.given_head]), 0 * rows)
            )
            logits = np.stack([logits_by(head, features) for head in heads])
            return Predicted.of(logits[folds, np.arange(len(rows))])

        said = Predicted.of(fit.held_out if fit else pool.given_logits)
        names = problem.sample.label_names
        return Predictor(said.classes, names, classify if problem.features_of else None, said, problem.most_tokens)

    @cached_property
    def _named_values(self) -> list[np.ndarray]:
        """Of the named cues that tell of the class."""
        sample, known = self.problem.sample, {attribute.cue: attribute for attribute in self.attributes}
        values = [attribute.values for attribute in self.attributes if attribute.tells_of_the_class]
        others = (cue.availability(sample, self.problem.labels) for cue in self.problem.named or () if cue not in known)
        return values + [availability.guesses for availability in others if availability.is_clear()]

    def _goes_with_named(self, values: np.ndarray, rows: np.ndarray) -> bool:
        return any(share_in_common(values, named[rows]) >= LEAST_AVAILABILITY for named in self._named_values)

    # Curing.

    def _cure_what_was_named(self) -> None:
        problem, named = self.problem, self.problem.named or ()
        edited = tuple(filter(problem.can_edit, named))
        self.attributes = list(
            filter(None, (attribute_of(cue, self._pool(edited)) for cue in named if problem.is_labelled))
        )
        adjusted = tuple(attribute for attribute in self.attributes if attribute.cue not in edited)
        if cure := Cure(edited, adjusted, problem.has_added_rows):
            self._accept(cure, self._first_trials(cure, is_owed=True))

    def _try_edits(self, findings: Sequence[Measured]) -> None:
        """Those of one kind go together, as the tags of several classes must."""
        sample = self.problem.sample
        for is_spurious in (True, False):
            if not (alike := [found for found in findings if found.cue.is_spurious(sample) == is_spurious]):
                continue
            cure = replace(self.cure, edited=(*self.cure.edited, *(found.cue for found in alike)))
            attributes = list(filter(None, (attribute_of(found.cue, self._pool(())) for found in alike)))
            if attributes[1:] and cure.edited[-1].kind not in ("family", "phrases"):
                attributes = [joint_attribute(attributes)]
            against = None if is_spurious else groups_against(attributes[0], self._pool(()))
            if self._try(alike, cure, against, is_spurious):
                self.attributes += attributes

    def _adjust_for_what_edits_left(self) -> None:
        """A word may stand for a topic, and a column have proxies."""
        for attribute in sorted(self.attributes, key=self._left_unexplained):
            if (
                attribute not in self.cure.adjusted
                and attribute.tells_of_the_class
                and attribute.harms(self.best.correct)
            ):
                cure = replace(self.cure, adjusted=(*self.cure.adjusted, attribute))
                groups, trials = groups_against(attribute, self.best.pool), self._first_trials(cure)
                if groups and any(groups.clear_gain(self.best, trial, in_the_worst=True) for trial in trials):
                    self._accept(cure, trials)

    def _left_unexplained(self, attribute: Attribute) -> float:
        """The cue that tells most of the label goes first, since a weaker one may be only a side of it."""
        return 1 - share_explained(self.problem.labels, attribute.values)

    def _try_adjustments(self, findings: Sequence[Measured]) -> None:
        problem, pool = self.problem, self._pool(self.cure.edited)
        if not problem.is_labelled:
            self.left += [Left(found, ONLY_YOU_KNOW) for found in findings]
            return
        offered: list[tuple[Attribute, Measured | Attribute]] = [
            (attribute, found)
            for found in findings
            if (attribute := attribute_of(_widest(found.cue, problem.sample), pool))
        ]
        every_row = problem.sample.every_row
        offered += [
            (attribute, attribute)
            for attribute in inferred_attributes(pool)
            if not self._is_spared(attribute)
            and (problem.named is None or self._goes_with_named(attribute.values, every_row))
        ]
        offered.sort(key=lambda entry: self._left_unexplained(entry[0]))
        for attribute, found in offered:
            if any(self._repeats(attribute, other) for other in self.cure.adjusted):
                continue
            if not attribute.harms(self.best.correct) and attribute.is_against.sum() >= FEWEST_COUNTER_EXAMPLES:
                self.left += [Left(found, NO_GAIN)] * isinstance(found, Measured)
                continue
            is_spurious = bool(attribute.cue and attribute.cue.is_spurious(problem.sample))
            if problem.sample.is_pairs and not groups_against(attribute, pool):  # an adjustment would change nothing
                self.left.append(Left(found, TOO_FEW))
                continue
            cure = replace(self.cure, adjusted=(*self.cure.adjusted, attribute))
            if self._try([found], cure, groups_against(attribute, pool), is_spurious):
                self.attributes.append(attribute)

    def _repeats(self, attribute: Attribute, other: Attribute) -> bool:
        """Two inferred cues are taken for one, since a guess leaves traces of itself."""
        is_shared = share_in_common(attribute.values, other.values, self.problem.labels) >= MOST
        return (is_shared or (attribute.is_guessed and other.is_guessed)) and not self.problem.groups

    def _is_spared(self, attribute: Attribute) -> bool:
        spared = (_values_or_guesses(cue, self.problem.sample) for cue in self.problem.spared)
        return any(share_in_common(attribute.values, values, self.problem.labels) >= MOST for values in spared)

    def _try(
        self, found: Sequence[Measured | Attribute], cure: Cure, against: ScoredGroups | None, is_spurious: bool
    ) -> bool:
        trials = self._first_trials(cure) if is_spurious or against else []
        if not trials:
            why: str | None = NOT_TRIED if is_spurious or against else TOO_FEW
        else:
            why = objection(self.best, trials, against, is_spurious=is_spurious)
        if why:
            self.left += [Left(candidate, why, next(iter(trials), None)) for candidate in found]
        else:
            self._accept(cure, trials)
        return not why

    def _accept(self, cure: Cure, trials: list[Trial]) -> None:
        groups, self.cure = groups_for(cure, self._pool(cure.edited)), cure
        if not (self.problem.is_repair or cure.expert) and (cure.edited or cure.adjusted):
            trials = trials + list(self._tuning(trials, groups))
        if self.problem.is_repair:
            trials = without_harm(trials, groups) or trials
        self.best = self.cured = first_of_the_best(trials, groups)
        if self.problem.is_repair and not self._is_worth_a_new_head(cure, groups):
            self.best = self._untouched(cure)

    # Fitting.

    def _first_trials(self, cure: Cure, is_owed: bool = False) -> list[Trial]:
        """Enough to tell whether the cure can work. One that `is_owed` gets a trial whatever the budget."""
        pool = self._pool(cure.edited)
        if self.problem.is_repair and not self._may_need_a_new_head(cure):
            return [self._untouched(cure)]
        first = first_setting(cure, pool)
        settings = [first]
        if self.problem.is_repair and (cure.edited or cure.adjusted):
            settings = [replace(first, penalty=penalty) for penalty in REPAIR_PENALTIES]
            # A few counter-examples cannot outweigh a head that is sure of its shortcut.
            settings += [replace(setting, kept=SOFTENED) for setting in settings[:4] if cure.adjusted]
        elif cure.expert:
            return self._evened(first, cure.expert, is_owed)
        elif cure.adjusted:
            # What is left of a loud cue drowns the evidence in a head that is held too small.
            settings += [replace(first, penalty=rounded(first.penalty / PENALTY_STEP**2))]
            settings += [replace(first, strength=STRENGTH_STEP)] * cure.adjusted[-1].is_guessed
            settings += [replace(first, rows=rows) for rows in ("real", "copies") if pool.is_lossy]
        trials = (self._fit(setting, is_owed and setting is settings[0]) for setting in settings)
        return list(filter(None, trials))

    def _evened(self, setting: Setting, expert: Attribute, is_owed: bool) -> list[Trial]:
        """A model of the cue alone is less sure than the head becomes, so it counts for more while that helps."""
        kept: list[Trial] = []
        against = np.flatnonzero(expert.is_against)
        for step in range(2 * MOST_STEPS):
            trial = self._fit(replace(setting, strength=round(STRENGTH_STEP**step, 2)), is_owed and not kept)
            if not trial or (kept and trial.credit[against].mean() <= kept[0].credit[against].mean()):
                break
            kept = [trial]
            if not expert.harms(trial.correct):
                break
        return kept

    def _tuning(self, trials: Sequence[Trial], groups: Sequence[ScoredGroups]) -> Iterator[Trial]:
        """From the best so far, along the strength and then the penalty, for as long as that gains."""
        tried = list(trials)
        for times, stronger in [(1, STRENGTH_STEP), (PENALTY_STEP, 1), (1 / PENALTY_STEP, 1), (1, 1 / STRENGTH_STEP)]:
            last = max(tried, key=lambda trial: score_by(groups, trial))
            for _ in range(MOST_STEPS if stronger == 1 or last.setting.cure.adjusted else 0):
                start = last.setting
                moved = replace(
                    start, penalty=rounded(start.penalty * times), strength=round(start.strength * stronger, 2)
                )
                if any(_is_near(moved, trial.setting) for trial in tried) or not (trial := self._fit(moved)):
                    break
                yield trial
                tried.append(trial)
                if score_by(groups, trial) <= score_by(groups, last):
                    break
                last = trial

    def _may_need_a_new_head(self, cure: Cure) -> bool:
        """A repair changes no more than it must, so that the model keeps what it knew of other inputs."""
        pool = self._pool(cure.edited)
        if cure.adjusted or cure.adds_rows:
            return True
        loss = classes_of(pool).clear_gain(self._untouched(cure), self.reference, in_the_worst=False)
        sample, predictor = self.problem.sample, self._predictor()
        measured = (reliance_on(cue, sample, predictor, self.problem.seed, is_check=False) for cue in pool.randomised)
        return loss >= LEAST_EFFECT or any(reliance.is_clear(1) for edits in measured for reliance in edits)

    def _is_worth_a_new_head(self, cure: Cure, groups: Sequence[ScoredGroups]) -> bool:
        untouched = self._untouched(cure)
        if cure.adds_rows or not cure.adjusted:
            return cure.adds_rows or score_by(groups, self.best) > score_by(groups, untouched)
        return any(scored.clear_gain(untouched, self.best, in_the_worst=True) for scored in groups)

    def _untouched(self, cure: Cure) -> Trial:
        pool = self._pool(cure.edited)
        if not (trial := next((trial for trial in self.trials if trial.pool is pool and not trial.fit), None)):
            self.trials.append(trial := given_head(pool))
        return trial

    def _fit_plain_heads(self, most: int) -> None:
        n_fitted = sum(trial.is_reference for trial in self.trials)
        for setting in PLAIN_SETTINGS[n_fitted : min(most, self.budget.rounds)] if not self.problem.is_repair else ():
            is_before_the_others = len(self.trials) == sum(trial.is_reference for trial in self.trials)
            if not self.trials or not is_before_the_others or self.budget.has_time(self._seconds_a_fit, 0.25):
                self._timed(setting, 0.4)

    def _fit(self, setting: Setting, is_owed: bool = False) -> Trial | None:
        """None once the budget is spent. Time is kept for ERM to have as many trials."""
        n_references = sum(trial.is_reference for trial in self.trials)
        n_others, is_repair = len(self.trials) - n_references, self.problem.is_repair
        n_fits = 1 + (0 if is_repair else max(n_others + 1 - n_references, 0))
        has_room = (is_repair or n_others < self.budget.rounds) and self.budget.has_time(n_fits * self._seconds_a_fit)
        return self._timed(setting, 1.0) if is_owed or has_room or not n_others else None

    def _timed(self, setting: Setting, share_of_time: float) -> Trial:
        pool = self._pool(setting.cure.edited)
        pool.probes  # noqa: B018 - the backbone's pass is no part of a fit
        started = time.monotonic()
        self.trials.append(trial := fit_head(pool, setting, self.budget.deadline(share_of_time)))
        self._seconds_a_fit = time.monotonic() - started
        self._on_trial()
        return trial

    def _pool(self, cues: tuple[Cue, ...]) -> Pool:
        if cues not in self._pools:
            self._pools[cues] = Pool(self.problem, cues)
        return self._pools[cues]


def clear_winner(reference: Trial, others: Sequence[Trial], validation_only: bool = False) -> Trial:
    """With no cue to go by. The user's own groups need no proof."""
    problem = reference.pool.problem
    if given := given_groups(problem):
        return max([reference, *others], key=lambda trial: score_by([given], trial))
    best = max([reference, *others], key=lambda trial: class_score(trial, validation_only))
    return (
        best
        if classes_of(reference.pool, validation_only).clear_gain(reference, best, problem.by_worst_class)
        else reference
    )


def _is_near(setting: Setting, other: Setting) -> bool:
    is_close = np.allclose([setting.penalty, setting.strength], [other.penalty, other.strength], rtol=0.1, atol=0)
    return bool(is_close) and setting.rows == other.rows


def _values_or_guesses(cue: Cue, sample: Sample) -> np.ndarray:
    values = cue.values(sample)
    return cue.availability(sample, sample.known_labels).guesses if values is None else values


def _covers(named: Cue, cue: Cue, sample: Sample) -> bool:
    if isinstance(named, TextCue) and isinstance(cue, TextCue):
        return named.subject == cue.subject or cue.share_inside(named, sample) == 1
    return named.subject == cue.subject or (column_of(cue) or "") == column_of(named)


def _widest(cue: Cue, sample: Sample) -> Cue:
    """One value of a column is found, and the whole column is adjusted for."""
    whole = ColumnCue.of(column, names_empty=True).fitted(sample) if (column := column_of(cue)) else cue
    return whole if len(np.unique(_values_or_guesses(whole, sample))) <= 2 * MOST_VALUES else cue
