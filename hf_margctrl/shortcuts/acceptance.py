"""The one rule by which a cue that nobody named is removed. The data alone cannot say that it ought to be.

1. Something speaks against it: its kind, or counter-examples that a model without it gets right.
2. The class names do not read as it.
3. The task can still be done without it.
"""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.metrics.intervals import Z_95
from hf_margctrl.shortcuts.cues.words import PhraseCue
from hf_margctrl.shortcuts.findings import is_question
from hf_margctrl.shortcuts.measure import Measured
from hf_margctrl.shortcuts.rules import GAIN_PER_PRICE, LEAD_KEPT, MOST
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import class_leads
from hf_margctrl.shortcuts.trials import (
    ScoredGroups,
    Trial,
    classes_of,
    given_groups,
    groups_for,
    score_by,
    side_accuracies,
)

# Why a cue is left in.
A_COLUMN = "a table's column is never removed unless you name it"
MAY_BE_A_REASON = "classes with these names may rightly depend on it"
ONLY_YOU_KNOW = "nothing in the data speaks against it"
NOT_IN_THE_DATA = "it does not go with the label in these rows"
NOT_TRIED = "the budget ended before it was tried"
# In the order in which they are tested.
TOO_FEW = "too few rows go against it to tell"
NOTHING_LEFT = "the task could not be done without it, so it may be the evidence itself, or mark wrong labels"
NO_GAIN = "no model without it did clearly better on its counter-examples"
TOO_DEAR = "training it out costs more than it gains, and the data cannot say that it is spurious"
AFTER_TRIALS = (TOO_FEW, NOTHING_LEFT, NO_GAIN, TOO_DEAR)


def objection_to_trying(found: Measured, sample: Sample, is_repair: bool) -> str | None:
    """What can be told before any model is fitted."""
    cue = found.cue
    if is_question(found, sample):
        return A_COLUMN
    if cue.may_be_a_reason(sample):
        return MAY_BE_A_REASON
    tells_the_label = found.availability and found.availability.is_clear()
    if not tells_the_label and (cue.kind == "part" or ((cue.kind == "family" or sample.is_pairs) and not is_repair)):
        return NOT_IN_THE_DATA
    if cue.is_spurious(sample):
        return None
    # Any real reason has counter-examples too. So a word must give its class away, and be known not to mean it.
    gives_away = (
        isinstance(cue, PhraseCue)
        and found.is_read
        and class_leads(cue.holds(sample), sample.known_labels).max() >= MOST
    )
    return ONLY_YOU_KNOW if cue.kind == "length" or (isinstance(cue, PhraseCue) and not gives_away) else None


def objection(
    before: Trial,
    trials: Sequence[Trial],
    against: ScoredGroups | None,
    *,
    is_spurious: bool,
    validation_only: bool = False,
) -> str | None:
    """By the trial that gets furthest. `against` has real counter-examples, and `before` still has the cue."""
    if not (is_spurious or against):
        return TOO_FEW
    chance = 1 / max(len(np.unique(before.pool.labels)), 2)
    accuracy = classes_of(before.pool, validation_only).means(before.correct).mean()

    def to(trial: Trial) -> str | None:
        for groups in [against] if against else groups_for(trial.setting.cure, trial.pool, validation_only):
            error = np.sqrt(chance * (1 - chance) * (1 / groups.sizes).sum()) / len(groups.sizes)
            if np.mean(side_accuracies(groups, trial)) - chance < max(LEAD_KEPT * (accuracy - chance), Z_95 * error):
                return NOTHING_LEFT
        if is_spurious or not against:
            return None
        if (given := given_groups(trial.pool.problem)) and not trial.pool.problem.is_repair:
            return None if score_by([given], trial) > score_by([given], before) else NO_GAIN
        if not (gain := against.clear_gain(before, trial, in_the_worst=True)):
            return NO_GAIN
        price = accuracy - classes_of(trial.pool, validation_only).means(trial.correct).mean()
        return TOO_DEAR if gain < GAIN_PER_PRICE * price else None

    objections = list(map(to, trials))
    return None if None in objections else max(filter(None, objections), key=AFTER_TRIALS.index)
