"""Reading stored predictions for an audit. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_margctrl.auditing.labels import match_labels
from hf_margctrl.auditing.rows import AuditedRows, choose_split
from hf_margctrl.auditing.table import data_of_run, data_of_table, examples_of_split
from hf_margctrl.data.columns import find_column, find_label_column, guess_column, listing, match_column
from hf_margctrl.data.limits import MOST_CLASSES
from hf_margctrl.data.prepare.grouping import read_groups
from hf_margctrl.data.prepare.labels import read_labels
from hf_margctrl.data.prepare.splits import find_split_column, rows_by_split
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.data.values import MISSING, NUMBER, Categories, Column, as_text, categories, holds_lists, numbers
from hf_margctrl.errors import InputError
from hf_margctrl.results.stored import PREDICTIONS_FILE, RESULTS_FILE, SplitPredictions, read_predictions, read_results
from hf_margctrl.settings.audit import AuditSettings

PREDICTION_COLUMNS = ("prediction", "predictions", "predicted", "pred", "preds", "y_pred", "predicted_label", "y_hat")
SAMPLED_CELLS = 1000


def stored_rows(settings: AuditSettings) -> AuditedRows:
    path = Path(str(settings.predictions)).expanduser()
    if not path.exists():
        raise InputError(f"--predictions {path} does not exist. Name a table, or the --output_dir of a finished run.")
    if path.is_dir() or _is_own_file(path):
        return _rows_of_run(path if path.is_dir() else path.parent, settings)
    return _rows_of_table(path, settings)


def _is_own_file(path: Path) -> bool:
    try:
        return path.name == PREDICTIONS_FILE and b"hf_margctrl" in (pq.read_schema(path).metadata or {})
    except pa.ArrowInvalid:
        return False  # the table reader says what is wrong with it


def _rows_of_run(folder: Path, settings: AuditSettings) -> AuditedRows:
    if settings.label_map:
        raise InputError(f"The predictions in {folder} are stored as the data's own classes. Leave out --label_map.")
    splits = read_predictions(folder)
    split = choose_split(splits, settings.split)
    rows = splits[split]
    wanted = list(rows.group_columns) if settings.group_columns is None else _wanted_groups(settings)
    if settings.group_columns is not None or settings.group_bins:
        rows = replace(rows, group_columns=read_groups(pa.table(rows.group_columns), wanted, settings.group_bins))
    run = read_results(folder) if (folder / RESULTS_FILE).exists() else {}
    searched = None
    if settings.discovers(has_groups=bool(rows.group_columns)):
        if settings.save_groups:
            raise InputError(f"{folder} holds no inputs for --save_groups to save. Audit with --model and --dataset.")
        searched = data_of_run(split, rows).ignoring(settings.ignore_columns)
    return AuditedRows(
        split=split,
        searched=searched,
        rows=replace(rows, group_mode=settings.group_mode or rows.group_mode),
        match=None,
        model=run.get("model") or {"name": folder.resolve().name},
        dataset=run.get("dataset") or {"name": folder.resolve().name},
    )


def _rows_of_table(path: Path, settings: AuditSettings) -> AuditedRows:
    table = read_table(path, **settings.table_keywords())
    label_column = find_label_column(table.column_names, settings.label_column)
    prediction_column = _prediction_column(table.column_names, settings.prediction_column)
    wanted_groups = _wanted_groups(settings)
    others = [prediction_column, *(find_column(table.column_names, name, "group column") for name in wanted_groups)]
    if label_column in others:
        raise InputError(f"{label_column!r} is the label. Name other columns as the predictions and the groups.")
    split_column = find_split_column(table, settings.split_column)
    splits = rows_by_split(table[split_column], split_column) if split_column else {UNSPLIT: np.arange(len(table))}
    split = choose_split(splits, settings.split)

    labels = read_labels(table[label_column], label_column, settings.label_names)
    kept = splits[split][labels.codes[splits[split]] != MISSING]
    if not len(kept):
        raise InputError(f"No row of {path.name} to be scored has a label. Check --label_column and --split.")
    predicted, notes = _predicted_classes(table[prediction_column].take(kept), prediction_column, labels.names)
    if len(blank := kept[predicted.codes == MISSING]):
        raise InputError(
            f"The column {prediction_column!r} has no prediction in {len(blank):,} of the rows (data row "
            f"{listing(list(blank + 1), 5)}). Fill them in, or remove those rows."
        )
    match = match_labels(predicted.names, labels.names, settings.label_map, complete=False)
    if unlabelled := len(splits[split]) - len(kept):
        notes.append(f"Rows left out (unlabelled): {unlabelled:,} of {len(splits[split]):,}.")
    groups = read_groups(table, wanted_groups, settings.group_bins)
    rows = SplitPredictions(
        row_ids=_row_ids(table, kept),
        labels=labels.codes[kept],
        predictions=match.targets[predicted.codes],
        logits=None,
        label_names=labels.names,
        group_columns={name: column.take(kept) for name, column in groups.items()},
        group_mode=settings.group_mode or "intersection",
    )
    dataset = {"name": path.name, "notes": notes, "skipped_rows": {"unlabelled": unlabelled} if unlabelled else {}}
    audited = AuditedRows(split=split, rows=rows, match=match, model={"name": prediction_column}, dataset=dataset)
    labelled = {name: members[labels.codes[members] != MISSING] for name, members in splits.items()}
    ids = cache(lambda name: rows.row_ids if name == split else _row_ids(table, labelled[name]))
    used = [label_column, prediction_column, split_column, match_column(table.column_names, "row_id")]
    data = data_of_table(table.drop_columns(list({*filter(None, used)})), path.parent, labelled, labels, ids, settings)
    audited.example_of = examples_of_split(data, split, rows.row_ids)
    if settings.discovers(has_groups=bool(groups)):
        audited.searched = data.ignoring(settings.ignore_columns)
        if settings.save_groups and data.kind is None:
            raise InputError(
                f"--save_groups makes a table to train on, but {path.name} has no evident text or images. Name them "
                "with --text_column or --image_column."
            )
    return audited


def _wanted_groups(settings: AuditSettings) -> list[str]:
    wanted = settings.group_columns or []
    return [] if [name.lower() for name in wanted] == ["none"] else wanted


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
