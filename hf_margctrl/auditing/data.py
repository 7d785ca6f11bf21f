"""The data that a search for shortcuts reads, whether it comes from a task or from a table of predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import find_column
from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.data.read.stacking import with_column
from hf_margctrl.data.task import Task


@dataclass(frozen=True, kw_only=True)
class SearchedData:
    """`take(split, rows, names)` gives those of a split's columns, named and typed as in a `Task`."""

    take: Callable[[str, np.ndarray, Sequence[str]], pa.Table]
    sizes: dict[str, int]
    label_names: Sequence[str]
    modality: Modality = MODALITIES["table"]
    inputs: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # the others
    ignored: list[str] = field(default_factory=list)  # those of them that are not searched
    most_inputs: int = 20_000  # of images or vectors
    sample: Mapping[str, np.ndarray] | None = None  # by split, the only rows that a concept is scored on

    def ignoring(self, names: Sequence[str] | None) -> "SearchedData":
        more = [find_column(self.columns, name, "column in --ignore_columns") for name in names or []]
        return replace(self, ignored=list(dict.fromkeys([*self.ignored, *more])))

    def relabelled(self, split: str, rows: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> "SearchedData":
        """These rows of one split alone, with these classes."""

        def take(_: str, chosen: np.ndarray, columns: Sequence[str]) -> pa.Table:
            table = self.take(split, rows[chosen], columns)
            return with_column(table, "label", pa.array(labels[chosen])) if "label" in columns else table

        return replace(self, take=take, sizes={split: len(rows)}, label_names=names)

    def joined(self, name: str, splits: Sequence[str]) -> "SearchedData":
        """With one more split, which holds the rows of these in their order, and the columns that they all have."""
        starts = np.cumsum([0, *(self.sizes[split] for split in splits)])

        def take(split: str, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
            if split != name:
                return self.take(split, rows, names)
            units = np.searchsorted(starts, rows, side="right") - 1
            parts = [self.take(own, rows[units == at] - starts[at], names) for at, own in enumerate(splits)]
            shared = [column for column in names if all(column in part.column_names for part in parts)]
            if not shared:
                return pa.table({})
            table = pa.concat_tables([part.select(shared) for part in parts], promote_options="permissive")
            return table.take(np.argsort(np.argsort(units, kind="stable")))

        return replace(self, take=take, sizes=self.sizes | {name: int(starts[-1])})


def data_of_task(task: Task) -> SearchedData:
    def take(split: str, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        present = [name for name in names if name in task.splits[split].column_names]
        table = task.splits[split].select_columns(present).with_format("arrow")[rows] if present else pa.table({})
        return task.modality.in_usual_form(table)

    names = list(dict.fromkeys(name for rows in task.splits.values() for name in rows.column_names))
    inputs = [name for name in task.modality.columns if name in names]
    columns = [name for name in names if name not in ("row_id", "label", *inputs)]
    return SearchedData(
        take=take,
        sizes={split: len(rows) for split, rows in task.splits.items()},
        label_names=task.label_names,
        modality=task.modality,
        inputs=inputs,
        columns=columns,
        ignored=columns if task.hides_columns else [],
    )
