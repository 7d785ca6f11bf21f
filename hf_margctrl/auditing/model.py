"""Running a classifier over one split for an audit."""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.auditing.classifiers import Classifier, Inputs
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import LabelMatch, match_labels
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import cells_of
from hf_margctrl.metrics.thresholds import classes_at
from hf_margctrl.results.predictions import predictions_of


def run_over(
    classifier: Classifier,
    task: Task,
    split: str,
    label_map: Sequence[str] | None = None,
    with_features: bool = False,
    positive_label: str | None = None,
) -> Audited:
    match = match_labels(classifier.class_names(task), task.label_names, label_map)
    if task.is_multi_label:
        match.model_columns()  # refuses a label that the model lacks
    elif positive_label is None:
        positive_label = next(iter(saved_thresholds(classifier, match)), None)
    outputs = classifier.outputs(task, split, with_features)
    return audited_from(classifier, task, split, match, *outputs, positive_label=positive_label)


def saved_thresholds(classifier: Classifier, match: LabelMatch) -> dict[str, float]:
    """By the data's classes."""
    return {match.pairs()[name]: own for name, own in classifier.thresholds.items() if name in match.pairs()}


def audited_from(
    classifier: Classifier,
    task: Task,
    split: str,
    match: LabelMatch,
    logits: np.ndarray,
    features: np.ndarray | None,
    positive_label: str | None = None,
) -> Audited:
    refuse_broken(logits, classifier.name)
    if task.is_multi_label:
        rows = predictions_of(task, split, logits[:, match.model_columns()])
    else:
        rows = predictions_of(task, split, logits).with_positive(positive_label)
        rows.predictions, rows.logits = match.targets[logits.argmax(axis=1)], match.in_data_order(logits)
        rows.log_odds = match.log_odds(logits, rows.positive) if rows.logits is None else None

    def classify(chosen: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        edited = classifier.edited_logits(task, split, chosen, inputs)
        if task.is_multi_label:
            return edited[:, match.model_columns()]
        if thresholds := list(audited.rows.thresholds.values()):  # chosen by now, for the positive label alone
            return match.targets[classes_at(edited, match.targets == rows.positive, thresholds[0])]
        return match.targets[edited.argmax(axis=1)]

    audited = Audited(
        split=split,
        rows=rows,
        data=data_of_task(task),
        match=match,
        example_of=examples_from(task),
        features_of=lambda wanted: features if wanted == split else classifier.outputs(task, wanted, True)[1],
        classify=classify,
        cell_rows=cells_of(task.labels(split))[0] if task.is_multi_label else None,
    )
    return audited


def refuse_broken(logits: np.ndarray, name: str) -> None:
    if broken := int((~np.isfinite(logits)).any(axis=1).sum()):
        raise InputError(f"The logits of {name!r} are not finite in {broken:,} rows. Check its weights and the inputs.")
