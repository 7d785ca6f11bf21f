"""Words, columns and colours that go with a class in the training rows. This needs no model and no mistakes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import mutual_info_score

from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.reading import read_evidence, rows_to_search
from hf_margctrl.auditing.search import Candidate, class_leads, sample_rows, telling_words
from hf_margctrl.cues import Cue
from hf_margctrl.cues.columns import ColumnCue
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.overlap import repeats
from hf_margctrl.cues.pairs import pair_cues
from hf_margctrl.cues.pictures import NEUTRALS, ColourCue, picture_cues
from hf_margctrl.cues.words import word_cues

# How much more of one class has the cue than of the other rows.
LEAST_LEAD, LEAST_LEAD_OF_A_COLOUR = 0.2, 0.4
MOST_WORDS, MOST_WORDS_FOR_CLASSES = 24, 64
MOST_COLUMNS, MOST_COLOURS, MOST_COLUMN_VALUES = 3, 3, 64
TEXTS_SEARCHED, IMAGES_SEARCHED = 10_000, 500


@dataclass(frozen=True)
class Proposals:
    rows: np.ndarray  # of the training split, that `editable` is marked on
    editable: list[Candidate]
    others: list[Cue]


def propose(
    data: SearchedData, labels: np.ndarray, hidden: Collection[str], honest: Sequence[np.ndarray], seed: int
) -> Proposals:
    """`hidden` columns are not read, and nothing is proposed that repeats the values of an `honest` cue."""
    data, rows = (
        data.ignoring([name for name in hidden if name in data.columns]),
        rows_to_search(data, "train", labels, seed),
    )
    others = _columns(read_evidence(data, "train", rows, None, ["column"]), labels[rows])
    rows = rows[
        sample_rows(labels[rows], IMAGES_SEARCHED if "cue" in data.modality.cue_kinds else TEXTS_SEARCHED, seed)
    ]
    evidence, every = read_evidence(data, "train", rows, None, ["word", "cue"]), np.arange(len(rows))
    editable = []
    if evidence.texts is not None:
        words = telling_words(list(word_cues(evidence, every, labels[rows])), evidence, every, labels[rows], LEAST_LEAD)
        most = MOST_WORDS + min(len(data.label_names), MOST_WORDS_FOR_CLASSES)
        editable = [candidate for _, candidate in zip(range(most), words, strict=False)]
        telling = {cue: class_leads(cue.holds(evidence), labels[rows]).max() for cue in pair_cues(evidence)}
        by_subject = {cue.subject: cue for cue in sorted(telling, key=telling.__getitem__)}
        others += [cue for cue in by_subject.values() if telling[cue] >= LEAST_LEAD]
    for candidate in _colours(evidence, labels[rows]) if evidence.colours is not None else ():
        if isinstance(candidate.cue, ColourCue) and candidate.cue.is_small(evidence):
            editable.append(candidate)
        else:
            others.append(candidate.cue)
    editable = [one for one in editable if not any(repeats(one.has_cue, own[rows], labels[rows]) for own in honest)]
    return Proposals(rows, editable, others)


def _columns(evidence: Evidence, labels: np.ndarray) -> list[Cue]:
    told: dict[Cue, float] = {}
    for column in dict.fromkeys([*evidence.categories, *evidence.numbers]):
        cue = replace(ColumnCue.of(column).binned_for(evidence), names_empty=True)
        names, values = np.unique(cue.values(evidence), return_inverse=True)
        if 1 < len(names) <= MOST_COLUMN_VALUES:
            shares = np.stack([np.bincount(values[labels == own], minlength=len(names)) for own in np.unique(labels)])
            shares = shares / shares.sum(axis=1, keepdims=True)
            others = (shares.sum(axis=0) - shares) / max(len(shares) - 1, 1)
            by_chance = (len(names) - 1) * (len(shares) - 1) / len(labels)
            if (shares - others).clip(0).sum(axis=1).max() >= LEAST_LEAD and (
                amount := mutual_info_score(labels, values)
            ) > 2 * by_chance:
                told[cue] = amount
    return sorted(told, key=told.__getitem__, reverse=True)[:MOST_COLUMNS]


def _colours(evidence: Evidence, labels: np.ndarray) -> list[Candidate]:
    """Those that are all there or not there at all, as a mark or a tint is. A scene's colours come by degrees."""
    scored = []
    for cue in picture_cues(evidence, np.arange(len(labels))):
        if isinstance(cue, ColourCue) and not cue.is_absence:
            leads = class_leads(has_cue := cue.holds(evidence), labels)
            if leads.max() >= LEAST_LEAD_OF_A_COLOUR and cue.is_all_or_nothing(evidence):
                scored.append((leads.max(), cue, int(leads.argmax()), has_cue))
    kept: list[Candidate] = []
    regions: set[str] = set()
    for _, cue, towards, has_cue in sorted(scored, key=lambda entry: -entry[0]):
        is_what_a_mark_hides = cue.colour in NEUTRALS and cue.region in regions
        if all(towards != other.towards for other in kept) and not is_what_a_mark_hides:
            kept.append(Candidate(cue, towards, has_cue, is_telling=True))
            regions.add(cue.region)
    return kept[: max(MOST_COLOURS, len(np.unique(labels)))]
