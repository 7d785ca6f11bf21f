"""From a Source to the rows that a model is to predict: all of them, in their order, and with no labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import LABEL_COLUMNS, column_key, listing, match_column
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.options import Options
from hf_margctrl.data.prepare.assembly import (
    UNLABELLED,
    as_dataset,
    given_splits,
    read_inputs,
    row_ids,
    stacked,
    suit_modality,
)
from hf_margctrl.data.roles.file_ids import find_id_column
from hf_margctrl.data.roles.inputs import ROWS_SAMPLED, Found, feature_names, flag_of, guess_inputs
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import split_name
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown

# `y` is as likely one of a table's features.
NOT_INPUTS = {column_key(name) for name in (*LABEL_COLUMNS, "split")} - {"y"}


@dataclass(kw_only=True)
class UnlabelledOptions(Options):
    kind: str  # of the model's input
    preferred: Sequence[str] = ()  # the columns that the model was trained on
    split: str | None = None  # keeps only that split's rows
    label_column: list[str] | str | None = "none"

    def find_inputs(
        self, table: pa.Table, roles: Collection[str] = (), groups: Collection[str] = (), source: Source | None = None
    ) -> Found:
        """What the flags name, else the `preferred` columns, else what the reader knows, else a guess."""
        kind, preferred = self.kind, self.preferred
        if found := self.named_inputs(table):
            if found[0] != kind:
                raise InputError(f"The model takes {kind} input, but {listing(found[1])} is named as {found[0]} input.")
            return found
        present = [column for name in preferred if (column := match_column(table.column_names, name))]
        if preferred and len(present) == len(preferred):
            return kind, present
        if source and source.kind:
            if source.kind != kind:
                raise InputError(f"The model takes {kind} input, but {source.name} holds {source.kind} input.")
            return kind, source.input_columns
        others = [name for name in feature_names(table, roles) if column_key(name) not in NOT_INPUTS]
        is_evident = len(others) == 1 or MODALITIES[kind].find({name: table[name][:ROWS_SAMPLED] for name in others})
        if source and not is_evident and (found := find_id_column(source, {*table.column_names} - {*others}, [kind])):
            return found
        if MODALITIES[kind].columns:
            kind, names = (kind, others) if len(others) == 1 else guess_inputs(table.select(others), (), [kind])
        else:
            names = [] if preferred else others
        if not names and not preferred:
            raise InputError(f"The data has no columns to predict from, only {listing(table.column_names)}.")
        if len(names) < len(preferred):
            raise InputError(
                f"The model was trained on the columns {listing(preferred)}, but the data has "
                f"{listing(table.column_names)}. Rename them, or choose with {flag_of(kind)}."
            )
        return kind, names


def assemble_inputs(source: Source, options: UnlabelledOptions) -> Task:
    source.split_column = options.split_column or source.split_column
    table = stacked(source)
    rows = np.arange(len(table))
    if (split := options.split) is not None:
        splits = given_splits(table, source)[0]
        if split_name(split) not in splits:
            raise unknown("split", split, splits)
        if not len(rows := splits[split_name(split)]):
            raise InputError(f"The {split} split of {source.name} has no rows. Choose another --split.")
    kind, names = options.find_inputs(table, [source.split_column or ""], (), source)
    task = Task(
        splits={}, kind=kind, label_names=[UNLABELLED], name=source.name, hub_id=source.hub_id, is_labelled=False
    )
    inputs, has_no_input = read_inputs(table, names, source, task)
    if task.modality.regime != "text" and len(empty := rows[has_no_input[rows]]):
        raise InputError(
            f"The column {names[0]!r} has no {kind} in data row {listing((empty + 1).tolist(), 5)}. Fill it in, or "
            "remove the row."
        )
    if checked := task.modality.check(inputs, rows, source, None):
        suit_modality(task, inputs, rows, checked[0], source, options)
    whole = pa.table({"row_id": row_ids(table, source), "label": np.zeros(len(table), dtype=np.int64), **inputs})
    task.splits, task.positions = as_dataset({UNSPLIT: whole}, {UNSPLIT: rows}, task), {UNSPLIT: rows}
    return task
