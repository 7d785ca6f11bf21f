"""One split's predictions, row by row, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hf_margctrl.data.task import Task
from hf_margctrl.metrics.attributes import Attributes, GroupMode
from hf_margctrl.metrics.calibration import probability_scores
from hf_margctrl.metrics.cells import cell_classes, cells_of, margins_of_cells
from hf_margctrl.metrics.groups import GroupKey, group_table
from hf_margctrl.metrics.logits import margins, per_class
from hf_margctrl.metrics.rates import Decisions
from hf_margctrl.metrics.sides import CHOSEN, are_pairs
from hf_margctrl.metrics.thresholds import classes_at, is_flagged, log_odds_of, shown_positive
from hf_margctrl.results.records import Difference, SplitScores


@dataclass(kw_only=True)
class SplitPredictions:
    """`labels` and `predictions` index `label_names`; `logits` has a column for each class.

    With several labels a row, each entry is one filled cell (see `metrics.cells`), and has `log_odds` but no logits.
    """

    row_ids: pa.Array
    labels: np.ndarray
    predictions: np.ndarray
    logits: np.ndarray | None
    label_names: Sequence[str]
    group_columns: Mapping[str, pa.Array]
    group_mode: GroupMode = "intersection"
    units: np.ndarray | None = None
    log_odds: np.ndarray | None = None  # of the positive class, where no logits say them
    positive_label: str | None = None  # where it is not the evident one
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by positive label
    is_multi_label: bool = False

    def attributes(self) -> Attributes | None:
        return Attributes.from_columns(self.group_columns, self.group_mode) if self.group_columns else None

    @property
    def positive(self) -> int | None:
        if self.positive_label is None:
            return shown_positive(self.label_names)
        return self.label_names.index(self.positive_label)

    def scores(self) -> np.ndarray | None:
        """The log-odds of the positive class."""
        if self.logits is None or self.positive is None:
            return self.log_odds
        return log_odds_of(self.logits, np.arange(len(self.label_names)) == self.positive)

    def margins(self) -> np.ndarray | None:
        if self.is_multi_label and self.log_odds is not None:
            return margins_of_cells(self.log_odds, self.labels)
        return None if self.logits is None else margins(self.logits, self.labels)

    def fingerprint(self) -> str:
        """Equal for two runs that scored the same rows with the same labels, in the same order."""
        digest = xxhash.xxh3_128("\0".join(self.row_ids.to_pylist()).encode())
        digest.update("\0".join(self.label_names).encode())
        digest.update(self.labels.astype("<i8").tobytes())
        return digest.hexdigest()

    def take(self, rows: np.ndarray) -> "SplitPredictions":
        names = ("labels", "predictions", "logits", "units", "log_odds")
        arrays: dict[str, Any] = {name: column[rows] for name in names if (column := getattr(self, name)) is not None}
        columns = {name: column.take(rows) for name, column in self.group_columns.items()}
        return replace(self, row_ids=self.row_ids.take(rows), group_columns=columns, **arrays)

    def of_ids(self, row_ids: pa.Array, label_names: Sequence[str]) -> "SplitPredictions":
        """These rows, with the classes numbered as in `label_names`. One that is not among them becomes -1."""
        aligned = self.take(pc.index_in(row_ids, self.row_ids).to_numpy())
        numbers = np.array([*(label_names.index(name) if name in label_names else -1 for name in self.label_names), -1])
        return replace(
            aligned,
            labels=numbers[aligned.labels],
            predictions=numbers[aligned.predictions],
            logits=None if aligned.logits is None else aligned.logits[:, np.argsort(numbers[:-1])],
            label_names=label_names,
            positive_label=None if self.positive is None else self.label_names[self.positive],
        )

    def by_label(self) -> dict[str, tuple[np.ndarray, "SplitPredictions"]]:
        """Each of several labels that has cells: which entries they are, and those as a task of two classes."""
        parts = {}
        for label in np.unique(self.labels // 2):
            of_rows, names = (
                self.take(cells := np.flatnonzero(self.labels // 2 == label)),
                self.label_names[2 * label :][:2],
            )
            logits = None if of_rows.log_odds is None else per_class(of_rows.log_odds)
            parts[names[1]] = (
                cells,
                replace(
                    of_rows,
                    labels=of_rows.labels % 2,
                    predictions=of_rows.predictions % 2,
                    logits=logits,
                    label_names=names,
                    positive_label=names[1],
                    is_multi_label=False,
                ),
            )
        return parts

    def with_positive(self, name: str | None) -> "SplitPredictions":
        if name is None or self.label_names.index(name) == self.positive:
            return replace(self, positive_label=name or self.positive_label)
        log_odds = -self.log_odds if self.log_odds is not None and len(self.label_names) == 2 else None
        return replace(self, positive_label=name, log_odds=log_odds)

    def at(self, thresholds: Mapping[str, float]) -> "SplitPredictions":
        """With each positive label predicted from its threshold up. It needs scores."""
        if not thresholds or (scores := self.scores()) is None:
            return self
        predictions = self.predictions.copy()
        for name, threshold in thresholds.items():
            positive = self.label_names.index(name)
            if self.logits is not None:
                predictions = classes_at(self.logits, np.arange(len(self.label_names)) == positive, threshold)
            else:  # of two classes, whose numbers differ in their last bit
                is_of_label = self.labels // 2 == positive // 2
                predictions[is_of_label] = np.where(is_flagged(scores[is_of_label], threshold), positive, positive ^ 1)
        return replace(self, predictions=predictions, thresholds=thresholds)

    def difference_from(self, reference: "SplitPredictions") -> Difference:
        """In worst-group accuracy on the same rows, by these rows' groups, or by class where they have none."""
        from hf_margctrl.metrics.paired import worst_group_difference  # late: an audit never needs scipy's part

        attributes = self.attributes()
        found = worst_group_difference(
            correct=self.predictions == self.labels,
            reference_correct=reference.predictions == reference.labels,
            labels=self.labels,
            attributes=attributes if attributes and len(attributes.rows) else None,
            units=reference.units if self.units is None else self.units,
        )
        return Difference(value=found.value, interval=list(found.interval))

    def summary(self, train_sizes: Mapping[GroupKey, int] | None = None) -> SplitScores:
        """This split's entry in `results.json`."""
        attributes = self.attributes()
        table = group_table(
            labels=self.labels,
            label_names=self.label_names,
            predictions=self.predictions,
            attributes=attributes,
            train_sizes=train_sizes,
            row_margins=self.margins(),
            units=self.units,
        )
        scores = {} if self.logits is None else probability_scores(self.logits, self.labels)
        if are_pairs(self.label_names, self.labels):
            more = self._of_pairs(table)
        else:
            more = self._of_labels(train_sizes) if self.is_multi_label else self._rates(attributes)
        return SplitScores.of({"fingerprint": self.fingerprint(), **scores, **table, **more})

    def _rates(self, attributes: Attributes | None) -> dict[str, Any]:
        if (positive := self.positive) is None:
            return {}
        decisions = Decisions(self.labels == positive, self.predictions == positive, self.scores(), self.units)
        name = self.label_names[positive]
        return {"rates": {"positive_label": name, "threshold": self.thresholds.get(name)} | decisions.table(attributes)}

    def _of_pairs(self, table: Mapping[str, Any]) -> dict[str, Any]:
        n_ties = 0 if (margins := self.margins()) is None else int((margins == 0).sum())
        warning = (
            f"Ties, which the chosen answer does not win: {n_ties:,}. A reward model ties answers that are the same as "
            "far as it reads (see --max_length)."
        )
        groups = [group for group in table["groups"] if group["label"] == CHOSEN]
        return {"groups": groups, "ties": n_ties, "warnings": [warning] * bool(n_ties)}

    def _of_labels(self, train_sizes: Mapping[GroupKey, int] | None) -> dict[str, Any]:
        labels = {name: of_label.summary(train_sizes) for name, (_, of_label) in self.by_label().items()}
        means = {
            key: float(np.mean(known))
            for key in ("auroc", "calibration_error")
            if (known := [of_label[key] for of_label in labels.values() if of_label.get(key) is not None])
        }
        return {"n": pc.count_distinct(self.row_ids).as_py(), "labels": labels} | means


def predictions_of(task: Task, split: str, logits: np.ndarray) -> SplitPredictions:
    """`logits` has a column for each of the task's classes or labels."""
    rows = SplitPredictions(
        row_ids=task.splits[split].select_columns("row_id").with_format("arrow")[:]["row_id"].combine_chunks(),
        labels=task.labels(split),
        predictions=logits.argmax(axis=1),
        logits=logits,
        label_names=task.label_names,
        group_columns=task.groups(split),
        group_mode=task.group_mode,
        units=task.units(split),
    )
    return as_cells(rows) if task.is_multi_label else rows


def as_cells(rows: SplitPredictions, answers: np.ndarray | None = None) -> SplitPredictions:
    """From a matrix of labels, and one of logits or of `answers`, or both."""
    of_cell, classes = cells_of(rows.labels)
    log_odds = None if rows.logits is None else rows.logits[of_cell, classes // 2]
    says_yes = (np.asarray(rows.logits) > 0 if answers is None else answers)[of_cell, classes // 2]
    return replace(
        replace(rows, labels=rows.predictions, logits=None).take(of_cell),
        labels=classes,
        predictions=classes // 2 * 2 + says_yes,
        log_odds=log_odds,
        label_names=cell_classes(rows.label_names),
        is_multi_label=True,
    )
