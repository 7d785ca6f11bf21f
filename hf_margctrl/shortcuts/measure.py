"""An audit: every cue is measured by availability, reliance and harm, as far as the inputs allow."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from hf_margctrl.data.progress import progress
from hf_margctrl.results.records import Liking
from hf_margctrl.shortcuts.availability import Availability
from hf_margctrl.shortcuts.cues.base import Cue, cue_classes
from hf_margctrl.shortcuts.cues.columns import column_of
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.cues.words import PhraseCue
from hf_margctrl.shortcuts.harm import Harm, harm_of, worst_harm
from hf_margctrl.shortcuts.meaning import reads_as_class
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.propose import Candidate, propose
from hf_margctrl.shortcuts.reliance import Reliance, reliance_on
from hf_margctrl.shortcuts.rules import DECISIVE_EFFECT, LEVEL, MOST, NEARLY_ALL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import class_leads, share_explained

# Why a cue that was measured is no finding.
UNPROVEN = "no clear effect"
NO_EFFECT = "editing it changes next to nothing"
READS_AS_CLASS = "a real reason, to a pretrained model"
UNREAD = "may be a real reason"
SPARED = "you said that it is no shortcut"


@dataclass
class Measured:
    cue: Cue
    is_check: bool = False  # standard or named, and so listed whatever it shows
    is_named: bool = False
    towards: int | None = None
    availability: Availability | None = None
    liking: Liking | None = None
    reliance: list[Reliance] = field(default_factory=list)
    harm: Harm | None = None
    is_harmful: bool = False
    p_value: float = 1.0  # corrected, of the measure that decides
    reason: str | None = UNPROVEN  # None for a finding
    obstacle: str | None = None  # why it could not be measured
    is_read: bool = False  # a model found that it does not read as its class
    is_superseded: bool = False  # by a finding that says the same more exactly

    @property
    def strength(self) -> float:
        """The least that the deciding measure may be."""
        if self.reliance:
            return self.reliance[0].least_effect
        return self.harm.least_gap if self.harm else self.availability.lead if self.availability else 0.0

    @property
    def is_beside_the_data(self) -> bool:
        """A family that these labels have nothing to do with matters less than what the model learnt from them."""
        is_in_the_data = not self.availability or self.availability.is_clear() or self.is_harmful
        return self.cue.kind == "family" and not (self.is_named or is_in_the_data)


@dataclass(frozen=True)
class Scope:
    """What an audit looks at."""

    named: Sequence[Cue] = ()
    spared: Sequence[Cue] = ()
    kinds: Collection[str] | None = None  # None is all
    checks: bool = True  # the standard ones
    searches: bool = True
    is_wanted: Callable[[Cue], bool] | None = None  # of the cues that were not named
    is_precise: bool = True  # about the checks' flip rates
    n_audits: int = 1  # that share the risk of a false finding
    seed: int = 0


def all_kinds() -> list[str]:
    return sorted({name for kind in cue_classes() for name in kind.kinds})


def measure_cues(sample: Sample, predictor: Predictor | None, scope: Scope) -> tuple[list[Measured], int]:
    """The strongest first. Also how many cues were tried."""
    kinds, is_wanted = all_kinds() if scope.kinds is None else scope.kinds, scope.is_wanted or bool
    predictions, subjects = predictor.predictions if predictor else None, {cue.subject for cue in scope.named}
    standard = [
        cue for kind in cue_classes() if scope.checks and set(kind.kinds) & set(kinds) for cue in kind.standard(sample)
    ]
    checks = [Measured(cue, is_check=True, is_named=True) for cue in scope.named]
    checks += [Measured(cue, is_check=True) for cue in standard if cue.subject not in subjects and is_wanted(cue)]
    candidates, n_tried = propose(sample, predictions, kinds) if scope.searches else ([], 0)
    candidates = [
        found
        for found in candidates
        if not _is_spared(found.cue, found.has_cue, sample, scope) and is_wanted(found.cue)
    ]
    n_tests = scope.n_audits * (len(checks) + len(candidates))
    for check in progress("Checking", "cue", checks):
        _check(check, sample, predictor, scope, n_tests)
    measured = list(checks)
    for candidate in progress("Searching", "cue", candidates):
        if not (wider := _wider_finding(candidate.cue, checks, sample)):
            measured.append(_try(candidate, sample, predictor, scope, n_tests))
        elif _is_all_of(candidate.cue, wider, sample):
            measured.append(found := _try(candidate, sample, predictor, scope, n_tests))
            wider.is_superseded = found.reason is None
    return sorted(measured, key=lambda found: (found.is_beside_the_data, -found.strength)), n_tried + len(checks)


def _check(check: Measured, sample: Sample, predictor: Predictor | None, scope: Scope, n_tests: int) -> None:
    cue = check.cue
    is_spared = any(cue.subject == other.subject for other in scope.spared)
    if scope.spared and cue.kind == "boilerplate" and not check.is_named:
        is_spared = is_spared or _is_spared(cue, cue.holds(sample), sample, scope)
    check.obstacle = SPARED if is_spared else cue.obstacle(sample)
    if check.obstacle:
        return
    if sample.labels is not None:
        check.availability = cue.availability(sample, sample.labels)
        check.liking = cue.liking(sample, predictor.predictions if predictor else None)
    if predictor is None:
        assert check.availability
        check.p_value = min(1.0, check.availability.p_value * n_tests)
        check.reason = None if check.availability.is_clear(n_tests) else UNPROVEN
        return
    if sample.labels is not None:
        check.harm = worst_harm(list(cue.alternatives(sample)), sample, predictor.predictions)
        check.is_harmful = bool(check.harm and check.harm.is_clear(n_tests))
    check.reliance = reliance_on(cue, sample, predictor, scope.seed, is_check=scope.is_precise)
    if check.reliance:
        _judge_by_edits(check, sample, predictor, n_tests)
    elif predictor.most_edited == 0 and not check.is_harmful:
        check.obstacle = "--max_calls leaves too few for its edit"
    elif check.harm:
        check.towards, check.p_value = check.harm.towards, min(1.0, check.harm.p_value * n_tests)
        cause = None if check.is_named else check.harm.likelier_cause(sample.known_labels, predictor.predictions)
        check.reason = cause if check.is_harmful else UNPROVEN
    else:
        check.obstacle = "it could not be edited, and no labelled row goes against it"


def _try(candidate: Candidate, sample: Sample, predictor: Predictor | None, scope: Scope, n_tests: int) -> Measured:
    cue, p_value = candidate.cue, min(1.0, candidate.p_value * scope.n_audits)
    found = Measured(cue, towards=candidate.towards, harm=candidate.harm, p_value=p_value)
    if sample.labels is not None:
        found.availability = cue.availability(sample, sample.labels)
    if predictor and sample.labels is not None:
        found.harm = found.harm or harm_of(cue, candidate.towards, sample, predictor.predictions)
        is_clear = found.harm and found.harm.is_clear(scope.n_audits * max(len(sample.rows_with_word), n_tests))
        found.is_harmful = p_value <= LEVEL and bool(candidate.harm or is_clear)
    classes = sample.known_labels if predictor is None else predictor.predictions
    found.reason = None if p_value <= LEVEL else UNPROVEN
    if candidate.harm and predictor and not found.reason:
        found.reason = candidate.harm.likelier_cause(sample.known_labels, classes)
    if isinstance(cue, PhraseCue) and not found.reason:
        found.reason = _doubt_about_words(found, cue, sample, classes, has_model=predictor is not None)
    if predictor and not found.reason:
        found.reliance = reliance_on(cue, sample, predictor, scope.seed, is_check=False)
        if found.reliance:
            _judge_by_edits(found, sample, predictor, n_tests)
        elif not found.is_harmful:
            found.reason = UNPROVEN
    return found


def _judge_by_edits(found: Measured, sample: Sample, predictor: Predictor, n_tests: int) -> None:
    strongest, needs = found.reliance[0], found.cue.needs_association
    n_tests *= len(found.reliance)
    # Clear harm is evidence of its own, which the edit need only bear out.
    is_clear = strongest.is_clear(1 if found.is_harmful and not found.is_check else n_tests)
    if is_clear and (needs == "always" or (needs == "if weak" and strongest.effect < DECISIVE_EFFECT)):
        with_labels = bool(found.availability and found.availability.is_clear())
        is_clear = with_labels or found.cue.availability(sample, predictor.predictions).is_clear()
    found.towards = strongest.towards if found.towards is None else found.towards
    found.p_value = found.p_value if not found.is_check and found.is_harmful else min(1.0, strongest.p_value * n_tests)
    found.reason = None if is_clear else NO_EFFECT if found.is_harmful else UNPROVEN


def _doubt_about_words(
    found: Measured, cue: PhraseCue, sample: Sample, classes: np.ndarray, has_model: bool
) -> str | None:
    """A word that no model can read must be stray or give a class away. So must any, where nothing can be edited."""
    assert found.towards is not None
    is_blatant = cue.is_spurious(sample) or class_leads(cue.holds(sample), classes + 1).max() >= MOST
    if not (has_model or is_blatant):
        return UNPROVEN
    reads = reads_as_class(cue.readings(sample), sample, classes, found.towards)
    found.is_read = reads is False
    return READS_AS_CLASS if reads else UNREAD if reads is None and not (is_blatant or found.is_harmful) else None


def _is_spared(cue: Cue, has_cue: np.ndarray, sample: Sample, scope: Scope) -> bool:
    """Whether it is a cue that the user has spared, or only repeats one."""
    for spared in scope.spared:
        if isinstance(cue, TextCue) and isinstance(spared, TextCue) and cue.share_inside(spared, sample) >= MOST:
            return True
        if (values := spared.values(sample)) is not None and share_explained(has_cue, values, sample.labels) >= MOST:
            return True
    return False


def _wider_finding(cue: Cue, checks: Sequence[Measured], sample: Sample) -> Measured | None:
    """The check that has this cue as a part: a header's word, a family's member, a column's value."""
    for check in checks:
        if cue.subject == check.cue.subject or (
            column_of(cue)
            and column_of(cue) == column_of(check.cue)
            and (check.is_named or check.reliance or not check.reason)
        ):
            return check
        are_texts = isinstance(cue, TextCue) and isinstance(check.cue, TextCue)
        if are_texts and not check.reason and cast(TextCue, cue).share_inside(cast(TextCue, check.cue), sample) >= MOST:
            return check
    return None


def _is_all_of(cue: Cue, check: Measured, sample: Sample) -> bool:
    """Then its own words say more than the name of its kind."""
    if check.is_named or not (isinstance(cue, TextCue) and check.cue.kind == "boilerplate"):
        return False
    return cast(TextCue, check.cue).share_inside(cue, sample) >= NEARLY_ALL
