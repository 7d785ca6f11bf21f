"""The part of a trainer that predicts, and scores groups."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.batches import ROW, Rows, Tensors
from hf_margctrl.metrics.groups import AVERAGES, group_table
from hf_margctrl.models.heads import logits_of
from hf_margctrl.models.inference import ByRow, forward
from hf_margctrl.results.stored import SplitPredictions

if TYPE_CHECKING:
    from hf_margctrl.trainers.base import GroupTrainer


class Evaluator:
    def __init__(self, trainer: "GroupTrainer") -> None:
        self.trainer = trainer
        self.rows: Rows | None = None  # while `Trainer`'s evaluation loop runs over them

    def with_group_metrics(self, loop: Callable[[], Any], rows: Rows, prefix: str) -> Any:
        """The output of `Trainer`'s loop, whose batches go through `step`."""
        trainer, self.rows, self._scored = self.trainer, rows, ByRow(len(rows))
        try:
            output = loop()
        finally:
            self.rows = None
        if not self._scored.columns:
            return output
        logits, labels = self._scored.columns
        self._check_finite(logits)
        table = trainer.group_tables[prefix] = group_table(
            labels=labels,
            label_names=self._names_for(logits),
            logits=logits,
            attributes=rows.attributes,
            train_sizes=trainer.train_sizes(),
        )
        if trainer.is_in_train:
            trainer.history.add(prefix, trainer.state.global_step, trainer.state.epoch or 0.0, table)
        ours = {key: table[key] for key in AVERAGES if table[key] is not None} | trainer.further_metrics(rows, logits)
        return output._replace(metrics={f"{prefix}_{key}": value for key, value in ours.items()} | output.metrics)

    def step(self, predict: Callable[[Tensors], Any], inputs: Tensors) -> tuple[Any, Any, Any]:
        """The loss, outputs and labels that `predict` gives for a batch. Its logits are kept."""
        if self.rows is None or ROW not in inputs:
            return predict(inputs)
        inputs = self.rows.inputs.finish(self.trainer.on_device(inputs), None)
        numbers = inputs.pop(ROW)
        loss, outputs, labels = predict(inputs)
        if "labels" in inputs:
            scored = numbers, logits_of(outputs).float(), inputs["labels"].long().flatten()
            self._scored.put(self.trainer.accelerator.gather(scored))
        return loss, outputs, labels

    def predict(self, rows: Rows, model: Any, with_features: bool = False) -> list[np.ndarray]:
        trainer = self.trainer

        def batches() -> Iterator[Any]:
            for batch in trainer.get_eval_dataloader(rows):
                inputs = rows.inputs.finish(trainer.on_device(batch), None)
                own = {key: inputs[key] for key in inputs if key not in (ROW, "labels")}
                yield trainer.accelerator.gather([inputs[ROW], *forward(model, own, with_features)])

        model.eval()
        with trainer.accelerator.autocast():
            columns = ByRow(len(rows)).fill(batches(), trainer.args.disable_tqdm or not trainer.is_world_process_zero())
        self._check_finite(columns[0])
        return columns

    def split_predictions(self, rows: Rows) -> SplitPredictions:
        logits = self.trainer.logits(rows)
        return SplitPredictions(
            row_ids=pa.array(map(str, rows.positions), pa.string()),
            labels=rows.known_labels,
            predictions=logits.argmax(axis=1),
            logits=logits,
            label_names=self._names_for(logits),
            group_columns=rows.attributes.columns() if rows.attributes else {},
            group_mode="overlap" if rows.attributes and rows.attributes.overlapping else "intersection",
        )

    def _check_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise self.trainer.divergence("the model's logits are not finite")

    def _names_for(self, logits: np.ndarray) -> list[str]:
        return self.trainer.class_names or [str(index) for index in range(max(logits.shape[1], 2))]
