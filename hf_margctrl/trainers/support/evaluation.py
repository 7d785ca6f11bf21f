"""The part of a trainer that predicts, and scores groups."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import Trainer

from hf_margctrl.data.batches import ROW, Rows, Tensors
from hf_margctrl.metrics.cells import cells_of, margins_of_cells
from hf_margctrl.metrics.groups import AVERAGES, group_table, label_means
from hf_margctrl.models.heads import logits_of
from hf_margctrl.models.inference import ByRow, forward
from hf_margctrl.results.predictions import SplitPredictions, as_cells
from hf_margctrl.trainers.support.features import uncompiled
from hf_margctrl.trainers.support.trackers import group_accuracies, is_tracked


class Evaluator:
    def __init__(self, trainer: Trainer) -> None:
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
        table, means = self._table(replace(rows, labels=labels, label_names=self._names_for(logits)), logits)
        trainer.group_tables[prefix] = table
        if trainer.is_in_train:
            trainer.history.add(prefix, trainer.state.global_step, trainer.state.epoch or 0.0, table)
        ours = {key: table[key] for key in AVERAGES if table[key] is not None} | trainer.further_metrics(rows, logits)
        ours |= means | (group_accuracies(table) if is_tracked(trainer) else {})
        return output._replace(metrics={f"{prefix}_{key}": value for key, value in ours.items()} | output.metrics)

    def step(self, predict: Callable[[Tensors], Any], inputs: Tensors) -> tuple[Any, Any, Any]:
        """The loss, outputs and labels that `predict` gives for a batch. Its logits are kept."""
        if self.rows is None or ROW not in inputs:
            return predict(inputs)
        inputs = self.rows.inputs.finish(self.trainer.on_device(inputs), None)
        numbers = inputs.pop(ROW)
        loss, outputs, labels = predict(inputs)
        if "labels" in inputs:
            scored = numbers, logits_of(outputs).float(), self.trainer.labels_of(inputs)
            self._scored.put(self.trainer.accelerator.gather(scored))
        return loss, outputs, labels

    def predict(self, rows: Rows, model: Any, with_features: bool = False) -> list[np.ndarray]:
        trainer = self.trainer

        def batches() -> Iterator[Any]:
            for batch in trainer.get_eval_dataloader(rows):
                inputs = rows.inputs.finish(trainer.on_device(batch), None)
                model_inputs = {key: inputs[key] for key in inputs if key not in (ROW, "labels")}
                yield trainer.accelerator.gather([inputs[ROW], *forward(model, model_inputs, with_features)])

        model.eval()
        precision = nullcontext() if trainer.ends_in_full_precision else trainer.accelerator.autocast()
        with precision, uncompiled() if with_features else nullcontext():
            columns = ByRow(len(rows)).fill(batches(), trainer.args.disable_tqdm or not trainer.is_world_process_zero())
        self._check_finite(columns[0])
        return columns

    def split_predictions(self, rows: Rows) -> SplitPredictions:
        logits = self.trainer.logits(rows)
        scored = SplitPredictions(
            row_ids=pa.array(map(str, rows.positions), pa.string()),
            labels=rows.known_labels,
            predictions=logits.argmax(axis=1),
            logits=logits,
            label_names=self._names_for(logits),
            group_columns=rows.attributes.columns() if rows.attributes else {},
            group_mode="overlap" if rows.attributes and rows.attributes.overlapping else "intersection",
            units=rows.units,
        )
        return as_cells(scored) if self.trainer.is_multi_label else scored

    def _table(self, rows: Rows, logits: np.ndarray) -> tuple[dict[str, Any], dict[str, float]]:
        """The group table, and what only several labels have."""
        cells, scores, means = rows.as_cells(), dict[str, Any](logits=logits), {}
        classes = cells.known_labels
        if self.trainer.is_multi_label:
            log_odds = logits[cells_of(rows.known_labels)[0], classes // 2]
            scores = {
                "predictions": classes // 2 * 2 + (log_odds > 0),
                "row_margins": margins_of_cells(log_odds, classes),
            }
            means = label_means(scores["predictions"] == classes, classes, cells.attributes)
        known: dict[str, Any] = {"attributes": cells.attributes, "train_sizes": self.trainer.train_sizes()}
        return group_table(labels=classes, label_names=cells.label_names or [], **known, **scores), means

    def _check_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise self.trainer.divergence("the model's logits are not finite")

    def _names_for(self, logits: np.ndarray) -> list[str]:
        return self.trainer.class_names or [str(index) for index in range(max(logits.shape[1], 2))]
