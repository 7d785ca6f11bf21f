"""What a user's function returns for some rows, in any usual form: scores for each class, or the classes themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hf_margctrl.data.values import tidy
from hf_margctrl.metrics.logits import per_class

PROBABILITY = "probability_"  # and a class's name, for a column of its scores
SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Answers:
    values: np.ndarray  # the rows' classes as text, or their scores
    names: list[str] | None = None  # of the scores' columns

    @classmethod
    def of(cls, returned: Any) -> "Answers":
        returned = returned.detach().cpu().float().numpy() if hasattr(returned, "detach") else returned
        if isinstance(returned, list | tuple) and returned and (rows := list(map(_by_class, returned)))[0] is not None:
            if len(rows[0]) == 1:  # a pipeline's likeliest class alone
                return cls(np.array([str(next(iter(row))) for row in rows]))
            returned = pd.DataFrame(rows).fillna(0.0)
        if hasattr(returned, "columns"):
            columns = [str(name) for name in returned.columns]
            scores = [name.startswith(PROBABILITY) for name in columns]  # as `predict` gives them
            kept = np.flatnonzero(scores if any(scores) else np.ones(len(columns)))
            names = [columns[item].removeprefix(PROBABILITY) for item in kept]
            return cls(
                np.asarray(returned)[:, kept].astype(float),
                None if isinstance(returned.columns, pd.RangeIndex) else names,
            )
        values = np.asarray(returned)
        is_classes = values.ndim == 1 and values.dtype.kind != "f" and all(value is not None for value in values)
        return cls(np.array([tidy(str(value)) for value in values]) if is_classes else values)

    @property
    def are_classes(self) -> bool:
        return self.values.ndim == 1 and self.values.dtype.kind == "U"

    def logits(self, is_multi_label: bool) -> np.ndarray:
        """Scores from 0 to 1 are probabilities, and any others are logits already."""
        values = self.values.astype(np.float64)
        values = values[..., 1].T if values.ndim == 3 else values.reshape(len(values), -1)  # scikit-learn's, of labels
        if ((values < 0) | (values > 1)).any():
            return values if is_multi_label else per_class(values)
        logs, others = (np.log(shares.clip(SMALLEST_PROBABILITY)) for shares in (values, 1 - values))
        return logs - others if is_multi_label else np.hstack([others, logs]) if values.shape[1] == 1 else logs


def _by_class(answer: Any) -> Any:
    """From a dict of scores, or from a pipeline's dicts of `label` and `score`."""
    if isinstance(answer, Mapping):
        return {answer["label"]: answer.get("score", 1.0)} if "label" in answer else answer
    if isinstance(answer, list) and answer and isinstance(answer[0], Mapping):
        return {item["label"]: item["score"] for item in answer}
    return None
