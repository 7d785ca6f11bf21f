"""What a table of predictions offers besides its scores: inputs and other columns. Nothing here imports torch."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.examples import ExampleOf
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.base import Example
from hf_margctrl.data.roles.file_ids import paths_of_ids
from hf_margctrl.data.roles.inputs import ROWS_SAMPLED, guess_inputs, input_columns
from hf_margctrl.data.roles.labels import named_indices
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.stacking import stack, with_column
from hf_margctrl.data.task import InputKind
from hf_margctrl.data.values import NUMBER, TRUTH, Categories, Column
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.sample import Sample

MODEL_OUTPUT = re.compile(
    r"(pred(iction|icted)?|proba?|probabilit(y|ie)|p|logit|score|conf(idence)?|loss|correct|output)s?"
)


def as_one_table(source: Source) -> pa.Table:
    """With a column for the splits, if it has any, and the names of classes in place of their numbers."""
    parts = source.tables.items()
    table = stack(
        part if split == UNSPLIT else with_column(part, "split", pa.repeat(split, len(part))) for split, part in parts
    )
    for name, names in source.value_names.items():
        table = with_column(table, name, named_indices(table[name], name, names).as_text())
    return table


def samples_of_table(
    table: pa.Table,
    folder: Path,
    splits: dict[str, np.ndarray],
    labels: Categories,
    row_ids: Callable[[str], pa.Array],
    chosen: tuple[InputKind, list[str]] | None,
    group_columns: Sequence[str],
) -> dict[str, Sample]:
    """`table` has the columns that are not the label, the prediction, the split or the id. `chosen` are inputs."""
    outputs = [name for name in table.column_names if _is_model_output(name, table[name], labels.names)]
    if chosen and (suffixes := MODALITIES[chosen[0]].suffixes):
        source, name = Source(tables={UNSPLIT: table}, folders={UNSPLIT: folder}), chosen[1][0]
        if (paths := paths_of_ids(table, name, source, suffixes)) is not None:
            table = with_column(table, name, paths)
    kind, sources = _inputs(table, chosen, {*outputs, *group_columns}, folder)
    inputs = list(MODALITIES[kind].columns[: len(sources)])
    others = {
        f"source_{name}" if name in ("label", "row_id", *inputs) else name: name
        for name in table.column_names
        if name not in sources
    }

    def take(split: str, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        members = splits[split][rows]
        columns = {name: table[others[name]].take(members) for name in names if name in others}
        if set(inputs) & set(names):
            columns |= input_columns(table.select(sources).take(members), kind, sources, [(len(rows), folder)])[0]
        if {"label", "row_id"} & set(names):
            columns |= {"row_id": row_ids(split).take(rows), "label": pa.array(labels.codes[members])}
        return pa.table({name: columns[name] for name in names})

    return {
        split: Sample(
            size=len(members),
            read=partial(take, split),
            modality=MODALITIES[kind],
            input_columns=inputs,
            input_names=sources,
            columns=list(others),
            ignored=[name for name, source in others.items() if source in outputs],
            labels=labels.codes[members],
            label_names=labels.names,
        )
        for split, members in splits.items()
    }


def examples_of_sample(sample: Sample, row_ids: pa.Array) -> ExampleOf | None:
    def example_of(row_id: str) -> Example | None:
        return sample.modality.example(sample.inputs(np.array([pc.index(row_ids, row_id).as_py()]))[0])

    return example_of if sample.input_columns else None


def _inputs(
    table: pa.Table, chosen: tuple[InputKind, list[str]] | None, taken: set[str], folder: Path
) -> tuple[InputKind, list[str]]:
    """Unlike a dataset, a table of predictions need not have any."""
    try:
        kind, names = chosen or guess_inputs(table, taken)
        first = table.slice(0, ROWS_SAMPLED)
        input_columns(first, kind, names, [(len(first), folder)])
    except InputError:
        if chosen:
            raise
        return "table", []
    return kind, names if MODALITIES[kind].columns else []


def _is_model_output(name: str, column: Column, label_names: Sequence[str]) -> bool:
    """A score, or another model's predictions, goes with the mistakes without being their cause."""
    if any(MODEL_OUTPUT.fullmatch(word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)):
        return True
    words = {name for name in label_names if not NUMBER.fullmatch(name) and name.lower() not in TRUTH}
    cells = column.slice(0, ROWS_SAMPLED).drop_null().to_pylist()
    return bool(cells) and all(isinstance(cell, str) and cell in words for cell in cells)
