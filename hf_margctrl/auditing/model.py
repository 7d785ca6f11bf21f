"""Running a classifier over one split for an audit."""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.auditing.classifiers import Classifier
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import LabelMatch, match_labels
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.results.stored import predictions_of


def run_over(
    classifier: Classifier, task: Task, split: str, label_map: Sequence[str] | None = None, with_features: bool = False
) -> Audited:
    match = match_labels(classifier.class_names(task), task.label_names, label_map)
    return audited_from(classifier, task, split, match, *classifier.outputs(task, split, with_features))


def audited_from(
    classifier: Classifier, task: Task, split: str, match: LabelMatch, logits: np.ndarray, features: np.ndarray | None
) -> Audited:
    refuse_broken(logits, classifier.name)
    rows = predictions_of(task, split, logits)
    rows.predictions, rows.logits = match.targets[logits.argmax(axis=1)], match.in_data_order(logits)
    return Audited(
        split=split,
        rows=rows,
        data=data_of_task(task),
        match=match,
        example_of=examples_from(task),
        features_of=lambda wanted: features if wanted == split else classifier.outputs(task, wanted, True)[1],
        classify=lambda chosen, inputs: match.targets[classifier.edited_logits(task, split, chosen, inputs).argmax(1)],
    )


def refuse_broken(logits: np.ndarray, name: str) -> None:
    if broken := int((~np.isfinite(logits)).any(axis=1).sum()):
        raise InputError(f"The logits of {name!r} are not finite in {broken:,} rows. Check its weights and the inputs.")
