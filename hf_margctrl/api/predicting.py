"""A classifier's predictions for rows that need have no labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hf_margctrl.auditing.classifiers import Classifier
from hf_margctrl.auditing.model import refuse_broken
from hf_margctrl.data.loading import load_inputs
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.logits import log_probabilities

PREDICTION, PROBABILITY = "prediction", "probability_"


def predict(
    classifier: Classifier, rows: Any, trained_on: Mapping[str, Any] | None, flags: Mapping[str, Any]
) -> tuple[Task, pd.DataFrame]:
    """`trained_on` is the `dataset` entry of the classifier's results, whose columns are looked for first."""
    kind, preferred = ((trained_on or {}).get(key) for key in ("kind", "input_names"))
    task = load_inputs(rows, str(getattr(classifier, "kind", kind)), preferred=preferred, **flags)
    names, logits = list(classifier.class_names(task)), classifier.outputs(task, UNSPLIT)[0]
    refuse_broken(logits, classifier.name)
    index = rows.index if isinstance(rows, pd.DataFrame | pd.Series) else None
    frame = pd.DataFrame(np.exp(log_probabilities(logits)), index, [PROBABILITY + name for name in names])
    frame.insert(0, PREDICTION, np.array(names)[logits.argmax(axis=1)])
    return task, frame
