"""The course of `export`: the user's own rows, cured as far as rows alone can be."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from hf_margctrl.api.objects import name_for, take_cues
from hf_margctrl.api.tasks import counter_examples_for
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities.stored_files import FILE_TYPE
from hf_margctrl.data.stacking import stack, with_column
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, NoLabels
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.settings.export import ExportSettings
from hf_margctrl.settings.keywords import settings_from
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.columns import column_of
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.cures import donors_of, randomised, weights_with_added_rows
from hf_margctrl.shortcuts.rules import FEWEST_ROWS
from hf_margctrl.shortcuts.sample import Sample, joined_samples, sample_of
from hf_margctrl.shortcuts.specs import fitted_to, refuse_constant
from hf_margctrl.shortcuts.statistics import counts_by

WEIGHT = "weight"


def exported(data: Any, counter_examples: Any, flags: dict[str, Any]) -> pa.Table:
    """Every row in its order, and then any counter-examples. One with no label has the weight 1."""
    named, _, _ = take_cues(flags)
    settings = settings_from(
        ExportSettings, flags | {"dataset": name_for(data), "counter_examples": name_for(counter_examples)}
    )
    if named is None and counter_examples is None:
        raise InputError("Name what to cure with --shortcut. To see what the data has, audit it with no model.")
    keywords = settings.data_keywords(dataset=data, for_training=False)
    advisers, unlabelled = (
        Advisers.of(settings),
        load_task(
            **keywords | {"label_column": "none", "group_columns": ["none"]} | _inputs_of(task := _labelled(keywords))
        ),
    )
    if task.is_pairs:
        raise InputError("Pairs of answers cannot be exported. Train a reward model on them with `train --shortcut`.")
    every, places = _rows_of(unlabelled, advisers)
    sample, labelled_places = _rows_of(task, advisers)
    cues = fitted_to(sample, named or [], [])[0]
    refuse_constant(sample, cues)
    table, weights = unlabelled.given, np.ones(len(cast(pa.Table, unlabelled.given)))
    edited = [cue for cue in cues if cue.can_be_moved(sample)]
    for cue in cues:
        if cue not in edited:
            weights[labelled_places] *= _balancing_weights(cue, sample)
    table = _with_edits(table, edited, every, places, settings.split_seed)
    if counter_examples is not None:
        added = counter_examples_for(task, counter_examples, settings)
        more, more_places = _rows_of(added, advisers)
        rows = _with_edits(added.given, edited, more, more_places, settings.split_seed).take(more_places)
        labels, is_added = (
            np.concatenate([sample.known_labels, more.known_labels]),
            np.arange(sample.size + more.size) >= sample.size,
        )
        shared = weights_with_added_rows(labels, np.append(weights[labelled_places], np.ones(more.size)), is_added)
        weights[labelled_places] = shared[~is_added]
        table, weights = (
            stack([table, rows.select([name for name in rows.column_names if name in table.column_names])]),
            np.append(weights, shared[is_added]),
        )
    table = table.rename_columns([f"source_{name}" if name == WEIGHT else name for name in table.column_names])
    return table.append_column(WEIGHT, pa.array(weights))


def _labelled(keywords: dict[str, Any]) -> Task:
    try:
        return load_task(**keywords)
    except NoLabels:
        return load_task(**keywords | {"label_column": "none"})


def _inputs_of(task: Task) -> dict[str, Any]:
    return (
        {"feature_columns": task.input_names}
        if task.kind == "table"
        else {"text_column": task.input_names}
        if task.kind == "text"
        else {}
    )


def _rows_of(task: Task, advisers: Advisers) -> tuple[Sample, np.ndarray]:
    """Of all splits, and where they stand in the user's table."""
    return joined_samples([sample_of(task, name, advisers) for name in task.splits]), np.concatenate(
        [task.positions[name] for name in task.splits]
    )


def _with_edits(table: Any, cues: Sequence[Cue], sample: Sample, places: np.ndarray, seed: int) -> pa.Table:
    """A column is dropped, a cue in text is removed, and one in images is randomised."""
    if not sample.modality.columns:
        return table.drop_columns([column_of(cue) for cue in cues])
    if not cues:
        return table
    if sample.is_text:
        rows = sample.texts
        for cue in cues:
            rows = list(map(cast(TextCue, cue).cured, rows))
    else:
        rows = randomised(
            cues, sample, sample.every_row, donors_of(cues, sample, sample.size, np.random.default_rng(seed))
        )
    for name, key in zip(sample.input_names, sample.input_columns, strict=True):
        cells = table[name].to_pylist() if sample.is_text else [None] * len(table)
        for place, row in zip(places, rows, strict=True):
            cells[place] = row[key] if row[key] or cells[place] else cells[place]
        table = with_column(table, name, pa.array(cells, pa.string() if sample.is_text else FILE_TYPE))
    return table


def _balancing_weights(cue: Cue, sample: Sample) -> np.ndarray:
    """Under them the cue tells nothing of the label, and each class keeps its total."""
    if sample.labels is None:
        raise InputError(
            f"The shortcut ({cue.name}) cannot be edited out, so it takes one class a row. Give --label_column."
        )
    labels, values = sample.labels, cue.values(sample)
    values = cue.availability(sample, labels).guesses if values is None else codes_of(values)
    counts = counts_by(labels, values)
    # A rare mix counts as a few rows, or one of them would outweigh the rest.
    weights = (counts.sum(axis=0) / counts.clip(FEWEST_ROWS))[labels, values]
    return weights * (np.bincount(labels) / np.bincount(labels, weights).clip(1e-9))[labels]
