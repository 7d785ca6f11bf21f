"""A classifier's predictions for rows that need have no labels."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from hf_margctrl.auditing.classifiers import Classifier
from hf_margctrl.auditing.model import refuse_broken
from hf_margctrl.auditing.stored_columns import PROBABILITY
from hf_margctrl.auditing.thresholds import positive_label_of
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.metrics.thresholds import classes_at, evident_positive, is_flagged
from hf_margctrl.settings.thresholds import ThresholdSettings

PREDICTION = "prediction"


def predict(classifier: Classifier, task: Task, settings: ThresholdSettings, index: Any = None) -> pd.DataFrame:
    names = list(classifier.class_names(task))
    thresholds, logits = _thresholds(classifier, names, settings), classifier.outputs(task, UNSPLIT)[0]
    refuse_broken(logits, classifier.name)
    if classifier.is_multi_label:
        answers = np.column_stack(
            [is_flagged(own, thresholds.get(name, 0.5)) for name, own in zip(names, logits.T, strict=True)]
        )
        probabilities, predicted = expit(logits.astype(float)), [",".join(compress(names, own)) for own in answers]
    else:
        classes = logits.argmax(axis=1)
        for name, threshold in thresholds.items():
            classes = classes_at(logits, np.array(names) == name, threshold)
        probabilities, predicted = np.exp(log_probabilities(logits)), np.array(names)[classes].tolist()
    frame = pd.DataFrame(probabilities, index, [PROBABILITY + name for name in names])
    frame.insert(0, PREDICTION, predicted)
    return frame


def _thresholds(classifier: Classifier, names: list[str], settings: ThresholdSettings) -> Mapping[str, float]:
    if (threshold := settings.threshold) is None:
        return classifier.thresholds
    if not (classifier.is_multi_label or settings.positive_label):
        settings = replace(settings, positive_label=next(iter(classifier.thresholds), None))
    positive = positive_label_of(settings, names, is_multi_label=classifier.is_multi_label)
    flagged = names if classifier.is_multi_label else [positive or names[evident_positive(names) or 0]]
    return dict.fromkeys(flagged, threshold)
