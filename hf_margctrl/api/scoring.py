"""Running a classifier over one split for an audit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import expit

from hf_margctrl.data.examples import ExampleOf, examples_from
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import cell_classes, cells_of
from hf_margctrl.metrics.thresholds import classes_at, is_flagged
from hf_margctrl.models.classifiers.base import Classifier, Inputs, Outputs
from hf_margctrl.models.classifiers.labels import LabelMatch
from hf_margctrl.results.predictions import SplitPredictions, predictions_of
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.sample import Sample, joined_samples, sample_of


@dataclass(kw_only=True)
class Audited:
    """One split's predictions, from a model or a table, and all else that the engine can draw on."""

    split: str
    samples: dict[str, Sample]  # of every split
    joined: Sequence[str] = ()  # the splits behind `split`, where it is more than one
    rows: SplitPredictions | None = None  # where there are labels and predictions
    match: LabelMatch | None = None
    example_of: ExampleOf | None = None
    outputs: Outputs | None = None  # a model's own
    edited: Callable[[np.ndarray, list[Inputs]], Outputs] | None = None  # for some rows, given other inputs
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by the data's classes
    most_tokens: int | None = None  # of a text, that the model reads
    most_edited: int | None = None  # rows for each edit, where calls are limited
    is_multi_label: bool = False
    cell_rows: np.ndarray | None = None  # with several labels, the row behind each entry of `rows`

    @property
    def sample(self) -> Sample:
        return joined_samples([self.samples[name] for name in self.joined]) if self.joined else self.samples[self.split]

    def predictor(self) -> Predictor | None:
        """With several labels, each set of them that is predicted counts as a class."""
        if not (self.outputs and self.match and (edited := self.edited)):
            return (
                Predictor(self.rows.predictions, self.rows.label_names)
                if self.rows and not self.is_multi_label
                else None
            )
        names: Any = [] if self.is_multi_label else self.match.data_names
        decide = partial(self._label_sets, names=names) if self.is_multi_label else self._classes
        said = decide(self.outputs)
        limits = self.most_tokens, self.most_edited
        return Predictor(said.classes, names, lambda rows, inputs: decide(edited(rows, inputs)), said, *limits)

    def _classes(self, outputs: Outputs) -> Predicted:
        assert self.match
        names, targets, classes = self.match.data_names, self.match.targets, outputs.predictions
        for name, threshold in self.thresholds.items():
            classes = classes_at(outputs.logits, targets == names.index(name), threshold)
        predicted = Predicted.of(outputs.logits, classes)
        return replace(predicted, classes=targets[classes]) if self.rows else predicted

    def _label_sets(self, outputs: Outputs, names: list[str]) -> Predicted:
        assert self.match
        labels, logits = self.match.data_names, outputs.logits[:, self.match.model_columns()]
        flagged = np.column_stack(
            [is_flagged(column, self.thresholds.get(name, 0.5)) for name, column in zip(labels, logits.T, strict=True)]
        )
        said = [", ".join(compress(labels, row)) or "no label" for row in flagged.tolist()]
        names += [name for name in dict.fromkeys(said) if name not in names]
        return Predicted(np.array(list(map(names.index, said))), logits, flagged, expit(np.abs(logits)).prod(axis=1))


def run_over(
    classifier: Classifier,
    task: Task,
    split: str,
    label_map: Sequence[str] | None = None,
    with_features: bool = False,
    positive_label: str | None = None,
) -> Audited:
    match = match_of(classifier, task, label_map)
    outputs = classifier.outputs(task, split, with_features)
    refuse_broken(outputs.logits, classifier.name)

    def features_under(name: str, model: str | None) -> np.ndarray | None:
        is_known = name == split and (outputs.features is not None or with_features)
        return outputs.features if is_known else classifier.outputs(task, name, True).features

    samples = {
        name: replace(sample_of(task, name), features_under=cache(partial(features_under, name)))
        for name in task.splits
    }
    if not task.is_labelled:
        samples = {name: replace(sample, label_names=match.data_names) for name, sample in samples.items()}
    return Audited(
        split=split,
        samples=samples,
        rows=_scored(task, split, match, outputs, positive_label) if task.is_labelled else None,
        match=match,
        example_of=examples_from(task),
        outputs=outputs,
        most_tokens=getattr(classifier, "most_tokens", None),
        edited=partial(classifier.edited, task, split),
        is_multi_label=task.is_multi_label or (classifier.is_multi_label and not task.is_labelled),
        cell_rows=cells_of(task.labels(split))[0] if task.is_multi_label else None,
    )


def match_of(classifier: Classifier, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
    """Rows with no labels take the model's own classes."""
    match = classifier.match(task, label_map) if task.is_labelled else LabelMatch.same(classifier.class_names(task))
    if task.is_multi_label:
        match.model_columns()  # refuses a label that the model lacks
    return match


def saved_positive(classifier: Classifier, match: LabelMatch) -> str | None:
    """The data's class that the model was made to flag: that of its threshold, or of its single logit."""
    is_one_logit = list(match.model_names) == cell_classes(match.model_names[-1:])
    return next(
        iter(saved_thresholds(classifier, match)), match.pairs().get(match.model_names[1]) if is_one_logit else None
    )


def saved_thresholds(classifier: Classifier, match: LabelMatch) -> dict[str, float]:
    """By the data's classes."""
    return {
        match.pairs()[name]: threshold for name, threshold in classifier.thresholds.items() if name in match.pairs()
    }


def refuse_broken(logits: np.ndarray, name: str) -> None:
    if broken := int((~np.isfinite(logits)).any(axis=1).sum()):
        raise InputError(f"The logits of {name!r} are not finite in {broken:,} rows. Check its weights and the inputs.")


def _scored(task: Task, split: str, match: LabelMatch, outputs: Outputs, positive: str | None) -> SplitPredictions:
    if task.is_multi_label:
        return predictions_of(task, split, outputs.logits[:, match.model_columns()])
    rows = predictions_of(task, split, outputs.logits).with_positive(positive)
    rows.predictions, rows.logits = match.targets[outputs.predictions], match.in_data_order(outputs.logits)
    match.refuse_if_belied(rows.labels, rows.predictions)
    rows.log_odds = match.log_odds(outputs.logits, rows.positive) if rows.logits is None else None
    return rows
