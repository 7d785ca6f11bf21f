"""From a Source to a Task. All splits are handled as one table, so that they share every mapping."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset, DatasetDict, DatasetInfo, Features, Image

from hf_margctrl.data.columns import find_column, find_label_column, listing, match_column
from hf_margctrl.data.prepare import checks
from hf_margctrl.data.prepare.grouping import read_groups, refuse_partly_missing
from hf_margctrl.data.prepare.inputs import chosen_inputs, guess_inputs, input_columns
from hf_margctrl.data.prepare.labels import in_order, named_indices, read_labels
from hf_margctrl.data.prepare.readability import check_images
from hf_margctrl.data.prepare.splits import (
    STANDARD_SPLITS,
    complete_splits,
    find_split_column,
    rows_by_split,
    strata_of,
)
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.stacking import stack, with_column
from hf_margctrl.data.read.tables.cells import refuse_long_cells
from hf_margctrl.data.task import InputKind, Task
from hf_margctrl.data.values import MISSING, Categories, Column, as_text, is_blank
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import DataSettings

MOST_BYTES_COPIED = 500_000_000


def assemble(source: Source, settings: DataSettings, *, for_training: bool) -> Task:
    table = stack(source.tables.values())
    if not len(table):
        raise InputError(f"{source.name} has no rows. Choose another --dataset or --dataset_config.")
    label_column = find_label_column(table.column_names, settings.label_column or source.label_column)
    labels = _labels(table, label_column, source, settings)
    for name in source.value_names.keys() & set(table.column_names) - {label_column}:
        table = with_column(table, name, named_indices(table[name], name, source.value_names[name]).as_text())

    splits, split_column = _given_splits(table, source, settings)
    groups = read_groups(table, _group_columns(table, label_column, source, settings), settings.group_bins)
    used = {label_column, split_column or "", "row_id", *(find_column(table.column_names, name) for name in groups)}
    kind, input_names = _inputs(table, source, settings, used)
    if label_column in input_names:
        raise InputError(f"The column {label_column!r} cannot be both the label and the model's input.")
    refuse_long_cells(table.select(input_names), source.name)  # Hub datasets have not been through the table reader
    folders = [(len(part), source.folders.get(split, Path())) for split, part in source.tables.items()]
    inputs, has_no_input = input_columns(table, kind, input_names, folders)

    fixed = {"row_id": _row_ids(table, source), "label": pa.array(labels.codes), **inputs}
    groups = {_free_name(name, fixed): column for name, column in groups.items()}
    others = [name for name in table.column_names if name not in {*used, *input_names}]
    whole = pa.table(fixed | groups | {_free_name(name, fixed | groups): table[name] for name in others})
    task = Task(
        splits=DatasetDict(),
        kind=kind,
        label_names=labels.names,
        group_columns=list(groups),
        group_mode=settings.group_mode or source.group_mode,
        hides_columns=bool(source.group_columns) and not groups,
        name=source.name,
        hub_id=source.hub_id,
        notes=list(source.notes),
        skipped_rows=dict(source.skipped_rows),
    )

    splits = _leave_out(splits, labels.codes == MISSING, "unlabelled", task)
    splits = _leave_out(splits, has_no_input, f"no {kind}", task)
    refuse_partly_missing(groups, splits, [len(part) for part in source.tables.values()])
    if kind == "image" and source.has_generated_images:
        contents = np.arange(len(table))
    elif kind == "image":
        rows = np.concatenate(list(splits.values()))
        contents, is_unreadable = check_images(inputs["image"], rows, source, skip=settings.skip_unreadable)
        splits = _leave_out(splits, is_unreadable, "unreadable image", task)
    if for_training:
        # A benchmark is split by its own groups, so that the flags never change its splits.
        strata = strata_of(labels.codes, read_groups(table, source.group_columns) or groups)
        splits, notes = complete_splits(splits, strata, settings.split_seed, settings.validation_from_train)
        task.notes += notes
        are_declared = bool(settings.label_names) or label_column in source.value_names
        checks.refuse_untrainable(labels.codes, splits, labels.names, are_declared=are_declared)

    splits = {split: splits[split] for split in (*STANDARD_SPLITS, *sorted(splits)) if split in splits}
    for split, rows in splits.items():
        absent = [name for name, column in groups.items() if is_blank(column)[rows].all()]
        task.splits[split] = _dataset(whole.drop_columns(absent), rows, task)
        if absent:
            task.notes.append(f"The {split} split has no {listing(absent)}, so its groups are its classes.")
    checks.refuse_too_many_groups(task)
    if for_training:
        contents = contents if kind == "image" else checks.content_ids(inputs)
        task.warnings += checks.duplicates(contents, splits, fixed["row_id"])
        task.warnings += checks.placeholder_classes(labels.names)
        task.warnings += checks.thin_groups(task, labels.codes, splits)
        if not source.is_benchmark:  # whose other columns are known to derive from the label
            task.warnings += checks.leaks(whole, task, labels.codes, splits["train"])
            if extra := [split for split in splits if split not in STANDARD_SPLITS]:
                task.notes.append(f"These splits are evaluated, but never trained or selected on: {listing(extra)}.")
    return task


def _inputs(table: pa.Table, source: Source, settings: DataSettings, used: set[str]) -> tuple[InputKind, list[str]]:
    if chosen := chosen_inputs(table.column_names, settings.image_column, settings.text_column):
        return chosen
    return (source.kind, source.input_columns) if source.kind else guess_inputs(table, used)


def _labels(table: pa.Table, name: str, source: Source, settings: DataSettings) -> Categories:
    if name not in source.value_names:
        return read_labels(table[name], name, settings.label_names)
    labels = named_indices(table[name], name, source.value_names[name])
    return in_order(labels, name, settings.label_names) if settings.label_names else labels


def _given_splits(table: pa.Table, source: Source, settings: DataSettings) -> tuple[dict[str, np.ndarray], str | None]:
    wanted = settings.split_column or source.split_column
    if wanted or len(source.tables) == 1:
        if name := find_split_column(table, wanted):
            return rows_by_split(table[name], name), name
        if wanted:
            return {UNSPLIT: np.arange(len(table))}, None
    ends = np.cumsum([len(part) for part in source.tables.values()])
    return dict(zip(source.tables, np.split(np.arange(len(table)), ends[:-1]), strict=True)), None


def _group_columns(table: pa.Table, label_column: str, source: Source, settings: DataSettings) -> list[str]:
    wanted = source.group_columns if settings.group_columns is None else settings.group_columns
    if [name.lower() for name in wanted] == ["none"]:
        return []
    by_column = {find_column(table.column_names, name, "group column"): name for name in wanted}
    if label_column in by_column:
        raise InputError(
            f"{label_column!r} is the label, which every group is crossed with already. Give only the other "
            "attributes in --group_columns."
        )
    return list(by_column.values())


def _leave_out(splits: dict[str, np.ndarray], unusable: np.ndarray, reason: str, task: Task) -> dict[str, np.ndarray]:
    kept = {split: rows[~unusable[rows]] for split, rows in splits.items()}
    counts = {split: len(rows) - len(kept[split]) for split, rows in splits.items() if len(rows) > len(kept[split])}
    if not any(len(rows) for rows in kept.values()):
        raise InputError(f"No row of {task.name} can be used ({reason}). Check the label and input columns.")
    if counts:
        task.skipped_rows[reason] = sum(counts.values())
        where = ", ".join(f"{count:,} of {len(splits[split]):,} in {split}" for split, count in counts.items())
        task.notes.append(f"Rows left out ({reason}): {where}.")
    return {split: rows for split, rows in kept.items() if len(rows)}


def _row_ids(table: pa.Table, source: Source) -> Column:
    """The source's own ids if they are unique, else each row's position in its file or split."""
    if name := match_column(table.column_names, source.id_column or "row_id"):
        ids = as_text(table[name], name)
        if not is_blank(ids).any() and pc.count_distinct(ids).as_py() == len(ids):
            return ids
    parts = []
    for split, part in source.tables.items():
        positions = pa.array(np.arange(len(part))).cast(pa.string())
        parts.append(positions if split == UNSPLIT else pc.binary_join_element_wise(split, positions, "-"))
    return pa.chunked_array(parts)


def _free_name(name: str, taken: dict[str, Column]) -> str:
    reserved = {*taken, "labels", "text_pair"}
    while name in reserved:
        name = f"source_{name}"
    return name


def _dataset(table: pa.Table, rows: np.ndarray, task: Task) -> Dataset:
    holds_pictures = task.kind == "image" and pc.struct_field(table["image"], "bytes").null_count < len(table)
    is_range = rows[-1] - rows[0] + 1 == len(rows)
    # Large rows stay where they are, usually mapped from disk, behind a list of indices.
    stays = not is_range and (holds_pictures or table.nbytes > MOST_BYTES_COPIED)
    indices = pa.table({"indices": pa.array(rows, pa.uint64())}) if stays else None
    if indices is None:
        table = table.slice(rows[0], len(rows)) if is_range else table.take(rows)
    features = Features.from_arrow_schema(table.schema)
    features["label"] = ClassLabel(names=task.label_names)
    if task.kind == "image":
        features["image"] = Image()
    # Without a fingerprint, `datasets` would hash the whole table to make one.
    return Dataset(table, info=DatasetInfo(features=features), indices_table=indices, fingerprint=uuid.uuid4().hex)
