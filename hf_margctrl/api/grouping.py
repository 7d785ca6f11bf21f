"""Cues as groups: columns that are crossed with the label."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from hf_margctrl.data.limits import MOST_GROUP_VALUES
from hf_margctrl.data.modalities import table_encoding
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.shortcuts.cues.answers import AnswerCue
from hf_margctrl.shortcuts.cues.base import NO, UNKNOWN, YES, Cue
from hf_margctrl.shortcuts.cues.columns import ColumnCue
from hf_margctrl.shortcuts.cues.concept import ConceptCue
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.cues.words import PhraseCue, WordCue
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, ROWS_FOR_A_GROUP
from hf_margctrl.shortcuts.sample import Sample


def group_columns_for(cues: Sequence[Cue], sample: Sample) -> dict[str, pa.Array]:
    """The names leave found words out, since a table of groups may be published."""
    columns = {}
    for number, cue in enumerate(cues, 1):
        if (values := group_values(cue, sample)) is not None:
            words = cue.words if isinstance(cue, WordCue) and cue.words[1:] else ()
            shown = {word: f"word {place}" for place, word in enumerate(words, 1)} | {UNKNOWN: "unknown"}
            name = cue.column if isinstance(cue, ColumnCue) else f"shortcut {number}" if cues[1:] else "shortcut"
            name = cue.quality if isinstance(cue, AnswerCue) else name
            columns[name] = pa.array([shown.get(value, value) for value in values.tolist()], pa.string())
    return columns


def group_values(cue: Cue, sample: Sample) -> np.ndarray | None:
    """Of boilerplate or a family, whether a row has any."""
    is_too_varied = isinstance(cue, TextCue) and not isinstance(cue, PhraseCue)
    return np.where(cue.holds(sample), YES, NO) if is_too_varied else cue.values(sample)


def as_many_as_rows_bear(cues: Sequence[Cue], sample: Sample) -> list[Cue]:
    """Each further cue cuts every group, and tiny ones have scores that mean nothing."""
    kept: list[Cue] = []
    groups = np.zeros(sample.size) if sample.labels is None else sample.labels
    for cue in cues:
        if (values := group_values(cue, sample)) is None or len(np.unique(values)) > MOST_GROUP_VALUES:
            continue
        sizes = np.bincount(finer := codes_of(groups, values))
        if sizes.min() >= ROWS_FOR_A_GROUP if kept else sizes.mean() >= FEWEST_ROWS:
            kept, groups = [*kept, cue], finer
    return kept


def may_name_groups(cue: Cue, samples: Mapping[str, Sample]) -> bool:
    """Groups are published, and the user did not ask for these. So a column's values must be those of many rows."""
    if not isinstance(cue, ColumnCue):
        return not isinstance(cue, ConceptCue)  # which was scored on a few rows alone
    values, counts = np.unique(np.concatenate([cue.values(sample) for sample in samples.values()]), return_counts=True)
    return bool(counts.min() >= table_encoding.FEWEST_ROWS) and not any("@" in value for value in values)


def add_groups(task: Task, cues: Sequence[Cue], samples: Mapping[str, Sample], *, are_needed: bool) -> None:
    """Cross the task's groups with the cues' values, in each split that has them for every row."""
    for split in task.splits:
        values = {cue: group_values(cue, samples[split]) for cue in cues}
        if are_needed and (lacking := next((cue for cue in cues if values[cue] is None), None)):
            raise InputError(f"The shortcut ({lacking.name}) has no values to be a method's groups. Use --loss auto.")
        gaps = {cue: found == UNKNOWN for cue, found in values.items() if found is not None}
        if are_needed and (partial := next((cue for cue, gap in gaps.items() if gap.any() and not gap.all()), None)):
            raise InputError(
                f"The shortcut ({partial.name}) is empty in some {split} rows, so it cannot be a method's groups. Fill "
                "it in, or use --loss auto, which infers the rest."
            )
        if gaps and not any(gap.any() for gap in gaps.values()):
            task.add_groups(split, group_columns_for(cues, samples[split]))
