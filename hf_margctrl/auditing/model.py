"""Running a classifier over one split for an audit."""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.auditing.classifiers import Classifier, Inputs, Outputs
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import LabelMatch
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import cell_classes, cells_of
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
    match = classifier.match(task, label_map)
    if task.is_multi_label:
        match.model_columns()  # refuses a label that the model lacks
    return audited_from(classifier, task, split, match, classifier.outputs(task, split, with_features), positive_label)


def saved_positive(classifier: Classifier, match: LabelMatch) -> str | None:
    """The data's class that the model was made to flag: that of its threshold, or of its single logit."""
    is_one_logit = list(match.model_names) == cell_classes(match.model_names[-1:])
    return next(
        iter(saved_thresholds(classifier, match)), match.pairs().get(match.model_names[1]) if is_one_logit else None
    )


def saved_thresholds(classifier: Classifier, match: LabelMatch) -> dict[str, float]:
    """By the data's classes."""
    return {match.pairs()[name]: own for name, own in classifier.thresholds.items() if name in match.pairs()}


def audited_from(
    classifier: Classifier,
    task: Task,
    split: str,
    match: LabelMatch,
    outputs: Outputs,
    positive_label: str | None = None,
) -> Audited:
    logits, features = outputs.logits, outputs.features
    refuse_broken(logits, classifier.name)
    if task.is_multi_label:
        rows = predictions_of(task, split, logits[:, match.model_columns()])
    else:
        rows = predictions_of(task, split, logits).with_positive(positive_label)
        rows.predictions, rows.logits = match.targets[outputs.predictions], match.in_data_order(logits)
        match.refuse_if_belied(rows.labels, rows.predictions)
        rows.log_odds = match.log_odds(logits, rows.positive) if rows.logits is None else None

    def classify(chosen: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        edited = classifier.edited(task, split, chosen, inputs)
        if task.is_multi_label:
            return edited.logits[:, match.model_columns()]
        if thresholds := list(audited.rows.thresholds.values()):  # chosen by now, for the positive label alone
            return match.targets[classes_at(edited.logits, match.targets == rows.positive, thresholds[0])]
        return match.targets[edited.predictions]

    audited = Audited(
        split=split,
        rows=rows,
        data=data_of_task(task),
        match=match,
        example_of=examples_from(task),
        features_of=lambda wanted: features if wanted == split else classifier.outputs(task, wanted, True).features,
        classify=classify,
        cell_rows=cells_of(task.labels(split))[0] if task.is_multi_label else None,
    )
    return audited


def refuse_broken(logits: np.ndarray, name: str) -> None:
    if broken := int((~np.isfinite(logits)).any(axis=1).sum()):
        raise InputError(f"The logits of {name!r} are not finite in {broken:,} rows. Check its weights and the inputs.")
