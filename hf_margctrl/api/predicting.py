"""A classifier's predictions for rows that need have no labels."""

from typing import Any

import numpy as np
import pandas as pd

from hf_margctrl.auditing.classifiers import Classifier
from hf_margctrl.auditing.model import refuse_broken
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.logits import log_probabilities

PREDICTION, PROBABILITY = "prediction", "probability_"


def predict(classifier: Classifier, task: Task, index: Any = None) -> pd.DataFrame:
    names, logits = list(classifier.class_names(task)), classifier.outputs(task, UNSPLIT)[0]
    refuse_broken(logits, classifier.name)
    frame = pd.DataFrame(np.exp(log_probabilities(logits)), index, [PROBABILITY + name for name in names])
    frame.insert(0, PREDICTION, np.array(names)[logits.argmax(axis=1)])
    return frame
