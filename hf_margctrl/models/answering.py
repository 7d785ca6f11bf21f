"""A trained classifier's logits by the shortest way: from cached features, and in bf16 where that changes no class."""

from typing import Any

import numpy as np

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.row_cache import n_missing
from hf_margctrl.hardware import hardware
from hf_margctrl.models.arithmetic import is_large, may_round
from hf_margctrl.models.frozen import backbone_in_cache
from hf_margctrl.models.heads import has_several_labels, headless
from hf_margctrl.models.identity import identity_of
from hf_margctrl.models.inference import cached_outputs, head_reads_features, logits_from, predict_logits, recipe_of
from hf_margctrl.models.rechecking import Recheck


class Answerer:
    """For as long as the model's weights stay as they are."""

    def __init__(self, model: Any, example: Rows) -> None:
        self._model, self._reads_features = model, head_reads_features(model, example)
        self._is_rounded = may_round(model)
        self._recheck, self._keeps = Recheck(has_several_labels(model)), hardware().keeps_answers and is_large(model)
        if self._reads_features:
            with headless(model):
                self._identity = backbone_in_cache(model, example) or (identity_of(model) if self._keeps else None)
        else:
            self._identity = identity_of(model) if self._keeps else None

    def answers(self, rows: Rows, with_features: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """The logits and, if they are wanted or at hand, what enters the head."""
        if not (self._is_rounded and hardware().may_round and len(rows) > self._recheck.n_owed):
            return self._pass(rows, with_features, is_rounded=False)
        # Rounding depends on the batch, and equal inputs must get equal answers.
        keys = np.array(rows.inputs.content_keys())[rows.positions]
        _, firsts, first_of_row = np.unique(keys, return_index=True, return_inverse=True)
        logits, features = self._pass(distinct := rows.select(firsts), with_features, is_rounded=True)
        logits = self._recheck(logits, lambda near: self._pass(distinct.select(near), False, is_rounded=False)[0])
        return logits[first_of_row], None if features is None or not with_features else features[first_of_row]

    def _pass(self, rows: Rows, with_features: bool, is_rounded: bool) -> tuple[np.ndarray, np.ndarray | None]:
        kind = "features" if self._reads_features else "outputs"
        is_cached = self._keeps or self._are_all_cached(rows, kind, is_rounded)

        def outputs() -> np.ndarray:
            if is_cached:
                return cached_outputs(self._model, self._identity, rows, kind, is_rounded)
            return predict_logits(self._model, rows, is_rounded)

        if not (self._reads_features and (is_cached or with_features)):
            return outputs(), None
        with headless(self._model):
            features = outputs()
        return logits_from(self._model, features), features

    def _are_all_cached(self, rows: Rows, kind: str, is_rounded: bool) -> bool:
        if not self._identity:
            return False
        keys = rows.inputs.content_keys()
        return not n_missing(kind, recipe_of(self._identity, rows, is_rounded), (keys[row] for row in rows.positions))
