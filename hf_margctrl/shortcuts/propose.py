"""The one proposer: of all the yes-or-no cues that the kinds offer, those that go with mistakes or with a class.

Each p-value is exact, and corrected for everything that was offered.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hf_margctrl.metrics.intervals import Z_95
from hf_margctrl.shortcuts.cues.base import Cue, cue_classes
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.harm import Harm, Screen, harm_of, independent_rows
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, LEAST_AVAILABILITY, LEAST_LEAD, LEVEL, MOST, NEARLY_ALL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import Crosstabs, share_explained

MOST_CONSIDERED, MOST_PROPOSED = 200, 12  # by each route, and one more of the latter for each class


@dataclass(frozen=True)
class Candidate:
    cue: Cue
    has_cue: np.ndarray
    towards: int
    p_value: float
    harm: Harm | None = None  # where it goes with mistakes


def propose(sample: Sample, predictions: np.ndarray | None, kinds: Collection[str]) -> tuple[list[Candidate], int]:
    """Those that go with a class come first, since they need no mistakes. Also how many cues were tried."""
    offers = [list(kind.propose(sample)) for kind in cue_classes() if set(kind.kinds) & set(kinds)]
    offers = list(filter(None, offers))
    # Each kind has an equal share of the risk, or the many words would drown the few columns.
    offered = [(cue, np.flatnonzero(cue.holds(sample)), len(offer) * len(offers)) for offer in offers for cue in offer]
    offered = [entry for entry in offered if FEWEST_ROWS <= len(entry[1]) < sample.size]
    routes = [
        _with_a_class(offered, sample, classes, predictions is None)
        for classes in (predictions, sample.labels)
        if classes is not None
    ]
    if predictions is not None and sample.labels is not None:
        routes.append(_with_mistakes(offered, sample, predictions))
    kept: list[Candidate] = []
    for route in routes:
        new = (
            candidate
            for candidate in route
            if not any(_restates(candidate, other, sample, predictions) for other in kept)
        )
        for candidate in islice(new, MOST_PROPOSED + min(len(sample.label_names), MOST_CONSIDERED)):
            kept.append(candidate)
    return kept, len(offered)


Offered = list[tuple[Cue, np.ndarray, int]]  # a cue, its rows, and the number of tests that it is one of


def _with_a_class(offered: Offered, sample: Sample, classes: np.ndarray, is_for_data: bool) -> Iterator[Candidate]:
    """A word or a mark must be nearly one class's alone. With no model to edit, anything else that tells counts too."""
    classes = classes + 1  # for -1
    sizes, ranked = np.bincount(classes), []
    for cue, rows, n_tests in offered:
        counts = np.bincount(classes[rows], minlength=len(sizes))
        inside, outside = counts / sizes.clip(1), (len(rows) - counts) / (sample.size - sizes).clip(1)
        best = int((inside - outside).argmax())
        if (lead := inside[best] - outside[best]) >= LEAST_LEAD and best:
            is_pure = inside[best] >= NEARLY_ALL * (inside[best] + outside[best]) or lead >= MOST
            ranked.append((lead, is_pure, best, cue, n_tests))
    ranked.sort(key=lambda entry: -entry[0])
    telling = (entry for entry in ranked if _may_tell(entry[3], sample, entry[0], entry[1], is_for_data))
    for *_, best, cue, n_tests in islice(telling, MOST_CONSIDERED):
        rows = independent_rows(sample, classes, has_cue := cue.holds(sample))
        tables = Crosstabs.count(np.zeros(len(rows), dtype=int), has_cue[rows], classes[rows] == best)
        if (p_value := tables.p_value() * n_tests * np.count_nonzero(sizes)) <= LEVEL:
            whole = cue.whole(sample)
            yield Candidate(whole, whole.holds(sample), best - 1, p_value)


def _may_tell(cue: Cue, sample: Sample, lead: float, is_pure: bool, is_for_data: bool) -> bool:
    if isinstance(cue, TextCue):
        return is_pure
    if cue.kind == "cue":  # most colours that go with a class are its subject's
        return is_pure and cue.is_spurious(sample)
    return is_for_data and lead >= LEAST_AVAILABILITY and cue.kind != "slice"


def _with_mistakes(offered: Offered, sample: Sample, predictions: np.ndarray) -> Iterator[Candidate]:
    screen = Screen(sample.known_labels, predictions)
    scored = [(screen.scores(rows), cue, n_tests) for cue, rows, n_tests in offered if len(screen.targets)]
    scored.sort(key=lambda entry: -entry[0].max())
    for scores, cue, n_tests in scored[:MOST_CONSIDERED]:
        towards, n_tests = int(screen.targets[scores.argmax()]), n_tests * max(len(screen.targets) - 1, 1)
        if scores.max() > Z_95 and (harm := harm_of(cue, towards, sample, predictions)) and harm.is_clear(n_tests):
            whole = harm_of(cue.whole(sample), towards, sample, predictions) or harm
            yield Candidate(whole.cue, whole.has_cue, towards, harm.p_value * n_tests, whole)


def _restates(candidate: Candidate, stronger: Candidate, sample: Sample, predictions: np.ndarray | None) -> bool:
    """Whether it is a part of the stronger one, or loses most of its harm among rows that are alike in that."""
    cue, other = candidate.cue, stronger.cue
    if cue.subject == other.subject:
        return True
    if isinstance(cue, TextCue) and isinstance(other, TextCue):
        together = stronger.has_cue[candidate.has_cue].sum() / max(candidate.has_cue.sum(), 1)
        if together >= MOST and cue.share_inside(other, sample) > (0 if together >= NEARLY_ALL else MOST):
            return True
    elif cue.kind == other.kind and share_explained(candidate.has_cue, stronger.has_cue) >= MOST:
        return True
    if not candidate.harm or predictions is None or candidate.towards != stronger.towards:
        return False
    rows = sample.known_labels != candidate.towards
    labels, has_cue, is_moved = (
        sample.known_labels[rows],
        candidate.has_cue[rows],
        predictions[rows] == candidate.towards,
    )
    beside = Crosstabs.count(2 * labels + stronger.has_cue[rows], has_cue, is_moved).z()
    return beside < MOST * Crosstabs.count(labels, has_cue, is_moved).z()
