"""Reading stored predictions for an audit. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.labels import match_labels
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.auditing.table import data_of_table, examples_of_split
from hf_margctrl.data.columns import find_column, find_label_column, guess_column, listing, match_column
from hf_margctrl.data.limits import MOST_CLASSES
from hf_margctrl.data.prepare.grouping import read_groups
from hf_margctrl.data.prepare.inputs import chosen_inputs
from hf_margctrl.data.prepare.labels import read_labels
from hf_margctrl.data.prepare.splits import find_split_column, rows_by_split
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.data.values import MISSING, NUMBER, Categories, Column, as_text, categories, holds_lists, numbers
from hf_margctrl.errors import InputError
from hf_margctrl.results.stored import PREDICTIONS_FILE, SplitPredictions, choose_split, read_predictions

PREDICTION_COLUMNS = ("prediction", "predictions", "predicted", "pred", "preds", "y_pred", "predicted_label", "y_hat")
SAMPLED_CELLS = 1000


def run_folder_at(path: Path) -> Path | None:
    """The run whose predictions these are. None for a table."""
    if not path.exists():
        raise InputError(f"--predictions {path} does not exist. Name a table, or the --output_dir of a finished run.")
    if path.is_dir():
        return path
    try:
        is_ours = path.name == PREDICTIONS_FILE and b"hf_margctrl" in (pq.read_schema(path).metadata or {})
    except pa.ArrowInvalid:
        return None  # the table reader says what is wrong with it
    return path.parent if is_ours else None


def rows_of_run(
    folder: Path, split: str | None, group_columns: list[str] | None, group_bins: list[str] | None
) -> Audited:
    splits = read_predictions(folder)
    rows = splits[split := choose_split(splits, split)]
    if group_columns is not None or group_bins:
        wanted = list(rows.group_columns) if group_columns is None else _wanted_groups(group_columns)
        rows = replace(rows, group_columns=read_groups(pa.table(rows.group_columns), wanted, group_bins))
    data = SearchedData(  # a run keeps no inputs, only its group columns
        take=lambda _, taken, names: pa.table({name: rows.group_columns[name].take(taken) for name in names}),
        sizes={split: len(rows.labels)},
        label_names=rows.label_names,
        columns=list(rows.group_columns),
    )
    return Audited(split=split, rows=rows, data=data)


def rows_of_table(
    table: pa.Table,
    folder: Path,
    *,
    split: str | None,
    label_column: str | None,
    label_names: list[str] | None,
    label_map: list[str] | None,
    prediction_column: str | None,
    split_column: str | None,
    group_columns: list[str] | None,
    group_bins: list[str] | None,
    text_column: list[str] | None,
    image_column: str | None,
) -> tuple[Audited, str, dict[str, Any]]:
    """Also the column of predictions, and what to note about the data. Relative image paths start at `folder`."""
    label_column = find_label_column(table.column_names, label_column)
    prediction_column = _prediction_column(table.column_names, prediction_column)
    wanted_groups = _wanted_groups(group_columns)
    others = [prediction_column, *(find_column(table.column_names, name, "group column") for name in wanted_groups)]
    if label_column in others:
        raise InputError(f"{label_column!r} is the label. Name other columns as the predictions and the groups.")
    split_column = find_split_column(table, split_column)
    splits = rows_by_split(table[split_column], split_column) if split_column else {UNSPLIT: np.arange(len(table))}
    split = choose_split(splits, split)

    labels = read_labels(table[label_column], label_column, label_names)
    labelled = {name: members[labels.codes[members] != MISSING] for name, members in splits.items()}
    if not len(kept := labelled[split]):
        raise InputError("No row to be scored has a label. Check --label_column and --split.")
    predicted, notes = _predicted_classes(table[prediction_column].take(kept), prediction_column, labels.names)
    if len(blank := kept[predicted.codes == MISSING]):
        raise InputError(
            f"The column {prediction_column!r} has no prediction in {len(blank):,} of the rows (data row "
            f"{listing(list(blank + 1), 5)}). Fill them in, or remove those rows."
        )
    match = match_labels(predicted.names, labels.names, label_map, complete=False)
    if unlabelled := len(splits[split]) - len(kept):
        notes.append(f"Rows left out (unlabelled): {unlabelled:,} of {len(splits[split]):,}.")
    ids = cache(lambda name: _row_ids(table, labelled[name]))
    rows = SplitPredictions(
        row_ids=ids(split),
        labels=labels.codes[kept],
        predictions=match.targets[predicted.codes],
        logits=None,
        label_names=labels.names,
        group_columns={name: own.take(kept) for name, own in read_groups(table, wanted_groups, group_bins).items()},
    )
    used = [label_column, prediction_column, split_column, match_column(table.column_names, "row_id")]
    rest = table.drop_columns(list({*filter(None, used)}))
    chosen = chosen_inputs(rest.column_names, image_column, text_column)
    data = data_of_table(rest, folder, labelled, labels, ids, chosen, wanted_groups)
    example_of = examples_of_split(data, split, rows.row_ids)
    remarks = {"notes": notes, "skipped_rows": {"unlabelled": unlabelled} if unlabelled else {}}
    return Audited(split=split, rows=rows, data=data, match=match, example_of=example_of), prediction_column, remarks


def _wanted_groups(group_columns: list[str] | None) -> list[str]:
    return [] if [name.lower() for name in group_columns or ["none"]] == ["none"] else group_columns or []


def _prediction_column(columns: Sequence[str], wanted: str | None) -> str:
    if wanted is not None:
        return find_column(columns, wanted, "prediction column")
    if found := guess_column(columns, PREDICTION_COLUMNS, "--prediction_column"):
        return found
    raise InputError(f"No column evidently holds predictions. Name one with --prediction_column: {listing(columns)}.")


def _predicted_classes(column: Column, name: str, label_names: Sequence[str]) -> tuple[Categories, list[str]]:
    """Classes, from a column of classes or of a two-class model's probabilities, and a note on the latter."""
    cure = "Name a column of predicted classes with --prediction_column."
    if holds_lists(column):
        raise InputError(f"The column {name!r} holds a list in each row. Store its argmax. {cure}")
    sample = {cell.strip() for cell in as_text(column, name).drop_null().unique()[:SAMPLED_CELLS].to_pylist()}
    fractions = [cell for cell in sample if NUMBER.fullmatch(cell) and float(cell.replace(",", ".")) % 1]
    if set(fractions) <= set(label_names):
        return categories(column, name, most=MOST_CLASSES, cure=cure, match_case=True), []
    scores = numbers(column, name)
    if len(label_names) > 2 or np.nanmin(scores) < 0 or np.nanmax(scores) > 1:
        raise InputError(f"The column {name!r} holds scores that are not a two-class model's probabilities. {cure}")
    note = f"The column {name!r} was read as the probability of class 1, which is predicted above 0.5."
    return Categories(["0", "1"], np.where(np.isnan(scores), MISSING, scores > 0.5)), [note]


def _row_ids(table: pa.Table, kept: np.ndarray) -> pa.Array:
    """The table's own ids if they are unique, else each row's position in it."""
    if name := match_column(table.column_names, "row_id"):
        ids = as_text(table[name], name).take(kept).combine_chunks()
        if pc.count_distinct(ids).as_py() == len(ids):
            return ids
    return pa.array(kept).cast(pa.string())
