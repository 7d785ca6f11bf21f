"""A task's rows as examples for the report."""

from collections.abc import Callable
from functools import cache

import pyarrow.compute as pc

from hf_margctrl.data.modalities.base import Example
from hf_margctrl.data.task import Task

ExampleOf = Callable[[str], Example | None]


def place_of(task: Task, row_id: str) -> tuple[str, int] | None:
    """A row's split, and its number there."""
    for split, rows in task.splits.items():
        if (index := pc.index(rows.with_format("arrow")["row_id"][:], row_id).as_py()) >= 0:
            return split, index
    return None


def examples_from(task: Task) -> ExampleOf:
    """A function from a row's id to its text or thumbnail. Nothing is read until a row is asked for."""

    @cache
    def example_of(row_id: str) -> Example | None:
        if not (place := place_of(task, row_id)):
            return None
        if not task.modality.columns:
            (cells,) = task.original(place[0], [place[1]]).select(task.input_names).to_pylist()
            return Example(text="; ".join(f"{name}: {cell}" for name, cell in cells.items() if cell is not None))
        return task.modality.example(task.splits[place[0]].with_format("arrow")[place[1]].to_pylist()[0])

    return example_of
