"""Single rows that are worth a look: the worst group's mistakes, and labels that may be wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_margctrl.metrics.logits import log_probabilities
from hf_margctrl.report.page.scored import Scored
from hf_margctrl.results.predictions import SplitPredictions

MISTAKES_SHOWN, LABEL_ERRORS_SHOWN = 6, 12
CONFIDENT = 0.9


@dataclass(frozen=True)
class Mistake:
    row_id: str
    label: str
    prediction: str
    confidence: float | None = None


@dataclass(frozen=True)
class LabelErrors:
    count: int
    surest: list[Mistake]
    least_confidence: float = CONFIDENT


def worst_group_mistakes(model: Scored) -> list[Mistake]:
    """Taken evenly from among them, since the most confident ones are not typical."""
    if model.rows is None or not model.worst_first:
        return []
    members = model.members(model.worst_first[0])
    wrong = members[model.rows.predictions[members] != model.rows.labels[members]]
    picks = np.linspace(0, len(wrong) - 1, min(MISTAKES_SHOWN, len(wrong))).astype(int)
    return [_mistake(model.rows, row) for row in wrong[picks]]


def label_errors(models: Sequence[Scored]) -> LabelErrors | None:
    """Rows to which every model with logits confidently gives the same other class. None where no model has any."""
    known = [(rows, rows.logits) for model in models if (rows := model.rows) and rows.logits is not None]
    if not known:
        return None
    first = known[0][0]
    agreed = np.logical_and.reduce([rows.predictions == first.predictions for rows, _ in known])
    wrong = np.flatnonzero(agreed & (first.predictions != first.labels) & (first.predictions >= 0))
    if not len(wrong):
        return LabelErrors(0, [])
    predicted = np.arange(len(wrong)), first.predictions[wrong]
    confidence = np.exp(np.min([log_probabilities(logits[wrong])[predicted] for _, logits in known], axis=0))
    count = int((confidence >= CONFIDENT).sum())
    surest = np.argsort(-confidence, kind="stable")[: min(count, LABEL_ERRORS_SHOWN)]
    return LabelErrors(count, [_mistake(first, wrong[index], float(confidence[index])) for index in surest])


def _mistake(rows: SplitPredictions, row: int, confidence: float | None = None) -> Mistake:
    predicted = rows.label_names[rows.predictions[row]] if rows.predictions[row] >= 0 else "another class"
    return Mistake(rows.row_ids[row].as_py(), rows.label_names[rows.labels[row]], predicted, confidence)
