"""The search itself: candidates are chosen on one half of the rows, and tested and measured on the other."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from hf_margctrl.auditing.pushes import Push, Screen, holm
from hf_margctrl.auditing.rivals import rival_explanation
from hf_margctrl.cues import Cue
from hf_margctrl.cues.columns import column_cues
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.families import WordVectors, family_cues
from hf_margctrl.cues.overlap import repeats
from hf_margctrl.cues.pairs import pair_cues
from hf_margctrl.cues.pictures import picture_cues
from hf_margctrl.cues.ranges import range_cues
from hf_margctrl.cues.slices import slice_cues
from hf_margctrl.cues.words import WordCue, word_cues
from hf_margctrl.metrics.folds import codes_of, folds_of_units

KINDS = ("column", "word", "length", "cue", "slice")
LEVEL = 0.05
LEAST_GAP = 0.05  # with enough rows any difference is significant
LEAST_SCORE = 2.0
MOST_CONSIDERED = 400
MOST_TESTED = 25
SLICE_DISCOUNT = 0.8  # of two cues for the same rows, one with a name is more use
CONTAINED = 0.7
# A word gives a class away if this much more of the class has it than of the other rows. Honest words seldom do.
TELLING_LEAD = 0.5
UNPROVEN = "no clear effect"


@dataclass(frozen=True)
class Candidate:
    cue: Cue
    towards: int  # the class that it pushes predictions to
    has_cue: np.ndarray  # of every row
    # Either of these is tested even if the model makes no mistake, as on rows that it has learnt by heart.
    is_named: bool = field(default=False, kw_only=True)
    is_telling: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Finding(Candidate):
    label: int  # the class that it harms most
    least_gap: float
    p_value: float
    rival: str | None  # why it is only a weak spot


@dataclass(frozen=True)
class Search:
    n_tried: int
    n_tested: int
    is_held_out: np.ndarray
    findings: list[Finding]  # strongest first


def search(
    evidence: Evidence,
    labels: np.ndarray,
    predictions: np.ndarray,
    logits: np.ndarray | None = None,
    *,
    kinds: Collection[str] = KINDS,
    seed: int = 0,
    named: Sequence[Cue] = (),
    honest: Sequence[np.ndarray] = (),
    word_vectors: WordVectors | None = None,
    units: np.ndarray | None = None,
    n_searches: int = 1,
) -> Search:
    """`named` cues are always tested. None is proposed that repeats the values of one that is `honest`."""
    is_held_out = _rank_in_class(labels, np.random.default_rng(seed)) % 2 == 1
    if units is not None and len(np.unique(units)) > 1:
        is_held_out = folds_of_units(labels, units, 2, np.random.default_rng(seed)) == 1
    searched, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    screen = Screen(labels[searched], predictions[searched])
    cues = list(_cues(evidence, searched, labels, kinds, seed))
    if "word" in kinds and evidence.texts is not None:
        cues += family_cues(evidence, searched, labels, predictions, word_vectors)
    parts = [part for cue in named for part in cue.alternatives(evidence, searched)]
    proposed = chain(telling_words(cues, evidence, searched, labels), _ranked(cues, screen, evidence, searched))
    allowed = (one for one in proposed if not any(repeats(one.has_cue, values, labels) for values in honest))
    shortlist = _shortlist(_named(parts, screen, evidence, searched, labels), allowed, searched, labels, predictions)

    pushes = [_push(one, _independent(one, held_out, labels, units), labels, predictions) for one in shortlist]
    p_values = (n_searches * holm(np.array([push.p_value() for push in pushes]))).clip(max=1)
    findings = []
    for candidate, push, p_value in zip(shortlist, pushes, p_values, strict=True):
        gap, least_gap = push.gap()
        if (label := _most_harmed(candidate, searched, held_out, labels, predictions)) is None:
            continue
        in_class = held_out[labels[held_out] == label]
        is_right, has_cue = predictions[in_class] == label, candidate.has_cue[in_class]
        # A cue that costs no accuracy only decides which mistake is made.
        cost = is_right[~has_cue].mean() - is_right[has_cue].mean()
        is_proven = p_value <= LEVEL and min(gap, cost) >= LEAST_GAP
        if not (is_proven or candidate.is_named or candidate.is_telling):
            continue
        cue, towards, rival = candidate.cue, candidate.towards, None
        if not candidate.is_named:
            rival = rival_explanation(
                cue, evidence, labels, predictions, logits, towards=towards, harmed=label, gap=max(gap, LEAST_GAP)
            )
        # Every model has slices that are merely hard, and they have no name to act on.
        if rival is None or (is_proven and cue.kind != "slice"):
            rival = rival if is_proven else UNPROVEN
            findings.append(
                Finding(**vars(candidate), label=label, least_gap=least_gap, p_value=float(p_value), rival=rival)
            )
    return Search(len(cues) + len(parts), len(shortlist), is_held_out, _in_order(findings))


def _in_order(findings: list[Finding]) -> list[Finding]:
    """Telling cues first, and then by the gap that each surely has.

    A cue and its absence are one shortcut, named by the cue where both hold up.
    """
    by_subject: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: (not finding.is_telling, -finding.least_gap)):
        by_subject.setdefault(finding.cue.subject, []).append(finding)
    return [
        min(sides, key=lambda side: (side.rival not in (None, UNPROVEN), side.cue.is_absence))
        for sides in by_subject.values()
    ]


def sample_rows(labels: np.ndarray, most: int, seed: int = 0) -> np.ndarray:
    """At most that many rows, in order. The largest classes are thinned first."""
    if len(labels) <= most:
        return np.arange(len(labels))
    return np.sort(np.argsort(_rank_in_class(labels, np.random.default_rng([seed, 1])), kind="stable")[:most])


def _rank_in_class(labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    shuffled = generator.permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels), dtype=np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def _cues(evidence: Evidence, rows: np.ndarray, labels: np.ndarray, kinds: Collection[str], seed: int) -> Iterator[Cue]:
    if "column" in kinds:
        yield from column_cues(evidence, rows)
    if "word" in kinds and evidence.texts is not None:
        yield from pair_cues(evidence)
        yield from word_cues(evidence, rows, labels)
    if "length" in kinds and evidence.texts is not None:
        yield from range_cues("length", "length", evidence, rows, " words")
    if "cue" in kinds and evidence.colours is not None:
        yield from picture_cues(evidence, rows)
    if "slice" in kinds and evidence.features is not None:
        yield from slice_cues(evidence, rows, labels, seed)


def _named(
    cues: list[Cue], screen: Screen, evidence: Evidence, rows: np.ndarray, labels: np.ndarray
) -> list[Candidate]:
    """Each towards the class that it pushes to most or, where it pushes to none, that has it most."""
    scored = []
    for cue in cues:
        has_cue = cue.holds(evidence)
        scores = screen.scores(has_cue[rows])
        best = scores.max(initial=0)
        towards = (
            screen.targets[scores.argmax()]
            if best >= LEAST_SCORE
            else class_leads(has_cue[rows], labels[rows]).argmax()
        )
        scored.append((best, Candidate(cue, int(towards), has_cue, is_named=True)))
    return [candidate for _, candidate in sorted(scored, key=lambda entry: -entry[0])[:MOST_TESTED]]


def telling_words(
    cues: list[Cue], evidence: Evidence, rows: np.ndarray, labels: np.ndarray, least: float = TELLING_LEAD
) -> Iterator[Candidate]:
    """Words that go with a class, the most telling first, each as the whole phrase that it stands in."""
    if not cues or evidence.texts is None:
        return
    fewest = least * np.unique(labels[rows], return_counts=True)[1].min()
    words = (cue for cue in cues if isinstance(cue, WordCue) and not cue.is_absence and len(cue.words) == 1)
    common = [cue for cue in words if cue.holds(evidence).sum() >= fewest]
    leads = [class_leads(cue.holds(evidence)[rows], labels[rows]) for cue in common]
    phrases: list[WordCue] = []
    for cue, lead in sorted(zip(common, leads, strict=True), key=lambda pair: -pair[1].max()):
        if lead.max() < least or any(map(cue.nests_with, phrases)):
            continue
        if not any(map((phrase := cue.whole_phrase(evidence, evidence.mask(rows))).nests_with, phrases)):
            phrases.append(phrase)
            yield Candidate(phrase, int(lead.argmax()), phrase.holds(evidence), is_telling=True)


def class_leads(has_cue: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class, the share of its rows that have the cue, less that of all other rows."""
    sizes, having = np.bincount(labels), np.bincount(labels, has_cue)
    return having / np.maximum(sizes, 1) - (having.sum() - having) / np.maximum(len(labels) - sizes, 1)


def _ranked(cues: list[Cue], screen: Screen, evidence: Evidence, rows: np.ndarray) -> Iterator[Candidate]:
    """The promising cues, best first, each towards the class that it pushes to most."""
    if not len(screen.targets):
        return
    promising = []
    for cue in cues:
        scores = screen.scores(cue.holds(evidence)[rows])
        if (best := scores.max()) >= LEAST_SCORE:
            promising.append((best * (SLICE_DISCOUNT if cue.kind == "slice" else 1), cue, scores.argmax()))
    subjects: set[tuple[str, bool]] = set()
    for _, cue, target in sorted(promising, key=lambda entry: -entry[0]):
        if len(subjects) == MOST_CONSIDERED:
            return
        cue = cue.whole_phrase(evidence, evidence.mask(rows)) if isinstance(cue, WordCue) else cue
        if (cue.subject, cue.is_absence) not in subjects:
            subjects.add((cue.subject, cue.is_absence))
            yield Candidate(cue, int(screen.targets[target]), cue.holds(evidence))


def _shortlist(
    named: list[Candidate], ranked: Iterator[Candidate], rows: np.ndarray, labels: np.ndarray, predictions: np.ndarray
) -> list[Candidate]:
    kept = list(named)
    for candidate in ranked:
        earlier = (other for other in kept if other.towards == candidate.towards)
        if not any(_is_part_of(candidate, other) for other in kept) and (
            candidate.is_telling or not any(_restates(candidate, other, rows, labels, predictions) for other in earlier)
        ):
            kept.append(candidate)
        if len(kept) == len(named) + MOST_TESTED:
            break
    return kept


def _is_part_of(candidate: Candidate, stronger: Candidate) -> bool:
    """Whether it is the same cue, or words of the stronger one's phrase. A cue's own absence is tested apart."""
    cue, other = candidate.cue, stronger.cue
    if cue.subject == other.subject:
        return cue.is_absence == other.is_absence
    if not (isinstance(cue, WordCue) and isinstance(other, WordCue)):
        return False
    return all(any(map(WordCue.of(word).spans, other.words)) for word in cue.words)


def _restates(
    candidate: Candidate, stronger: Candidate, rows: np.ndarray, labels: np.ndarray, predictions: np.ndarray
) -> bool:
    """Whether it loses most of its effect among rows that are alike in the stronger cue, or is a slice inside it."""
    rows = rows[labels[rows] != candidate.towards]
    has_cue, has_stronger = candidate.has_cue[rows], stronger.has_cue[rows]
    if candidate.cue.kind == "slice" and has_stronger[has_cue].mean() >= CONTAINED:
        return True
    is_pushed = predictions[rows] == candidate.towards
    alone = Push.count(labels[rows], has_cue, is_pushed).z()
    return Push.count(2 * labels[rows] + has_stronger, has_cue, is_pushed).z() < 0.6 * alone


def _independent(candidate: Candidate, rows: np.ndarray, labels: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """A unit's rows of one class count once with the cue and once without, since they may be all alike."""
    if units is None:
        return rows
    return rows[np.unique(codes_of(units[rows], labels[rows], candidate.has_cue[rows]), return_index=True)[1]]


def _push(candidate: Candidate, rows: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> Push:
    rows = rows[labels[rows] != candidate.towards]
    return Push.count(labels[rows], candidate.has_cue[rows], predictions[rows] == candidate.towards)


def _most_harmed(
    candidate: Candidate, searched: np.ndarray, held_out: np.ndarray, labels: np.ndarray, predictions: np.ndarray
) -> int | None:
    """Judged on the searched rows, so that its held-out accuracy is not the worst of many by luck."""

    def per_class(rows: np.ndarray) -> np.ndarray:
        return np.bincount(labels[rows], minlength=labels.max() + 1)

    has_cue, pushed = candidate.has_cue, searched[predictions[searched] == candidate.towards]
    expected = per_class(searched[has_cue[searched]]) * per_class(pushed) / np.maximum(per_class(searched), 1)
    excess = per_class(pushed[has_cue[pushed]]) - expected
    is_measurable = (per_class(held_out[has_cue[held_out]]) > 0) & (per_class(held_out[~has_cue[held_out]]) > 0)
    classes = np.flatnonzero(is_measurable & (np.arange(len(excess)) != candidate.towards))
    return int(classes[excess[classes].argmax()]) if len(classes) else None
