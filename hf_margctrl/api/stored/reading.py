"""Reading stored predictions for an audit. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_margctrl.api.objects import is_name, name_for
from hf_margctrl.api.scoring import Audited
from hf_margctrl.api.stored.inputs import as_one_table, examples_of_sample, samples_of_table
from hf_margctrl.api.stored.predictions import (
    predicted_classes,
    stored_answers,
    stored_classes,
    with_prediction_column,
)
from hf_margctrl.api.thresholds import positive_label_of
from hf_margctrl.data.columns import find_column, listed, match_column
from hf_margctrl.data.hashes import combined, hashes_of_texts
from hf_margctrl.data.prepare.copies import FEWEST_INPUTS
from hf_margctrl.data.prepare.grouping import read_groups
from hf_margctrl.data.prepare.labelling import labels_of
from hf_margctrl.data.prepare.reviews import read_review, refuse_one_accepted_class
from hf_margctrl.data.prepare.several_labels import LabelMatrix
from hf_margctrl.data.prepare.splits import rows_by_split
from hf_margctrl.data.prepare.summary import quoted, summary
from hf_margctrl.data.prepare.units import NONE, UNIT_NAME, evident_units, joined_units, read_units, split_by_column
from hf_margctrl.data.read.table_files import class_names_in
from hf_margctrl.data.roles.inputs import named_inputs
from hf_margctrl.data.roles.label_columns import with_label_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import find_split_column
from hf_margctrl.data.tables import read_table
from hf_margctrl.data.values import MISSING, Categories, as_text
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import cells_of
from hf_margctrl.results.predictions import SplitPredictions, as_cells
from hf_margctrl.results.stored import PREDICTIONS_FILE, RESULTS_FILE, choose_split, read_predictions, read_results
from hf_margctrl.settings.audit import AuditSettings
from hf_margctrl.shortcuts.sample import Sample


def reader_of_predictions(source: Any, settings: AuditSettings) -> tuple[Callable[..., Audited], dict[str, Any]]:
    """A function from a split's name to its rows, and what the first that it reads says of the model and the data."""
    path, described = Path(source).expanduser() if is_name(source) else None, dict[str, Any]()
    if run := path and run_folder_at(path):
        if settings.label_map:
            raise InputError(f"The predictions in {run} are stored as the data's own classes. Leave out --label_map.")
        stored = read_results(run) if (run / RESULTS_FILE).exists() else {}
        described |= {key: stored.get(key) or {"name": run.resolve().name} for key in ("model", "dataset")}
    elif path:
        table = read_table(path, **settings.table_keywords())
        declared = class_names_in(table.schema)[0]
        table = as_one_table(Source(tables={UNSPLIT: table}, value_names=declared))
    else:
        from hf_margctrl.data.read.objects import read_object

        declared, table = (given := read_object(source)).value_names, as_one_table(given)

    def read(split: str | None) -> Audited:
        if run:
            audited = rows_of_run(run, split, settings)
        else:
            audited, name, notes = rows_of_table(table, path.parent if path else Path(), split, settings, declared)
            described.setdefault("model", {"name": name})
            described.setdefault("dataset", {"name": path.name if path else name_for(source), **notes})
        assert audited.rows
        audited.rows = replace(audited.rows, group_mode=settings.group_mode or audited.rows.group_mode)
        return audited

    return read, described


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


def rows_of_run(folder: Path, split: str | None, settings: AuditSettings) -> Audited:
    splits = read_predictions(folder)
    rows = splits[split := choose_split(splits, split)]
    rows = rows.with_positive(_positive_label(settings, rows.label_names, rows.is_multi_label, rows.positive_label))
    if settings.group_columns is not None or settings.group_bins:
        wanted = list(rows.group_columns) if settings.group_columns is None else _wanted_groups(settings.group_columns)
        rows = replace(rows, group_columns=read_groups(pa.table(rows.group_columns), wanted, settings.group_bins))
    if settings.split_by and settings.split_by.lower() != NONE:
        name = find_column(list(rows.group_columns), settings.split_by, "--split_by column that the run stored:")
        rows.units = read_units(rows.group_columns[name], name)
    # A run keeps no inputs, only its group columns. With several labels they have an entry for each cell.
    columns = pa.table({"row_id": rows.row_ids, **rows.group_columns})
    sample = Sample(
        size=len(rows.labels),
        read=lambda chosen, names: columns.select(list(names)).take(chosen),
        columns=list(rows.group_columns),
        labels=None if rows.is_multi_label else rows.labels,
        label_names=rows.label_names,
        units=rows.units,
    )
    several = {"is_multi_label": True, "cell_rows": sample.every_row} if rows.is_multi_label else {}
    return Audited(split=split, rows=rows, samples={split: sample}, **several)  # type: ignore[arg-type]


def rows_of_table(
    table: pa.Table,
    folder: Path,
    split: str | None,
    settings: AuditSettings,
    declared: Mapping[str, list[str]] | None = None,
) -> tuple[Audited, str, dict[str, Any]]:
    """Also the name of the predictions, and what to note about the data. Relative paths start at `folder`.

    `declared` has the classes, in the order of their ids, of the columns that state them.
    """
    table, label_columns = with_label_columns(table, listed(settings.label_column))
    table, prediction_column = with_prediction_column(table, settings.prediction_column, settings.has_several_labels)
    wanted_groups = _wanted_groups(settings.group_columns)
    others = [prediction_column, *(find_column(table.column_names, name, "group column") for name in wanted_groups)]
    if both := set(label_columns) & set(others):
        raise InputError(f"{both.pop()!r} is the label. Name other columns as the predictions and the groups.")
    split_column = find_split_column(table, settings.split_column)
    splits = rows_by_split(table[split_column], split_column) if split_column else {UNSPLIT: np.arange(len(table))}
    split = choose_split(splits, split)

    review = read_review(table, settings.review_column, {*label_columns, *filter(None, others)})
    predicted = predicted_classes(table, prediction_column, settings.label_map)
    settings = replace(settings, label_names=settings.label_names or (declared or {}).get(label_columns[0]))
    has_class_ids = bool(settings.label_names or label_columns[1:])
    labels = labels_of(table, label_columns, settings, Source(tables={}), review.is_rejected, predicted)
    refuse_one_accepted_class(review, labels.names)
    codes, matrix = labels.codes, labels if isinstance(labels, LabelMatrix) else None
    labelled = {name: members[codes[members] != MISSING] for name, members in splits.items()}
    if not len(kept := labelled[split]):
        raise InputError("No row to be scored has a label. Check --label_column and --split.")
    positive_label = _positive_label(settings, labels.names, bool(matrix))
    known = table, kept, prediction_column, labels.names, settings.label_map
    positive = None if positive_label is None else labels.names.index(positive_label)
    stored = stored_answers(*known, has_class_ids) if matrix else stored_classes(*known, positive, has_class_ids)
    if stored.match:
        stored.match.refuse_if_belied(codes[kept], stored.predictions)
    ids = cache(lambda name: _row_ids(table, labelled[name]))
    groups = read_groups(table, wanted_groups, settings.group_bins, settings.fill_groups)
    used = [*label_columns, prediction_column, split_column, match_column(table.column_names, "row_id")]
    rest = table.drop_columns(list({*filter(None, used)}))
    chosen = named_inputs(rest.column_names, settings)
    samples = samples_of_table(rest, folder, labelled, Categories(labels.names, codes), ids, chosen, wanted_groups)
    rows = SplitPredictions(
        row_ids=ids(split),
        labels=codes[kept],
        predictions=codes[kept] if matrix else stored.predictions,
        logits=None,
        label_names=labels.names,
        group_columns={name: cells.take(kept) for name, cells in groups.items()},
        units=(units := _units(rest.take(kept), samples[split], codes[kept], settings.split_by)),
        positive_label=positive_label,
    )
    if matrix:
        rows = as_cells(replace(rows, labels=matrix.cells[kept], logits=stored.logits), stored.predictions)
    elif stored.match and stored.logits is not None:
        rows.log_odds = stored.match.log_odds(stored.logits, rows.positive)
        rows.logits = stored.match.in_data_order(stored.logits) if len(labels.names) > 2 else None
    samples[split] = replace(samples[split], units=units, labels=None if matrix else codes[kept])
    audited = Audited(split=split, rows=rows, samples=samples, match=stored.match, is_multi_label=bool(matrix))
    audited.example_of = examples_of_sample(samples[split], ids(split))
    audited.cell_rows = cells_of(matrix.cells[kept])[0] if matrix else None
    n_rows, n_rejected = len(splits[split]), int(review.is_rejected[splits[split]].sum())
    counts = {"rejected": n_rejected, "unlabelled": n_rows - n_rejected - len(kept)}
    skipped = {reason: count for reason, count in counts.items() if count}
    notes = [
        *(*stored.notes, *review.notes, *(matrix.notes if matrix else [])),
        *(f"Rows left out ({reason}): {count:,} of {n_rows:,}." for reason, count in skipped.items()),
        summary(labels, kept, quoted(label_columns), f"Predictions: from {stored.name!r}", wanted_groups),
    ]
    warnings = list(getattr(labels, "warnings", []))
    return audited, stored.name, {"notes": notes, "warnings": warnings, "skipped_rows": skipped}


def _positive_label(
    settings: AuditSettings, names: Sequence[str], is_multi_label: bool, saved: str | None = None
) -> str | None:
    is_needed = settings.needs_positive_label(len(names))
    return positive_label_of(settings, names, is_multi_label=is_multi_label, is_needed=is_needed, saved=saved)


def _units(table: pa.Table, sample: Sample, labels: np.ndarray, wanted: str | None) -> np.ndarray | None:
    """Of the scored rows. Stored texts show their copies."""
    if name := split_by_column(table.column_names, wanted):
        units = [read_units(table[name], name)]
    else:
        ids = [name for name in table.column_names if UNIT_NAME.search(name) and not wanted]
        units = list(evident_units(table.select(ids), labels, are_needed=False).values())
    if sample.is_text:
        hashes = combined(map(hashes_of_texts, sample.read(sample.every_row, sample.input_columns).columns))
        units += [hashes] if FEWEST_INPUTS <= len(np.unique(hashes)) < len(hashes) else []
    return joined_units(units) if units else None


def _wanted_groups(group_columns: list[str] | None) -> list[str]:
    return [] if [name.lower() for name in group_columns or ["none"]] == ["none"] else group_columns or []


def _row_ids(table: pa.Table, kept: np.ndarray) -> pa.Array:
    """The table's own ids if they are unique, else each row's position in it."""
    if name := match_column(table.column_names, "row_id"):
        ids = as_text(table[name], name).take(kept).combine_chunks()
        if pc.count_distinct(ids).as_py() == len(ids):
            return ids
    return pa.array(kept).cast(pa.string())
