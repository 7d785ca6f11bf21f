"""Classes and splits that are given by the folders that files lie in."""

import re
import unicodedata
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key, listing, match_column
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.options import Options
from hf_margctrl.data.read.levels import LEVEL, read_levels
from hf_margctrl.data.roles.file_ids import paths_of_ids
from hf_margctrl.data.roles.label_columns import USUAL_NAMES, with_label_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import find_split_column, standard_split
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import is_text, value_keys
from hf_margctrl.errors import InputError, NoLabels

LAYOUTS = "Sort the files into one folder for each class, or add a metadata.csv with file_name and label columns."
FROM_FOLDERS = "the folders' names"


def label_by_folder(source: Source, paths: dict[str, list[str]], root: Path, options: Options) -> None:
    """For a source whose tables hold only these paths."""
    levels, kind = read_levels([path for of_split in paths.values() for path in of_split], options), str(source.kind)
    if not levels.labels:
        raise NoLabels(f"The {kind}s in {root} have no labels. {LAYOUTS}")
    if list(map(column_key, options.label_columns)) not in ([], ["label"], [column_key(levels.label_level)]):
        raise InputError(
            f"The classes in {root} are folders, and no table there has {listing(options.label_columns)}. Leave out "
            "--label_column, or give a level of the folders, such as folder_1."
        )
    source.label_column, source.labels_from = "label", FROM_FOLDERS
    source.notes += levels.notes
    starts = np.cumsum([0, *map(len, paths.values())])
    classes = [set(levels.labels[start:end]) - {""} for start, end in pairwise(starts)]
    # Sibling folders are different classes, even `a` and `A`, which a table's cells would not be.
    names, labels = sorted(set().union(*classes)), pa.array(levels.labels)
    if any(len(set(value_keys(siblings)) - {None}) < len(siblings) for siblings in classes):
        source.value_names["label"] = [unicodedata.normalize("NFC", name) for name in names]
        labels = pc.index_in(labels, pa.array(names))
    splits = {"split": levels.splits} if levels.splits and UNSPLIT in paths else {}
    known = pa.table({"label": labels, **levels.attributes, **splits})
    for (split, table), start in zip(source.tables.items(), starts, strict=False):
        ids = table[kind] if split == UNSPLIT else pc.binary_join_element_wise(split, table[kind], "/")
        of_split = known.slice(start, len(table))
        source.tables[split] = of_split.add_column(0, kind, table[kind]).append_column("row_id", ids)


def label_column_of(table: pa.Table, options: Options) -> str | None:
    try:
        return with_label_columns(table, options.label_columns)[1][0]
    except InputError:  # if several may be meant, that is refused later
        return next(filter(None, (match_column(table.column_names, name) for name in USUAL_NAMES)), None)


def complete_from_paths(source: Source, split: str, options: Options) -> None:
    """A metadata file may leave the splits and the classes to the folders that its paths go through."""
    table, wanted = source.tables[split], options.label_columns
    label = label_column_of(table, options)
    is_level = any(
        LEVEL.fullmatch(column_key(asked)) and not match_column(table.column_names, asked) for asked in wanted
    )
    needs_label = options.reads_labels and (is_level or not (wanted or label))
    needs_split = split == UNSPLIT and options.split_column is None and find_split_column(table, None) is None
    if not (needs_label or needs_split):
        return
    alone = Source(tables={split: table}, folders=source.folders)
    kind, (column, *_) = options.find_inputs(table, [label or ""], source=alone)
    if not (suffixes := MODALITIES[kind].suffixes):
        return
    located = paths_of_ids(table, column, alone, suffixes)
    if not is_text(cells := table[column] if located is None else located):
        return
    paths = [re.sub(r"[\\/]+", "/", (path or "").strip().lstrip("./\\")) for path in cells.to_pylist()]
    others = [name for name in table.column_names if name != column]
    if needs_split and all("/" in path and standard_split(path.partition("/")[0]) for path in paths):
        table = table.append_column("split", pa.array([path.partition("/")[0] for path in paths]))
    levels = read_levels(paths, options, prefers_inner=True) if needs_label else None
    if levels and levels.labels and all(levels.labels) and len(set(levels.labels)) > 1:
        for name, level in {**levels.attributes, "label": levels.labels}.items():
            table = with_column(table, name, pa.array(level))
        source.label_column, source.labels_from = "label", FROM_FOLDERS
        advice = f"No column is evidently the label, so the folders are. --label_column may name {listing(others)}."
        notes = [advice] * bool(others and not is_level) + levels.notes
        source.notes += [note for note in notes if note not in source.notes]
    source.tables[split] = table
