"""A task's rows as examples for the report."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.modalities.base import Example
from hf_margctrl.data.task import Task

ExampleOf = Callable[[str], Example | None]


def examples_from(task: Task) -> ExampleOf:
    """A function from a row's id to its text or thumbnail. Nothing is read until a row is asked for."""

    @cache
    def row_ids(split: str) -> pa.ChunkedArray:
        return task.splits[split].with_format("arrow")["row_id"][:]

    @cache
    def example_of(row_id: str) -> Example | None:
        for split, rows in task.splits.items():
            if (index := pc.index(row_ids(split), row_id).as_py()) >= 0:
                return task.modality.example(rows.with_format("arrow")[index].to_pylist()[0])
        return None

    return example_of
