"""The part of every trainer that scores groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from tqdm.auto import tqdm

from hf_margctrl.data.batches import ROW, Rows
from hf_margctrl.errors import TrainingDiverged
from hf_margctrl.metrics.groups import AVERAGES, GroupKey, group_sizes, group_table
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.heads import features_behind, logits_of, recorded_features
from hf_margctrl.results.stored import SplitPredictions
from hf_margctrl.trainers.support.grouped_data import KnowsRows
from hf_margctrl.trainers.support.selection import History


class ByRow:
    """Batches of values, put in their rows' places. Processes repeat rows to fill their last batch; each counts once.

    Room is made once, because a list of small tensors would pin the heap between each batch's large activations.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.columns: list[torch.Tensor] = []

    def put(self, numbers: torch.Tensor, *values: torch.Tensor) -> None:
        self.columns = self.columns or [value.new_zeros(self.n_rows, *value.shape[1:]) for value in values]
        for column, value in zip(self.columns, values, strict=True):
            column[numbers] = value

    def arrays(self) -> list[np.ndarray]:
        return [column.cpu().numpy() for column in self.columns]


class ScoresGroups(KnowsRows):
    """Adds group metrics to `evaluate` and `predict`. `group_tables["eval"]` holds the latest full table."""

    history: History
    group_tables: dict[str, dict[str, Any]]
    evaluated_rows: Rows | None = None
    _collected: ByRow
    _train_sizes: Mapping[GroupKey, int] | None = None

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        rows = self.evaluated_rows = dataloader.dataset
        self._collected = ByRow(len(rows))
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        finally:
            self.evaluated_rows = None
        if not self._collected.columns:
            return output
        logits, labels = self._collected.arrays()
        self._check_finite(logits)
        table = group_table(
            labels=labels,
            label_names=self._names_for(logits),
            logits=logits,
            attributes=rows.attributes,
            train_sizes=self.train_sizes(),
        )
        self.group_tables[metric_key_prefix] = table
        if self.is_in_train:
            self.history.add(metric_key_prefix, self.state.global_step, self.state.epoch or 0.0, table)
        ours = {f"{metric_key_prefix}_{key}": table[key] for key in AVERAGES if table[key] is not None}
        ours |= {f"{metric_key_prefix}_{key}": value for key, value in self.further_metrics(rows, logits).items()}
        return output._replace(metrics=ours | output.metrics)

    def further_metrics(self, rows: Rows, logits: np.ndarray) -> dict[str, float]:
        """What a method adds to the metrics of an evaluation, without their prefix."""
        return {}

    def prediction_step(
        self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[Any, Any, Any]:
        if self.evaluated_rows is None or ROW not in inputs:
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        inputs = self.evaluated_rows.inputs.finish(self.on_device(inputs), None)
        numbers = inputs.pop(ROW)
        loss, outputs, labels = super().prediction_step(model, inputs, False, ignore_keys)
        if "labels" in inputs:
            scored = numbers, logits_of(outputs).float(), inputs["labels"].long().flatten()
            self._collected.put(*self.accelerator.gather(scored))
        return (loss, None, None) if prediction_loss_only else (loss, outputs, labels)

    def logits_and_features(self, dataset: Any, *, with_features: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each row's logits, and what enters the head, in evaluation mode. Every process gets all rows, in order."""
        rows = self.rows_of(dataset)
        collected, quiet = ByRow(len(rows)), self.args.disable_tqdm or not self.is_world_process_zero()
        self.model.eval()
        with torch.no_grad(), self.accelerator.autocast(), recorded_features(self.model) as features:
            for batch in tqdm(self.get_eval_dataloader(rows), "Predicting", leave=False, delay=2, disable=quiet):
                inputs = rows.inputs.finish(self.on_device(batch), None)
                logits = logits_of(self.model(**{key: inputs[key] for key in inputs if key not in (ROW, "labels")}))
                kept = features_behind(self.model, features.pop(), logits) if with_features else features.pop()[:, :1]
                gathered = self.accelerator.gather((inputs[ROW], logits.float(), kept.float()))
                collected.put(*(tensor.cpu() for tensor in gathered))
        logits, kept = collected.arrays()
        self._check_finite(logits)
        return logits, kept

    def logits(self, dataset: Any) -> np.ndarray:
        """One column for each class, also for a head with one logit."""
        return per_class(self.logits_and_features(dataset, with_features=False)[0])

    def split_predictions(self, dataset: Any) -> SplitPredictions:
        rows = self.rows_of(dataset, need_labels=True)
        logits = self.logits(rows)
        return SplitPredictions(
            row_ids=pa.array(map(str, rows.positions), pa.string()),
            labels=rows.known_labels,
            predictions=logits.argmax(axis=1),
            logits=logits,
            label_names=self._names_for(logits),
            group_columns=rows.attributes.columns() if rows.attributes else {},
            group_mode="overlap" if rows.attributes and rows.attributes.overlapping else "intersection",
        )

    def train_sizes(self) -> Mapping[GroupKey, int] | None:
        if self._train_sizes is None and self.class_names and hasattr(self.train_dataset, "__len__"):
            rows = self.rows_of(self.train_dataset, training=True)
            if rows.labels is not None:
                self._train_sizes = group_sizes(rows.labels, self.class_names, rows.attributes)
        return self._train_sizes

    def divergence(self, cause: str) -> TrainingDiverged:
        return TrainingDiverged(
            f"Training diverged by step {self.state.global_step}: {cause}. Earlier checkpoints are kept. Lower the "
            "learning rate, clip gradients with max_grad_norm, or use bf16 or float32 rather than fp16."
        )

    def _check_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise self.divergence("the model's logits are not finite")

    def _names_for(self, logits: np.ndarray) -> list[str]:
        return self.class_names or [str(index) for index in range(max(logits.shape[1], 2))]
