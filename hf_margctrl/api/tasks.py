"""The rows that an audit or a repair is given: labelled, raw, or none at all."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_margctrl.data.roles.inputs import INPUT_FLAGS
from hf_margctrl.data.task import Task
from hf_margctrl.data.values import filled_cells, is_text
from hf_margctrl.errors import InputError, NoLabels
from hf_margctrl.metrics.folds import folds_of
from hf_margctrl.models.classifiers.labels import NO_CLASS, by_name
from hf_margctrl.settings.data import DataSettings
from hf_margctrl.shortcuts.rules import FEWEST_ROWS
from hf_margctrl.shortcuts.sentences import BUILT_IN_ROWS, built_in_sentences

if TYPE_CHECKING:
    from hf_margctrl.models.classifiers.base import Classifier

N_FOLDS = 5  # one to test on, one to select on, and the rest to fit


def task_for(classifier: Callable[[], "Classifier"], data: Any, settings: DataSettings, **flags: Any) -> Task:
    """The classifier is loaded only if the data leaves something open, so that bad data is refused at once."""
    from hf_margctrl.data.loading import load_task

    flags = settings.data_keywords(dataset=data) | flags
    unlabelled = flags | {"label_column": "none", "for_training": False}
    if data is None and not (any(settings.data_files) or settings.data_dir):
        if (kind := getattr(classifier(), "kind", "text")) == "text":
            return replace(load_task(**unlabelled | _sentences_for(classifier())), name=BUILT_IN_ROWS)
        if kind != "vector":
            raise InputError(
                f"Only a model of text can do without rows, and this one takes {kind} input. Give --dataset."
            )
    if isinstance(data, list | tuple) and data and all(isinstance(row, str) for row in data):
        return load_task(**unlabelled | {"dataset": {"text": data}})
    try:
        return load_task(**flags if settings.reads_labels else unlabelled)
    except NoLabels as refusal:
        try:
            task = load_task(**unlabelled)
        except InputError:
            raise refusal from None
        _refuse_overlooked_labels(task, classifier(), refusal)
        task.warnings.append("No column is evidently the label, so none is read. If there is one, give --label_column.")
        return task


def labelled_by(task: Task, classifier: "Classifier", seed: int) -> Task:
    """With the model's own answers as its labels, and cut anew into splits to train on."""
    from datasets import ClassLabel, Dataset, DatasetDict, concatenate_datasets

    if classifier.is_multi_label:
        raise InputError("A model with several labels a row is repaired on labelled rows. Give --label_column.")
    if sum(map(len, task.splits.values())) < N_FOLDS * FEWEST_ROWS:
        raise InputError(f"A repair needs at least {N_FOLDS * FEWEST_ROWS} rows. Give more or, for text, none at all.")
    names = list(classifier.class_names(task))
    answers = np.concatenate([classifier.outputs(task, split).predictions for split in task.splits])
    table = concatenate_datasets(list(task.splits.values())).remove_columns("label").with_format("arrow")[:]
    whole = Dataset(table, fingerprint=uuid.uuid4().hex)
    whole = whole.add_column("label", answers, new_fingerprint=uuid.uuid4().hex, feature=ClassLabel(names=names))
    positions = np.concatenate(list(task.positions.values()))
    folds = folds_of(answers, None if task.unit_codes is None else task.unit_codes[positions], N_FOLDS, seed)
    splits = {
        "train": np.flatnonzero(folds > 1),
        "validation": np.flatnonzero(folds == 1),
        "test": np.flatnonzero(folds == 0),
    }
    return replace(
        task,
        splits=DatasetDict({name: whole.select(rows, keep_in_memory=True) for name, rows in splits.items()}),
        positions={name: positions[rows] for name, rows in splits.items()},
        label_names=names,
        group_columns=[],
        made_splits=["validation", "test"],
        hashes=None,  # it learns no label from them, so they can still test it
    )


def counter_examples_for(task: Task, source: Any, settings: DataSettings) -> Task:
    """Read as the data was, as the split `all`."""
    from hf_margctrl.data.loading import load_task

    if not task.is_labelled:
        raise InputError("--counter_examples go beside labelled data. Give --dataset its labels, with --label_column.")
    flags = settings.table_keywords() | {"label_names": task.label_names, "split_column": "none", "split_by": "none"}
    flags |= {
        "feature_columns" if task.kind in ("table", "vector") else INPUT_FLAGS[task.kind]: task.input_names[0]
        if task.modality.suffixes
        else task.input_names
    }
    flags |= {
        "group_columns": ["none"],
        "for_training": False,
        "pixel_range": getattr(task.modality, "pixel_range", None),
    }
    try:
        try:
            added = load_task(source, **flags)
        except NoLabels:
            added = load_task(source, **flags, label_column=settings.label_column)
    except InputError as error:
        raise InputError(f"In --counter_examples: {error}") from error
    if len(added.splits) > 1:
        raise InputError("--counter_examples takes one table or folder of rows, with no splits.")
    if task.hashes is None or added.hashes is None or "test" not in task.positions:
        return added
    ((split, rows),) = added.positions.items()
    # One that is also a test row would flatter the verdict.
    is_new = ~np.isin(added.hashes[rows], task.hashes[task.positions["test"]])
    if not is_new.any():
        raise InputError("Every counter-example is also a test row of the data. Take them out of --dataset.")
    task.notes += [f"Rows left out (counter-examples that are test rows too): {(~is_new).sum():,}."] * (
        not is_new.all()
    )
    return replace(
        added, splits={split: added.splits[split].select(np.flatnonzero(is_new))}, positions={split: rows[is_new]}
    )


def _sentences_for(classifier: "Classifier") -> dict[str, Any]:
    sentences = built_in_sentences()
    names = getattr(classifier, "input_names", None) or getattr(classifier, "columns", None) or ["text"]
    columns = {name: sentences[shift:] + sentences[:shift] for shift, name in enumerate(names[:2])}
    return {"dataset": columns, "text_column": list(columns)}


def _refuse_overlooked_labels(task: Task, classifier: "Classifier", refusal: NoLabels) -> None:
    """A column under an unusual name that holds the model's own classes."""
    assert task.given is not None
    names = classifier.class_names(task)
    for column in set(task.given.column_names) - set(task.input_names):
        values = list(set(filled_cells(cells))) if is_text(cells := task.given[column][:1000]) else []
        if 1 < len(values) <= len(names) and (by_name(values, names) != NO_CLASS).all():
            raise InputError(f"{refusal} To do without labels, pass --label_column none.")
