"""A classifier's predictions for rows that need have no labels."""

from collections.abc import Mapping
from contextlib import nullcontext
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from hf_margctrl.api.scoring import refuse_broken, saved_positive
from hf_margctrl.api.thresholds import positive_label_of
from hf_margctrl.data.source import UNSPLIT
from hf_margctrl.data.task import Task
from hf_margctrl.hardware import in_float32
from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.metrics.thresholds import classes_at, evident_positive, is_flagged
from hf_margctrl.models.classifiers.answers import PROBABILITY
from hf_margctrl.models.classifiers.base import Classifier
from hf_margctrl.models.classifiers.labels import LabelMatch
from hf_margctrl.settings.thresholds import ThresholdSettings

PREDICTION = "prediction"


def predict(classifier: Classifier, task: Task, settings: ThresholdSettings, index: Any = None) -> pd.DataFrame:
    names, probabilities, is_predicted = decisions(classifier, task, settings)
    frame = pd.DataFrame(probabilities, index, [PROBABILITY + name for name in names])
    frame.insert(0, PREDICTION, [",".join(compress(names, flags)) for flags in is_predicted.tolist()])
    return frame


def decisions(
    classifier: Classifier, task: Task, settings: ThresholdSettings
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The classes or labels, and for each row their probabilities and which of them are predicted."""
    names = list(classifier.class_names(task))
    thresholds = thresholds_of(classifier, names, settings)
    with in_float32() if thresholds else nullcontext():
        outputs = classifier.outputs(task, UNSPLIT)
    refuse_broken(logits := outputs.logits, classifier.name)
    if classifier.is_multi_label:
        flagged = [
            is_flagged(of_class, thresholds.get(name, 0.5)) for name, of_class in zip(names, logits.T, strict=True)
        ]
        return names, expit(logits.astype(float)), np.column_stack(flagged)
    classes = outputs.predictions
    for name, threshold in thresholds.items():
        classes = classes_at(logits, np.array(names) == name, threshold)
    return names, np.exp(log_probabilities(logits)), classes[:, None] == np.arange(len(names))


def thresholds_of(classifier: Classifier, names: list[str], settings: ThresholdSettings) -> Mapping[str, float]:
    if (threshold := settings.threshold) is None:
        return classifier.thresholds
    saved = saved_positive(classifier, LabelMatch.same(names))
    positive = positive_label_of(settings, names, is_multi_label=classifier.is_multi_label, saved=saved)
    flagged = names if classifier.is_multi_label else [positive or names[evident_positive(names) or 0]]
    return dict.fromkeys(flagged, threshold)
