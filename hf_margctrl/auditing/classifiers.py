"""What an audit needs of a classifier, whatever it is made of."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from hf_margctrl.data.task import Task

Inputs = dict[str, Any]  # one row's, named as in a Task


class Classifier(Protocol):
    """Logits have a column for each of the classifier's own classes."""

    @property
    def model(self) -> Any: ...

    @property
    def name(self) -> str: ...

    @property
    def hub_id(self) -> str | None: ...

    @property
    def is_multi_label(self) -> bool: ...

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Those that it was saved with, by its own classes."""

    def class_names(self, task: Task) -> Sequence[str]:
        """Its classes. It refuses a task that it cannot read."""

    def outputs(self, task: Task, split: str, with_features: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's logits, and what enters the head where that is asked for and can be had."""

    def edited_logits(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        """For these rows of the split, with other inputs in place of their own."""
