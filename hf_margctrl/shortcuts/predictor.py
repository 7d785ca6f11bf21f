"""A classifier as the engine sees it: its predictions for a sample, and a way to ask about edited rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.models.classifiers.base import Inputs


@dataclass(frozen=True)
class Predicted:
    """`scores` and `is_chosen` have a column for each of the classifier's own outputs."""

    classes: np.ndarray
    scores: np.ndarray  # log-probabilities or, of several labels, log-odds
    is_chosen: np.ndarray
    confidence: np.ndarray  # the probability of what it predicts

    @classmethod
    def of(cls, logits: np.ndarray, classes: np.ndarray | None = None) -> "Predicted":
        classes, scores = logits.argmax(axis=1) if classes is None else classes, log_probabilities(logits)
        is_chosen = classes[:, None] == np.arange(scores.shape[1])
        return cls(classes, scores, is_chosen, np.exp(scores[is_chosen]))

    def select(self, rows: np.ndarray) -> "Predicted":
        return Predicted(*(values[rows] for values in vars(self).values()))


Classify = Callable[[np.ndarray, list[Inputs]], Predicted]  # these rows, with these inputs in place of theirs


@dataclass(frozen=True)
class Predictor:
    """Stored predictions have no `classify`. The class -1 is one that the data lacks."""

    predictions: np.ndarray
    class_names: Sequence[str]
    classify: Classify | None = None
    said: Predicted | None = None  # of the rows as they are
    most_tokens: int | None = None  # of a text, that it reads
    most_edited: int | None = None  # rows for each edit and for its control, where calls are limited

    def select(self, rows: np.ndarray) -> "Predictor":
        classify = self.classify
        selected = (lambda chosen, inputs: classify(rows[chosen], inputs)) if classify else None
        return replace(
            self, predictions=self.predictions[rows], classify=selected, said=self.said and self.said.select(rows)
        )

    def name_of(self, number: int) -> str:
        return self.class_names[number] if number >= 0 else "another class"
