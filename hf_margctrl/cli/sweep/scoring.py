"""The scores that a sweep reports, which are taken after a model is selected: nothing selects by them."""

from itertools import chain
from typing import Any

import numpy as np
import torch

from hf_margctrl.api.run.scores import tuned_offsets
from hf_margctrl.cli.sweep.trials import Outcome
from hf_margctrl.data.batches import Rows
from hf_margctrl.metrics.groups import AVERAGES, group_name, group_table, shortcut_and_leftover_margins
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import head_of
from hf_margctrl.models.linear.stacked import as_one_logit, head_logits
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.batched import is_linear_head

HEADS_AT_ONCE = 32


class Scorer:
    """Linear heads wait for `finish`, which reads the rows once for many. `tuning_rows` are for a tuned threshold."""

    def __init__(self, rows: Rows, tuning_rows: Rows | None) -> None:
        self.rows, self.tuning_rows = rows, tuning_rows
        self._waiting: list[tuple[GroupTrainer, Outcome, list[float] | None]] = []
        self._heads: list[torch.Tensor] = []

    def add(self, trainer: GroupTrainer, outcome: Outcome, rule: str) -> None:
        """Score the model as it is now."""
        tuning = self.tuning_rows
        offsets = None if tuning is None else tuned_offsets(trainer.logits(tuning), tuning, rule)
        if is_linear_head(trainer.model, self.rows):
            self._waiting.append((trainer, outcome, offsets))
            self._heads.append(head_of(trainer.model))
        else:
            self._fill_in(trainer, outcome, offsets, trainer.logits(self.rows))

    def finish(self) -> None:
        if not self._waiting:
            return
        heads = as_one_logit(torch.stack(self._heads))
        features = self.rows.batch(np.arange(len(self.rows)), heads.device)["inputs"]
        each = chain.from_iterable(head_logits(some, features).cpu().numpy() for some in heads.split(HEADS_AT_ONCE))
        for waiting, logits in zip(self._waiting, each, strict=True):
            self._fill_in(*waiting, logits)

    def _fill_in(
        self, trainer: GroupTrainer, outcome: Outcome, offsets: list[float] | None, logits: np.ndarray
    ) -> None:
        table = table_of(trainer, self.rows, logits)
        worst = table["worst_group"]
        outcome["reported"] = {key: table[key] for key in AVERAGES} | {"worst_group": worst and group_name(worst)}
        outcome["reported"] |= shortcut_and_leftover_margins(table["groups"], trainer.train_sizes())
        if offsets:
            tuned = table_of(trainer, self.rows, per_class(logits) + offsets)
            outcome["reported"] |= {f"tuned_{key}": tuned[key] for key in AVERAGES}


def table_of(trainer: GroupTrainer, rows: Rows, logits: np.ndarray) -> dict[str, Any]:
    return group_table(
        labels=rows.known_labels,
        label_names=trainer.class_names or [],
        logits=logits,
        attributes=rows.attributes,
        train_sizes=trainer.train_sizes(),
    )
