"""From a Source to a Task. All splits are handled as one table, so that they share every mapping."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import LABEL_COLUMNS, PROMPT, column_key, find_column, listing, match_column
from hf_margctrl.data.modalities.base import Columns
from hf_margctrl.data.modalities.paths import names_files
from hf_margctrl.data.modalities.preference import Preferences
from hf_margctrl.data.modalities.stored_files import FILE_TYPE
from hf_margctrl.data.options import Options
from hf_margctrl.data.prepare import checks
from hf_margctrl.data.prepare.copies import repeats_are_copies, row_hashes
from hf_margctrl.data.prepare.grouping import read_groups, refuse_partly_missing
from hf_margctrl.data.prepare.held_apart import together_in, unfit_to_score, with_seen_rows_apart
from hf_margctrl.data.prepare.labelling import labels_of
from hf_margctrl.data.prepare.reviews import Review, read_review, refuse_one_accepted_class
from hf_margctrl.data.prepare.several_labels import LabelMatrix
from hf_margctrl.data.prepare.splits import Splits, Together, complete_splits, rows_by_split, with_training_split
from hf_margctrl.data.prepare.summary import quoted, summary
from hf_margctrl.data.prepare.units import split_by_column
from hf_margctrl.data.roles.file_ids import paths_of_ids
from hf_margctrl.data.roles.inputs import ROWS_SAMPLED
from hf_margctrl.data.roles.label_columns import with_label_columns
from hf_margctrl.data.roles.labels import named_indices
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import STANDARD_SPLITS, find_split_column
from hf_margctrl.data.stacking import stack, with_column
from hf_margctrl.data.tables.layout import refuse_long_cells
from hf_margctrl.data.task import Task
from hf_margctrl.data.values import MISSING, Categories, Column, as_text, is_blank
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.cells import MISSING_CELL, cell_classes
from hf_margctrl.metrics.sides import SIDES

UNLABELLED = "unlabelled"
MOST_BYTES_COPIED = 500_000_000


def assemble(source: Source, options: Options) -> Task:
    pair_columns = options.find_preferences(table := stacked(source))
    table, label_columns, review, labels = _as_pairs(table) if pair_columns else _with_labels(table, source, options)
    for name in source.value_names.keys() & set(table.column_names) - {*label_columns}:
        table = with_column(table, name, named_indices(table[name], name, source.value_names[name]).as_text())

    splits, split_column = given_splits(table, source)
    wanted_groups = source.group_columns if options.group_columns is None else options.group_columns
    group_columns = _group_columns(table, label_columns, wanted_groups)
    groups = read_groups(table, group_columns, options.group_bins, options.fill_groups)
    split_by = split_by_column(table.column_names, options.split_by)
    roles = {*label_columns, split_column or "", "row_id"}
    grouped = [find_column(table.column_names, name) for name in groups]
    if pair_columns:
        kind, input_names = str(Preferences.name), pair_columns
    else:
        kind, input_names = options.find_inputs(table, {*roles, split_by or ""}, grouped, source)
    if kind == Preferences.name and options.label_columns:
        raise InputError("Pairs of answers have no label but which is chosen. Leave out --label_column.")
    if both := set(label_columns) & set(input_names):
        raise InputError(f"The column {min(both)!r} cannot be both the label and the model's input.")
    are_declared = bool(options.label_names) or label_columns[0] in source.value_names | source.list_names
    task = Task(
        splits={},
        kind=kind,
        label_names=labels.names,
        has_class_ids=(are_declared and not source.labels_from) or bool(options.label_names or label_columns[1:]),
        group_mode=source.group_mode,
        has_own_groups=bool(source.group_columns),
        hides_columns=bool(source.group_columns) and not groups,
        name=source.name,
        hub_id=source.hub_id,
        notes=[*source.notes, *review.notes, *getattr(labels, "notes", [])],
        warnings=list(getattr(labels, "warnings", [])),
        default_model=source.default_model,
        split_by=split_by,
        is_labelled=options.reads_labels or bool(pair_columns),
    )
    inputs, has_no_input = read_inputs(table, input_names, source, task)
    codes, matrix = labels.codes, labels if isinstance(labels, LabelMatrix) else None
    fixed = {"row_id": row_ids(table, source), "label": matrix.as_column() if matrix else pa.array(codes), **inputs}
    groups = {_free_name(name, fixed): column for name, column in groups.items()}
    task.group_columns = list(groups)
    others = [name for name in table.column_names if name not in {*roles, *grouped, *(input_names if inputs else [])}]
    whole = pa.table(fixed | groups | {_free_name(name, fixed | groups): table[name] for name in others})

    splits = _leave_out(splits, review.is_rejected, "rejected", task)
    splits = _leave_out(splits, codes == MISSING, "unlabelled", task)
    splits = _leave_out(splits, has_no_input, f"no {kind}", task)
    for reason, is_unusable in task.modality.unusable(table, inputs).items():
        splits = _leave_out(splits, is_unusable, reason, task)
    refuse_partly_missing(groups, splits, [len(part) for part in source.tables.values()])
    if checked := task.modality.check(inputs, np.concatenate([*splits.values()]), source, options.skip_unreadable):
        splits = _leave_out(splits, checked[1], f"unreadable {kind}", task)
        suit_modality(task, inputs, np.concatenate([*splits.values()]), checked[0], source, options)
    if not source.default_model:  # a benchmark keeps its published splits
        _hash_rows(task, inputs, checked and checked[0], np.concatenate([*splits.values()]), options.seen)
    task.own_splits = list(splits)
    if options.for_training:
        splits = with_training_split(splits)
        for reason, is_unfit in unfit_to_score(task, splits).items():
            splits = _leave_out(splits, is_unfit, reason, task)
    may_be_ids = table.select(list(dict.fromkeys(filter(None, [*grouped, *others, split_by]))))
    together = together_in(task, may_be_ids, codes, splits, options, inputs.get(PROMPT))
    if options.for_training:
        # A benchmark is split by its own groups, so that the flags never change its splits.
        read = read_groups(table, source.group_columns) or groups
        splits = _splits_to_train_on(splits, labels, read, together, task, options, are_declared)
    else:
        splits = with_seen_rows_apart(task, splits)

    task.positions = splits = {split: splits[split] for split in (*STANDARD_SPLITS, *sorted(splits)) if split in splits}
    tables = {}
    for split, rows in splits.items():
        absent = [name for name, column in groups.items() if is_blank(column)[rows].all()]
        tables[split] = whole.drop_columns(absent)
        if absent:
            task.notes.append(f"The {split} split has no {listing(absent)}, so its groups are its classes.")
    task.of_label = partial(_task_of_label, task, tables, matrix) if matrix else None
    task.splits = as_dataset(tables, splits, task)
    checks.refuse_too_many_groups(task)
    if options.for_training:
        _remark_on(task, whole, labels, is_benchmark=bool(source.default_model))
    read_from = f"Input: {kind}" + ("" if source.labels_from and source.kind else f", from {quoted(input_names)}")
    used = np.concatenate([*splits.values()])
    labels_from = source.labels_from or quoted(label_columns)
    told = (
        summary(labels, used, labels_from, read_from, task.group_columns)
        if task.is_labelled
        else f"{read_from}. No labels."
    )
    task.notes.append(f"Using {len(used):,} pairs. {read_from}." if pair_columns else told)
    return task


def _as_pairs(table: pa.Table) -> tuple[pa.Table, list[str], Review, Categories]:
    return table, [""], read_review(table, "none", ()), Categories(list(SIDES), np.ones(len(table), dtype=np.int64))


def _with_labels(
    table: pa.Table, source: Source, options: Options
) -> tuple[pa.Table, list[str], Review, Categories | LabelMatrix]:
    """Rows that are read without labels all have one class."""
    if not options.reads_labels:
        if options.for_training:
            raise InputError("Training a new model needs labels. Name their column with --label_column.")
        ignored = [
            name for name in table.column_names if column_key(name) in map(column_key, LABEL_COLUMNS) and name != "y"
        ]
        unlabelled = Categories([UNLABELLED], np.zeros(len(table), dtype=np.int64))
        return table, ignored or ["label"], read_review(table, "none", ()), unlabelled
    wanted: Sequence[str | None] = (
        [source.label_column] if source.labels_from else options.label_columns or [source.label_column]
    )
    table, columns = with_label_columns(table, wanted, options.multi_label)
    review = _review_of(table, columns, source, options)
    labels = labels_of(table, columns, options, source, review.is_rejected)
    refuse_one_accepted_class(review, labels.names)
    return table, columns, review, labels


def _review_of(table: pa.Table, label_columns: list[str], source: Source, options: Options) -> Review:
    named = [*(options.group_columns or []), *(options.feature_columns or []), *(options.text_column or [])]
    taken = {*label_columns, *filter(None, (match_column(table.column_names, name) for name in named))}
    return read_review(table, options.review_column, table.column_names if source.default_model else taken)


def _hash_rows(task: Task, inputs: Columns, of_files: np.ndarray | None, rows: np.ndarray, seen: Seen | None) -> None:
    if not task.input_names:
        return
    hashes = row_hashes(task, inputs, of_files)
    if seen and (levels := seen.levels(hashes)).any():
        task.seen_levels = levels
    if repeats_are_copies(task, hashes[rows]):
        task.hashes, task.hashed_columns = hashes, list(task.input_names)


def _splits_to_train_on(
    splits: Splits,
    labels: Categories | LabelMatrix,
    groups: Columns,
    together: Together,
    task: Task,
    options: Options,
    are_declared: bool,
) -> Splits:
    splits, task.made_splits, notes = complete_splits(
        splits, labels.codes, groups, options.split_seed, options.validation_from_train, together
    )
    task.notes += notes
    if isinstance(labels, LabelMatrix):
        checks.refuse_one_sided(labels.cells, splits, labels.names)
    elif not task.is_pairs:
        checks.refuse_untrainable(labels.codes, splits, labels.names, are_declared=are_declared)
    return splits


def _remark_on(task: Task, whole: pa.Table, labels: Categories | LabelMatrix, *, is_benchmark: bool) -> None:
    splits = task.positions
    if isinstance(labels, LabelMatrix):
        task.warnings += checks.thin_labels(labels.cells, splits, labels.names)
    else:
        task.warnings += checks.placeholder_classes(labels.names)
        task.warnings += checks.thin_groups(task, labels.codes, splits)
        if not (is_benchmark or task.is_pairs):  # a benchmark's other columns are known to derive from the label
            task.warnings += checks.leaks(whole, task, labels.codes, splits["train"])
    if not is_benchmark and (extra := [split for split in splits if split not in STANDARD_SPLITS]):
        task.notes.append(f"These splits are evaluated, but never trained or selected on: {listing(extra)}.")


def _task_of_label(task: Task, tables: dict[str, pa.Table], matrix: LabelMatrix, label: int) -> Task:
    answers = matrix.cells[:, label].astype(np.int64)
    kept = {split: np.flatnonzero(answers[rows] != MISSING_CELL) for split, rows in task.positions.items()}
    rebuilt = replace(
        task,
        label_names=cell_classes([matrix.names[label]]),
        group_columns=list(task.group_columns),
        positions={split: task.positions[split][rows] for split, rows in kept.items() if len(rows)},
        added_groups={
            split: {name: column.take(kept[split]) for name, column in columns.items()}
            for split, columns in task.added_groups.items()
        },
        of_label=None,
    )
    tables = {split: with_column(table, "label", pa.array(answers)) for split, table in tables.items()}
    rebuilt.splits = as_dataset(tables, rebuilt.positions, rebuilt)
    return rebuilt


def stacked(source: Source) -> pa.Table:
    if not len(table := stack(source.tables.values())):
        raise InputError(f"{source.name} has no rows. Choose another --dataset or --dataset_config.")
    return table


def read_inputs(table: pa.Table, names: list[str], source: Source, task: Task) -> tuple[Columns, np.ndarray]:
    """The inputs under their fixed names, and which rows have none. `task` is told how the user has them."""
    refuse_long_cells(table.select(names), source.name)  # only files have been through the table reader
    if task.modality.suffixes and not source.default_model:
        checks.refuse_parts_of_files(table, names[0])
    folders = [(len(part), source.folders.get(split, Path())) for split, part in source.tables.items()]
    paths = paths_of_ids(table, names[0], source, task.modality.suffixes) if task.modality.suffixes else None
    inputs, has_no_input = task.modality.read(table if paths is None else pa.table([paths], names), names, folders)
    task.input_names, task.given = names, stack((source.typed_tables or source.tables).values())
    if paths is None or names_files(table[names[0]][:ROWS_SAMPLED], task.modality.suffixes):  # ids stay ids
        task.given = task.modality.as_given(task.given, names, inputs, source)
    if paths is not None:
        task.notes.append(f"The column {names[0]!r} is matched to the names of the files near the table.")
    return inputs, has_no_input


def suit_modality(
    task: Task, inputs: Columns, rows: np.ndarray, hashes: np.ndarray, source: Source, options: Options
) -> None:
    if not source.default_model or options.pixel_range:  # a benchmark's files are known
        task.own_modality, notes = task.modality.suited_to(inputs, rows, hashes, options)
        task.notes += notes


def given_splits(table: pa.Table, source: Source) -> tuple[dict[str, np.ndarray], str | None]:
    wanted = source.split_column
    if wanted or len(source.tables) == 1:
        if name := find_split_column(table, wanted):
            return rows_by_split(table[name], name), name
        if wanted:
            return {UNSPLIT: np.arange(len(table))}, None
    ends = np.cumsum([len(part) for part in source.tables.values()])
    return dict(zip(source.tables, np.split(np.arange(len(table)), ends[:-1]), strict=True)), None


def _group_columns(table: pa.Table, label_columns: list[str], wanted: list[str]) -> list[str]:
    if [name.lower() for name in wanted] == ["none"]:
        return []
    by_column = {find_column(table.column_names, name, "group column"): name for name in wanted}
    if both := by_column.keys() & set(label_columns):
        raise InputError(
            f"{min(both)!r} is the label, which every group is crossed with already. Give only the other "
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


def row_ids(table: pa.Table, source: Source) -> Column:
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


def as_dataset(tables: dict[str, pa.Table], splits: dict[str, np.ndarray], task: Task) -> Any:
    """Each split's rows of its table. `datasets` is slow to import, so it waits until the input has been checked."""
    from datasets import ClassLabel, Dataset, DatasetDict, DatasetInfo, Features

    made = DatasetDict()
    for split, rows in splits.items():
        table, indices, own_features = tables[split], None, task.modality.features()
        files = [
            table[name]
            for name in task.modality.columns
            if name in table.column_names and table[name].type == FILE_TYPE
        ]
        holds_files = (pc.struct_field(column, "bytes").null_count < len(table) for column in files)
        if rows[-1] - rows[0] + 1 == len(rows):
            table = table.slice(rows[0], len(rows))
        elif table.nbytes > MOST_BYTES_COPIED or any(holds_files):
            # Large rows stay where they are, usually mapped from disk, behind a list of indices.
            indices = pa.table({"indices": pa.array(rows, pa.uint64())})
        else:
            table = table.take(rows)
        features = Features.from_arrow_schema(table.schema)
        features.update(own_features, **({} if task.is_multi_label else {"label": ClassLabel(names=task.label_names)}))
        # Without a fingerprint, `datasets` would hash the whole table to make one.
        made[split] = Dataset(
            table, DatasetInfo(features=features), indices_table=indices, fingerprint=uuid.uuid4().hex
        )
    return made
