"""A classifier as the engine sees it: its predictions for a sample, and a way to ask about edited rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.models.classifiers.base import Inputs


@dataclass(frozen=True)
class Predicted:
    classes: np.ndarray
    scores: np.ndarray  # a column for each of the classifier's own outputs
    confidence: np.ndarray  # the probability of what it predicts

    @classmethod
    def of(cls, logits: np.ndarray, classes: np.ndarray | None = None) -> "Predicted":
        classes, scores = logits.argmax(axis=1) if classes is None else classes, log_probabilities(logits)
        return cls(classes, scores, np.exp(scores[np.arange(len(classes)), classes]))


Classify = Callable[[np.ndarray, list[Inputs]], Predicted]  # these rows, with these inputs in place of theirs


@dataclass(frozen=True)
class Predictor:
    """Stored predictions have no `classify`. The class -1 is one that the data lacks."""

    predictions: np.ndarray
    class_names: Sequence[str]
    classify: Classify | None = None

    def select(self, rows: np.ndarray) -> "Predictor":
        classify = self.classify
        selected = (lambda chosen, inputs: classify(rows[chosen], inputs)) if classify else None
        return replace(self, predictions=self.predictions[rows], classify=selected)

    def name_of(self, number: int) -> str:
        return self.class_names[number] if number >= 0 else "another class"
