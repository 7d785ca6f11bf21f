"""What an audit needs of a classifier, whatever it is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hf_margctrl.data.task import Task
from hf_margctrl.models.classifiers.labels import LabelMatch

Inputs = dict[str, Any]  # one row's, named as in a Task


@dataclass(frozen=True)
class Outputs:
    """For some rows. The logits have a column for each of the classifier's own classes."""

    logits: np.ndarray
    features: np.ndarray | None = None  # what enters the head
    classes: np.ndarray | None = None  # where it decides by a rule of its own

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(axis=1) if self.classes is None else self.classes


class Classifier(Protocol):
    @property
    def model(self) -> Any: ...

    @property
    def name(self) -> str: ...

    @property
    def hub_id(self) -> str | None: ...

    @property
    def revision(self) -> str | None: ...

    @property
    def is_multi_label(self) -> bool: ...

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Those that it was saved with, by its own classes."""

    def class_names(self, task: Task) -> Sequence[str]:
        """Its classes. It refuses a task that it cannot read."""

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch: ...

    def outputs(self, task: Task, split: str, with_features: bool = False) -> Outputs: ...

    def edited(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> Outputs:
        """For these rows of the split, with other inputs in place of their own."""
