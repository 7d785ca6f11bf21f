"""What is known of the shortcuts before any search: the cues that were named or found, on each split's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.named import SliceFeatures, cue_values, evidence_for
from hf_margctrl.cues import Cue
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.cue import NO, YES
from hf_margctrl.cues.edits import dealt_colour, dealt_text, is_editable
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.pictures import ColourCue
from hf_margctrl.cues.words import TextCue
from hf_margctrl.data.batches import Rows


@dataclass(frozen=True)
class Marked:
    """Rows, and each cue's value for them."""

    rows: Rows
    values: Sequence[np.ndarray] = ()
    honest: Sequence[np.ndarray] = ()  # of the cues that must stay
    scores: Mapping[int, np.ndarray] = field(default_factory=dict)  # by number, a concept's: (rows, values), or NaN
    dealt: "Marked | None" = None  # the same rows, with the cues that can be edited dealt to them at random


@dataclass(frozen=True)
class Leads:
    cues: Sequence[Cue] = ()
    splits: dict[str, Marked] = field(default_factory=dict)
    n_loose: int = 0  # so many of the last cues are tried one by one, and the others together
    are_named: bool = False  # by the user, so they need no proof
    repairs: bool = False  # the initial model is a trained classifier, and the one to beat
    cached_features: Callable[[Rows], np.ndarray] | None = None  # the initial model's
    data: SearchedData | None = None  # by which inferred cues are put into words
    meaningful: Sequence[Cue] = ()  # leant on, but left in for reading as evidence
    starts_fitted: bool = False  # the initial head is a plain fit, so a rival starts from an adjusted one


def mark(
    data: SearchedData,
    splits: dict[str, Rows],
    cues: Sequence[Cue],
    honest: Sequence[Cue],
    *,
    n_loose: int,
    features_of: SliceFeatures,
    as_rows: Callable[[list[Inputs]], Rows],
    seed: int,
) -> dict[str, Marked]:
    """`as_rows` makes edited inputs into what the model takes. The last `n_loose` cues are not edited."""
    marked, generator = {}, np.random.default_rng(seed)
    values = {split: _values(data, cues, split, features_of) for split in splits}
    editable = {number: cue for number, cue in enumerate(cues[: len(cues) - n_loose]) if is_editable(cue)}
    inputs: dict[str, list[Inputs]] = {
        split: data.take(split, np.arange(len(rows)), data.inputs).to_pylist()
        for split, rows in splits.items()
        if editable and not (split == "test" and rows.attributes)  # those groups give the verdict
    }
    for split, rows in splits.items():
        dealt = None
        if split in inputs:
            edited, new_values = inputs[split], list(values[split])
            for number, cue in editable.items():
                edited, new_values[number] = _dealt(edited, cue, inputs["train"], values["train"][number], generator)
            dealt = Marked(replace(as_rows(edited), labels=rows.labels, label_names=rows.label_names), new_values)
        spared = [cue_values(replace(data, sample=None), cue, split, features_of) for cue in honest]
        scores = {
            number: cue.scores(evidence_for(data, cue, split))
            for number, cue in enumerate(cues)
            if isinstance(cue, ConceptCue)
        }
        marked[split] = Marked(rows, values[split], spared, scores, dealt)
    return marked


def _values(data: SearchedData, cues: Sequence[Cue], split: str, features_of: SliceFeatures) -> list[np.ndarray]:
    """The images are read once for all colours."""
    pictures = next((evidence_for(data, cue, split) for cue in cues if isinstance(cue, ColourCue)), None)
    return [
        cue.values(pictures) if pictures and isinstance(cue, ColourCue) else cue_values(data, cue, split, features_of)
        for cue in cues
    ]


def _dealt(
    rows: list[Inputs], cue: Cue, donors: list[Inputs], values: np.ndarray, generator: np.random.Generator
) -> tuple[list[Inputs], np.ndarray]:
    """Each row loses the cue and gets a donor's. Every value is as likely, so none tells of the label or is rare."""
    pools = {value: np.flatnonzero(values == value) for value in np.unique(values)}
    drawn = generator.choice(list(pools), len(rows))

    def donor(value: str) -> Inputs:
        return donors[generator.choice(pools.get(value, np.arange(len(donors))))]

    if isinstance(cue, ColourCue):
        present, absent = (NO, YES) if cue.is_absence else (YES, NO)
        pairs = zip(rows, drawn == present, strict=True)
        return [dealt_colour(row, cue, donor(present), donor(absent), has_it) for row, has_it in pairs], drawn
    assert isinstance(cue, TextCue)
    edited = [dealt_text(row, cue, donor(value), generator) for row, value in zip(rows, drawn, strict=True)]
    return edited, cue.values(Evidence(n_rows=len(rows), texts=["\n".join(row.values()) for row in edited]))
