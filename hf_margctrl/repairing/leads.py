"""What is known of the shortcuts before any search: the cues that were named or found, on each split's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.named import SliceFeatures, cue_values
from hf_margctrl.cues import Cue
from hf_margctrl.cues.edits import insert_text, occurrence_in, remove_text
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.words import TextCue
from hf_margctrl.data.batches import Rows


@dataclass(frozen=True)
class Marked:
    """Rows, and each cue's value for them."""

    rows: Rows
    values: Sequence[np.ndarray] = ()
    honest: Sequence[np.ndarray] = ()  # of the cues that must stay
    dealt: "Marked | None" = None  # the same rows, with the cues that can be edited dealt to them at random


@dataclass(frozen=True)
class Leads:
    cues: Sequence[Cue] = ()
    splits: dict[str, Marked] = field(default_factory=dict)
    are_named: bool = False  # by the user, so they need no proof
    repairs: bool = False  # the initial model is a trained classifier, and the one to beat
    cached_features: Callable[[Rows], np.ndarray] | None = None  # the initial model's


def mark(
    data: SearchedData,
    splits: dict[str, Rows],
    cues: Sequence[Cue],
    honest: Sequence[Cue],
    *,
    features_of: SliceFeatures,
    as_rows: Callable[[list[Inputs]], Rows],
    seed: int,
) -> dict[str, Marked]:
    """`as_rows` makes edited inputs into what the model takes."""
    marked, generator = {}, np.random.default_rng(seed)
    values = {split: [cue_values(data, cue, split, features_of) for cue in cues] for split in splits}
    editable = {number: cue for number, cue in enumerate(cues) if isinstance(cue, TextCue)}
    texts: dict[str, list[Inputs]] = {
        split: data.take(split, np.arange(len(rows)), data.inputs).to_pylist() if editable else []
        for split, rows in splits.items()
    }
    for split, rows in splits.items():
        edited, new_values, dealt = texts[split], list(values[split]), None
        for number, cue in editable.items():
            edited = _dealt(edited, cue, texts["train"], values["train"][number], generator)
        if editable:
            evidence = Evidence(n_rows=len(rows), texts=["\n".join(row.values()) for row in edited])
            new_values = [cue.values(evidence) if n in editable else new_values[n] for n, cue in enumerate(cues)]
            dealt = Marked(replace(as_rows(edited), labels=rows.labels, label_names=rows.label_names), new_values)
        spared = [cue_values(data, cue, split, features_of) for cue in honest]
        marked[split] = Marked(rows, values[split], spared, dealt)
    return marked


def _dealt(
    rows: list[Inputs], cue: TextCue, donors: list[Inputs], values: np.ndarray, generator: np.random.Generator
) -> list[Inputs]:
    """Each row loses the cue and gets a donor's. Every value is as likely, so none tells of the label or is rare."""
    pools = [np.flatnonzero(values == value) for value in np.unique(values)]
    dealt = []
    for row, pool in zip(rows, generator.integers(len(pools), size=len(rows)), strict=True):
        plain, found = remove_text(row, cue, generator)[0], occurrence_in(donors[generator.choice(pools[pool])], cue)
        dealt.append(insert_text(plain, found, [""], generator)[0] if found else plain)
    return dealt
