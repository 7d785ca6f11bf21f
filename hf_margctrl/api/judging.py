"""What an audit does for a judge of two answers: it asks in both orders, within a number of calls."""

import uuid
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import ORDER
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.sides import CHOSEN, REJECTED
from hf_margctrl.models.classifiers.judges import FORM, Judge
from hf_margctrl.shortcuts.cues.answers import AnswerCue
from hf_margctrl.shortcuts.cues.base import cue_classes
from hf_margctrl.shortcuts.rules import FEWEST_ROWS
from hf_margctrl.shortcuts.sample import Sample

SHARE_FOR_SCORING = 0.5  # of the calls, where not every pair can be asked. The edits get the rest


def judge_of(classifier: Any) -> Judge:
    """From a generative model, or a function."""
    if not callable(ask := getattr(classifier, "judge", classifier.model)):
        raise InputError(f"{classifier.name} cannot compare answers. {FORM}.")
    return Judge(ask, classifier.name, classifier.hub_id, classifier.revision)


def in_both_orders(task: Task, split: str, max_calls: int, seed: int) -> Task:
    """That split alone, with each pair twice."""
    from datasets import Dataset, DatasetDict

    n_pairs, most = len(task.splits[split]), max(int(SHARE_FOR_SCORING * max_calls) // 2, 1)
    kept = np.sort(np.random.default_rng(seed).permutation(n_pairs)[:most])
    notes, skipped = (
        [f"Each pair is asked in both orders, so there are {2 * len(kept):,} rows."],
        dict(task.skipped_rows),
    )
    if n_left_out := n_pairs - len(kept):
        skipped["--max_calls"] = n_left_out
        notes.append(f"Rows left out (--max_calls): {n_left_out:,} of {n_pairs:,} pairs, at random.")
    table, order = task.splits[split].with_format("arrow")[kept.repeat(2)], pa.array([CHOSEN, REJECTED] * len(kept))
    ids = pc.binary_join_element_wise(table["row_id"].cast(pa.string()), pa.array(["", " swapped"] * len(kept)), "")
    rows = Dataset(
        with_column(table, "row_id", ids).append_column(ORDER, order).replace_schema_metadata(),
        fingerprint=uuid.uuid4().hex,
    )
    return replace(
        task,
        splits=DatasetDict({split: rows}),
        positions={split: task.positions[split][kept.repeat(2)]},
        unit_codes=np.arange(len(task.given or ())) if task.unit_codes is None else task.unit_codes,
        notes=[*task.notes, *notes],
        skipped_rows=skipped,
    )


def rows_for_each_edit(sample: Sample, max_calls: int) -> int:
    """The calls that scoring leaves are shared among the checks' edits and their controls."""
    cues = [cue for kind in cue_classes() for cue in kind.standard(sample) if isinstance(cue, AnswerCue)]
    most = (max_calls - sample.size) // (2 * sum(len(cue.rewrites()) for cue in cues))
    return most if most >= FEWEST_ROWS else 0
