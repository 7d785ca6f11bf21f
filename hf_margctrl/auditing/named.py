"""Cues that the user names: checking them against the data, and reading their values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from hf_margctrl.auditing.concepts import fitted_concept
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.reading import read_evidence
from hf_margctrl.cues import Cue
from hf_margctrl.cues.columns import ColumnCue, column_of
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.cues.marks import MarksCue
from hf_margctrl.cues.slices import SliceCue
from hf_margctrl.cues.words import WordCue
from hf_margctrl.data.columns import find_column
from hf_margctrl.data.limits import MOST_GROUP_VALUES
from hf_margctrl.data.values import value_keys
from hf_margctrl.errors import InputError

# A split's features, under the model that a slice was found in.
SliceFeatures = Callable[[SliceCue, str], np.ndarray | None]


def fitted_to(
    data: SearchedData, cues: Sequence[Cue], honest: Sequence[Cue], concept_model: str | None = None
) -> tuple[list[Cue], list[Cue]]:
    """`--shortcut` and `--not_shortcut` with their columns found and binned. What cannot work is refused."""
    cues, honest = ([_fitted(data, cue) for cue in given] for given in (cues, honest))
    if both := {cue.subject: cue.name for cue in cues}.keys() & {cue.subject for cue in honest}:
        raise InputError(f"Both --shortcut and --not_shortcut name the {min(both)}. Leave one of them out.")
    for cue in cues:
        if cue.kind in ("column", "word"):  # the others take a pass over the inputs
            seen = {value for split in data.sizes for value in np.unique(cue_values(data, cue, split))} - {UNKNOWN}
            if not 1 < len(seen) <= MOST_GROUP_VALUES:
                raise InputError(
                    f"The shortcut ({cue.name}) is {'the same in every row' if len(seen) < 2 else 'like an id'}, so "
                    "its rows cannot be compared with others. Check its spelling, or name another."
                )
    cues, honest = (
        [
            fitted_concept(data, cue, concept_model, is_shortcut=given is cues) if isinstance(cue, ConceptCue) else cue
            for cue in given
        ]
        for given in (cues, honest)
    )
    return cues, honest


def cue_values(data: SearchedData, cue: Cue, split: str, features_of: SliceFeatures | None = None) -> np.ndarray:
    features = features_of(cue, split) if features_of and isinstance(cue, SliceCue) else None
    evidence = evidence_for(data, cue, split, features)
    if isinstance(cue, SliceCue) and (evidence.features is None or evidence.features.shape[1] != len(cue.origin)):
        raise InputError(
            f"The shortcut ({cue.name}) is a region of another model's features. Repair the model that was audited, "
            "or name the stored audit, as in found:runs/audit#1."
        )
    return cue.values(evidence)


def group_columns_for(cues: Sequence[Cue], values: Sequence[np.ndarray]) -> dict[str, pa.Array]:
    """The names leave found words out, since a table of groups may be published."""
    names = [
        cue.column if isinstance(cue, ColumnCue) else f"shortcut {number}" if len(cues) > 1 else "shortcut"
        for number, cue in enumerate(cues, 1)
    ]
    filled = []
    for cue, own in zip(cues, values, strict=True):
        shown = (
            {word: f"word {number}" for number, word in enumerate(cue.words, 1)}
            if isinstance(cue, WordCue) and cue.words[1:]
            else {}
        )
        filled.append(pa.array([(shown | {UNKNOWN: "unknown"}).get(one, one) for one in own.tolist()], pa.string()))
    return dict(zip(names, filled, strict=True))


def _fitted(data: SearchedData, cue: Cue) -> Cue:
    if column := column_of(cue):
        found = find_column(data.columns, column, "column in the shortcut")
        if isinstance(cue, ColumnCue) and not cue.cuts:
            return ColumnCue.of(found).binned_for(evidence_for(data, ColumnCue.of(found), next(iter(data.sizes))))
    elif isinstance(cue, MarksCue):
        _check_rows(data, cue)
    elif cue.kind not in (*data.modality.cue_kinds, "concept"):
        raise InputError(f"The shortcut ({cue.name}) cannot be read from {data.modality.name} input. Name a column:.")
    return cue


def _check_rows(data: SearchedData, cue: MarksCue) -> None:
    labels: dict[str, int] = {}
    for split, size in data.sizes.items():
        table = data.take(split, np.arange(size), ["row_id", "label"])
        labels |= dict(zip(table["row_id"].to_pylist(), table["label"].to_pylist(), strict=True))
    for row_id, label in zip_longest(cue.row_ids, cue.labels):
        has_class = label and isinstance(labels.get(row_id), int)  # several labels have none to compare
        if row_id not in labels or (has_class and len(set(value_keys([data.label_names[labels[row_id]], label]))) > 1):
            raise InputError(
                f"The shortcut ({cue.name}) marks a row {row_id!r} that this data lacks, or gives another class. "
                "Use the data that the rows were taken from, in the same order."
            )


def evidence_for(data: SearchedData, cue: Cue, split: str, features: np.ndarray | None = None) -> Evidence:
    only_its_column = replace(data, columns=list(filter(None, [column_of(cue)])), ignored=[])
    return read_evidence(only_its_column, split, np.arange(data.sizes[split]), features, [cue.kind])
