"""A scikit-learn estimator, or any function from rows to probabilities or classes, as a `Classifier`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from hf_margctrl.data.columns import listing
from hf_margctrl.data.modalities.vector import vectors_of
from hf_margctrl.data.task import Task
from hf_margctrl.data.values import TRUTH, tidy
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.cells import cell_classes
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.metrics.thresholds import evident_positive
from hf_margctrl.models.classifiers.answers import Answers
from hf_margctrl.models.classifiers.base import Inputs, Outputs
from hf_margctrl.models.classifiers.labels import NO_CLASS, LabelMatch, by_name, match_labels

ROWS_AT_ONCE = 256
ROWS_TRIED = (7, 3)  # two counts, since an answer may have as many classes, letters or columns as one of them
Form = Literal["frame", "list", "one"]


class Function:
    """It is given a DataFrame of the user's own columns, a list of inputs or one input, whichever it answers."""

    hub_id = revision = None

    def __init__(self, model: Any) -> None:
        self.model = model
        self.name: str = getattr(model, "__name__", type(model).__name__)
        methods = (getattr(model, name, None) for name in ("predict_proba", "decision_function", "predict"))
        self._call = next(filter(None, methods), model)
        if not callable(self._call):
            raise InputError(
                f"A model is a Hub id, a folder, a transformers model, a pipeline, an earlier result, a scikit-learn "
                f"estimator or a function, not {self.name}."
            )
        self.columns = list(getattr(model, "feature_names_in_", []))
        self._names = [tidy(str(name)) for name in getattr(model, "classes_", [])]
        self.is_multi_label, self.thresholds = False, dict[str, float]()
        self._gives_scores = not hasattr(model, "predict_proba") and hasattr(model, "decision_function")
        self._decides = bool(self._names) and hasattr(model, "predict") and self._call != model.predict
        self._form: Form | None = None
        self._is_open = False  # its classes are known only as it gives them
        self._is_nameless, self._tried = False, Answers(np.empty(0))

    def class_names(self, task: Task, label_map: Sequence[str] | None = None) -> list[str]:
        if task.is_multi_label and not self.is_multi_label:  # an estimator's classes are then the answers
            self.is_multi_label, self._names, self._decides = True, [], False
        self._form = self._form or self._find_form(task)
        if self._names:
            return self._names
        if self._tried.are_classes:  # it shows only some, so it is taken to have the data's, or as many ids
            self._is_open = not task.is_labelled
            named = [*self._tried.values.tolist(), *(pair.partition("=")[0].strip() for pair in label_map or ())]
            self._names = sorted(set(named))
            if (
                all(name.lower() in TRUTH or name.isdecimal() for name in named)
                and (by_name(named, task.label_names) < 0).all()
            ):
                others = [str(number) for number in range(len(task.label_names))]
            else:
                others = [] if label_map or self._is_open else task.label_names
            self._names += [name for name in others if by_name([name], self._names)[0] == NO_CLASS]
        else:
            n_classes, self._is_nameless = self._tried.logits(self.is_multi_label).shape[1], not self._tried.names
            self._names = self._tried.names or [f"LABEL_{index}" for index in range(n_classes)]
            if len(self._names) < n_classes:
                self._names = cell_classes(self._names)
        return self._names

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
        names = self.class_names(task, label_map)
        stated = {"has_class_ids": task.has_class_ids, "is_in_data_order": self._is_nameless}
        match = match_labels(names, task.label_names, label_map, **stated)
        is_lone_score = self._is_nameless and self._tried.values[0].size == 1
        if match.is_presumed and is_lone_score and evident_positive(task.label_names) == 0:
            return replace(match, targets=match.targets[::-1])
        return match

    def outputs(self, task: Task, split: str, with_features: bool = False) -> Outputs:
        """Of features, a function shows none. But rows that are vectors are their own."""
        outputs = self._outputs(task, split, np.arange(len(task.splits[split])), None)
        return (
            replace(outputs, features=vectors_of(task.splits[split]))
            if with_features and task.kind == "vector"
            else outputs
        )

    def edited(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> Outputs:
        return self._outputs(task, split, rows, inputs)

    def _outputs(self, task: Task, split: str, rows: np.ndarray, edited: list[Inputs] | None) -> Outputs:
        self.class_names(task)
        assert self._form
        answers, decided = [], []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            given = self._given(self._form, task, split, rows[part], edited and edited[part])
            answers.append(self._in_own_order(self._answers(self._form, given)))
            decided += [self._ids(self.model.predict(given))] if self._decides else []
        if self._is_open:
            answers = [np.pad(part, ((0, 0), (0, max(len(self._names), 2) - part.shape[1]))) for part in answers]
        values = np.concatenate(answers, axis=int(answers[0].ndim == 3))
        logits = per_class(values) if self._gives_scores else Answers(values).logits(self.is_multi_label)
        return Outputs(logits, classes=np.concatenate(decided) if decided else None)

    def _in_own_order(self, answers: Answers) -> np.ndarray:
        if answers.are_classes or (
            answers.values.ndim == 1 and self._call == getattr(self.model, "predict", None) and not self._is_nameless
        ):
            ids = self._ids(answers.values)
            return np.eye(len(self._names))[ids]
        if not answers.names or len(answers.names) == 1:
            return answers.values
        scores = np.zeros((len(answers.values), len(self._names)))
        scores[:, self._ids(answers.names)] = answers.values
        return scores

    def _ids(self, classes: Any) -> np.ndarray:
        distinct, places = np.unique([tidy(str(name)) for name in classes], return_inverse=True)
        self._names += [
            name for name in distinct.tolist() if self._is_open and by_name([name], self._names)[0] == NO_CLASS
        ]
        if NO_CLASS in (ids := by_name(distinct.tolist(), self._names)):
            stranger = str(distinct[ids == NO_CLASS][0])
            raise InputError(
                f"{self.name} predicts {stranger!r}, which is none of {listing(self._names)}. Say what it means, with "
                f"label_map={{{stranger!r}: CLASS}}."
            )
        return ids[places]

    def _find_form(self, task: Task) -> Form:
        split, failures = next(iter(task.splits)), []
        forms: list[Form] = ["frame"] if self.columns else ["frame", "list", "one"]
        for form in forms:
            for n_rows in reversed(ROWS_TRIED):
                given = self._given(form, task, split, np.arange(n_rows) % len(task.splits[split]), None)
                try:
                    self._tried = self._answers(form, given)
                except Exception as error:
                    failures.append(error)
                    break
            else:
                return form
        said = "; ".join(dict.fromkeys(f"{type(error).__name__}: {error}"[:200] for error in failures))
        raise InputError(
            f"{self.name} cannot classify these rows ({said}). It must take a DataFrame, a list of inputs or one "
            f"input, "
            "and return each row's class, or its probability for each class."
        ) from failures[len(failures) // 2]

    def _answers(self, form: Form, given: Any) -> Answers:
        if form == "one":
            each = map(self._call, given.to_dict("records") if isinstance(given, pd.DataFrame) else given)
            answers = Answers.of([item[0] if getattr(item, "ndim", 0) == 2 else item for item in each])
        else:
            answers = Answers.of(self._call(given))
        values = answers.values
        if values.ndim == 0 or values.dtype.kind == "O" or values.shape[int(values.ndim == 3)] != len(given):
            raise InputError(f"it returned {values.dtype} values of the shape {values.shape} for {len(given)} rows")
        return answers

    def _given(self, form: Form, task: Task, split: str, rows: np.ndarray, edited: list[Inputs] | None) -> Any:
        if form != "frame" and task.modality.columns:
            return _inputs_alone(task, split, rows, edited)
        frame = task.original(split, rows).to_pandas()
        for name in frame.columns[frame.dtypes == "object"]:  # pandas 2 would give None, which imputers pass over
            frame[name] = frame[name].where(frame[name].notna(), np.nan)
        if missing := [name for name in self.columns if name not in frame]:
            raise unknown(f"column that {self.name} reads:", missing[0], frame.columns)
        if edited:
            for name, cells in zip(task.input_names, pa.Table.from_pylist(edited).columns, strict=True):
                frame[name] = cells.to_pandas().where(lambda values: values.notna(), np.nan)
        return frame[self.columns or (frame.columns if task.modality.columns else task.input_names)]


class ZeroShotPipeline(Function):
    """Its candidates are the data's classes."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(self._scores)
        self.model, self.name, self._form = pipeline, Path(pipeline.model.name_or_path).name or "the pipeline", "list"

    def class_names(self, task: Task, label_map: Sequence[str] | None = None) -> list[str]:
        if not self._names and not all(any(map(str.isalpha, name)) for name in task.label_names):
            raise InputError("A zero-shot pipeline needs the classes in words. Give them, in order, as label_names.")
        if not self._names:
            self._names, self.is_multi_label = list(task.label_names), task.is_multi_label
        return self._names

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
        return LabelMatch.same(self.class_names(task))

    def _scores(self, inputs: list[Any]) -> list[Any]:
        inputs = [row["array"] if isinstance(row, dict) else row for row in inputs]
        answers = self.model(
            inputs, candidate_labels=self._names, **({"multi_label": True} if self.is_multi_label else {})
        )
        return [
            dict(zip(said["labels"], said["scores"], strict=True)) if isinstance(said, dict) else said
            for said in answers
        ]


def _inputs_alone(task: Task, split: str, rows: np.ndarray, edited: list[Inputs] | None) -> Any:
    """A list of texts, of pairs, of PIL images or of sounds as a pipeline takes them, or an array of vectors."""
    columns = [name for name in task.modality.columns if name in task.splits[split].column_names]
    records = edited or task.splits[split].select_columns(columns).with_format("arrow")[rows].to_pylist()
    values: list[Any] = [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in records]
    if isinstance(values[0], dict):
        return [task.modality.opened(file) for file in values]
    return np.array(values) if isinstance(values[0], list) else values
