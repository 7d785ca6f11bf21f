"""A scikit-learn estimator, or any function from rows to probabilities, as a `Classifier`."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.data.modalities.vector import vectors_of
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.logits import per_class

ROWS_AT_ONCE, ROWS_TRIED = 256, 7
SMALLEST_PROBABILITY = 1e-12


class Function:
    """It is called with a DataFrame of the user's own columns or, if that fails, with the inputs alone."""

    hub_id: str | None = None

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
        self._names = [str(name) for name in getattr(model, "classes_", [])]
        self.is_multi_label, self.thresholds = False, dict[str, float]()
        self._gives_scores = not hasattr(model, "predict_proba") and hasattr(model, "decision_function")
        self._takes_frames: bool | None = None

    def class_names(self, task: Task) -> list[str]:
        if task.is_multi_label and not self.is_multi_label:  # an estimator's classes are then the answers
            self.is_multi_label, self._names = True, []
        if not self._names:
            split = next(iter(task.splits))
            n_classes = self._logits(task, split, np.arange(min(ROWS_TRIED, len(task.splits[split])))).shape[1]
            self._names = self._names or [f"LABEL_{index}" for index in range(n_classes)]
        return self._names

    def outputs(self, task: Task, split: str, with_features: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """Of features, a function shows none. But rows that are vectors are their own."""
        rows = np.arange(len(task.splits[split]))
        parts = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
        logits = np.concatenate([self._logits(task, split, part) for part in parts])
        if with_features and task.kind == "vector":
            return logits, vectors_of(task.splits[split])
        return logits, None

    def edited_logits(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        return self._logits(task, split, rows, inputs)

    def _logits(self, task: Task, split: str, rows: np.ndarray, edited: list[Inputs] | None = None) -> np.ndarray:
        if self._takes_frames is None:
            self._takes_frames = self._reads_a_frame(task, split)
        if not self._takes_frames:
            return self._as_logits(self._call(_inputs_alone(task, split, rows, edited)), len(rows))
        frame = self._frame(task, split, rows)
        if edited:
            frame[task.input_names] = pd.DataFrame(edited).to_numpy()
        return self._as_logits(
            self._call(frame[self.columns or (frame.columns if task.modality.columns else task.input_names)]), len(rows)
        )

    def _frame(self, task: Task, split: str, rows: np.ndarray) -> pd.DataFrame:
        frame = task.original(split, rows).to_pandas()
        for name in frame.columns[frame.dtypes == "object"]:  # pandas 2 would give None, which imputers pass over
            frame[name] = frame[name].where(frame[name].notna(), np.nan)
        if missing := [name for name in self.columns if name not in frame]:
            raise unknown(f"column that {self.name} reads:", missing[0], frame.columns)
        return frame

    def _reads_a_frame(self, task: Task, split: str) -> bool:
        if self.columns or not task.modality.columns:
            return True
        frame = self._frame(task, split, np.arange(ROWS_TRIED) % len(task.splits[split]))
        # Code that expects a list walks over a frame's column names, so the two counts must differ.
        frame = frame[: ROWS_TRIED - (frame.shape[1] == ROWS_TRIED)]
        with suppress(Exception):
            return len(self._call(frame)) == len(frame)
        return False

    def _as_logits(self, answer: Any, n_rows: int) -> np.ndarray:
        if isinstance(answer, pd.DataFrame):
            self._names = self._names or [str(name).removeprefix("probability_") for name in answer.columns]
        values = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer)
        if self._gives_scores:
            return per_class(values)
        if self.is_multi_label:
            return self._log_odds(values, n_rows)
        if values.ndim == 1 and self._names and set(values.astype(str)) <= set(self._names):
            values = values.astype(str)[:, None] == np.array(self._names)  # an estimator that only names a class
        if values.dtype.kind in "biuf" and values.ndim in (1, 2) and len(values) == n_rows:
            values = values.reshape(n_rows, -1).astype(np.float64)
            values = np.column_stack([1 - values, values]) if values.shape[1] == 1 else values
            if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02):
                return np.log(values.clip(SMALLEST_PROBABILITY))
        raise InputError(
            f"{self.name} must return, for each of the {n_rows} rows, a probability for each class, summing to 1. It "
            f"returned {values.dtype} values of the shape {values.shape}. Apply a softmax to logits."
        )

    def _log_odds(self, values: np.ndarray, n_rows: int) -> np.ndarray:
        values = values[..., 1].T if values.ndim == 3 else values  # scikit-learn's two columns for each label
        if (
            values.dtype.kind not in "biuf"
            or values.ndim != 2
            or len(values) != n_rows
            or np.ptp(np.append(values, [0, 1])) != 1
        ):
            raise InputError(
                f"{self.name} must return, for each of the {n_rows} rows, a probability for each label. It returned "
                f"{values.dtype} values of the shape {values.shape}. Apply a sigmoid to logits."
            )
        values = values.astype(np.float64)
        return np.log(values.clip(SMALLEST_PROBABILITY)) - np.log((1 - values).clip(SMALLEST_PROBABILITY))


def _inputs_alone(task: Task, split: str, rows: np.ndarray, edited: list[Inputs] | None) -> Any:
    """A list of texts, of pairs, of PIL images or of sounds as a pipeline takes them, or an array of vectors."""
    columns = [name for name in task.modality.columns if name in task.splits[split].column_names]
    own = edited or task.splits[split].select_columns(columns).with_format("arrow")[rows].to_pylist()
    values: list[Any] = [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in own]
    if isinstance(values[0], dict):
        return [task.modality.opened(file) for file in values]
    return np.array(values) if isinstance(values[0], list) else values
