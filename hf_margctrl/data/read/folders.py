"""A local folder as a Source: class folders, split folders, a metadata file, or a table for each split."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import LABEL_COLUMNS, MORE_LABEL_COLUMNS, listing, match_column
from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.data.options import Options
from hf_margctrl.data.prepare.splits import find_split_column, split_name, standard_split
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.table_files import read_files
from hf_margctrl.data.read.tables import is_table
from hf_margctrl.data.values import value_keys
from hf_margctrl.errors import InputError

METADATA_NAMES = ("metadata", "labels")
FILES_SAMPLED = 5000
LAYOUTS = "Sort the files into one folder for each class, or add a metadata.csv with file_name and label columns."


def read_folder(root: Path, options: Options) -> Source:
    name = root.resolve().name
    while len(entries := _entries(root)) == 1 and entries[0].is_dir() and not standard_split(entries[0].name):
        root = entries[0]  # what unpacking an archive leaves
    if (root / "dataset_dict.json").is_file() or ((root / "state.json").is_file() and any(root.glob("*.arrow"))):
        from hf_margctrl.data.read.hub_datasets import read_saved

        return read_saved(root)
    modality = _modality_of_files(root)
    kind, suffixes = modality.name, modality.suffixes
    folders = {UNSPLIT: root} if _metadata_file(root) else _split_folders(root) or {UNSPLIT: root}
    metadata = {split: [path] for split, folder in folders.items() if (path := _metadata_file(folder))}
    if not metadata and (tables := _split_tables(root, suffixes)):
        return read_files(tables, name, options)

    source = read_files(metadata, name, options)
    source.tables = {split: _completed_from_paths(table, split, options) for split, table in source.tables.items()}
    for split, folder in folders.items():
        if split not in metadata and len(table := _class_folders(folder, suffixes, kind)):
            if metadata:  # a split of class folders takes the column names of those that have a metadata file
                model = next(iter(source.tables.values()))
                label = _label_column(model, next(iter(options.label_columns), None)) or "label"
                table = table.rename_columns([options.find_inputs(model)[1][0], label])
            source.tables[split], source.folders[split] = table, folder
    if not source.tables:
        raise InputError(f"The folder {root} holds no {kind}s, and no table named after a split. {LAYOUTS}")
    if not metadata:
        source.kind, source.input_columns = kind, [kind]
        if options.needs_labels:
            _label_by_folder(source, root, kind)
        else:
            source.tables = {split: table.select([kind]) for split, table in source.tables.items()}
    return source


def _modality_of_files(root: Path) -> Modality:
    """The commonest kind among the first files, since sounds may come with a cover, and images with a stray clip."""
    kinds = {suffix: modality for modality in MODALITIES.values() for suffix in modality.suffixes}
    names = (name for _, _, names in os.walk(root) for name in names if not _is_hidden(name))
    found = Counter(filter(None, (kinds.get(Path(name).suffix.lower()) for name in islice(names, FILES_SAMPLED))))
    return max(found, key=found.__getitem__, default=MODALITIES["image"])


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not _is_hidden(path.name))
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}. Check its permissions.") from error


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def _metadata_file(folder: Path) -> Path | None:
    tables = [path for path in _entries(folder) if is_table(path)]
    for name in METADATA_NAMES:
        found = [path for path in tables if path.name.lower().startswith(f"{name}.")]
        if len(found) > 1:
            raise InputError(f"{folder} has {listing([path.name for path in found])}. Give one of them as --dataset.")
        if found:
            return found[0]
    return None


def _split_folders(root: Path) -> dict[str, Path]:
    """The folders that are splits. A `train` of loose images beside `bus` and `car` is a class."""
    folders = [path for path in _entries(root) if path.is_dir()]
    nested = [path for path in folders if _metadata_file(path) or any(entry.is_dir() for entry in _entries(path))]
    standard = [path for path in folders if standard_split(path.name)]
    if not standard or (len(standard) == 1 and len(folders) > 1 and standard[0] not in nested):
        return {}
    splits = {split_name(path.name): path for path in [*standard, *nested]}
    if twins := sorted({*standard, *nested} - set(splits.values())):
        other = splits[split_name(twins[0].name)]
        raise InputError(f"The folders {twins[0]} and {other} name the same split. Merge them, or rename one.")
    return splits


def _split_tables(root: Path, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    """Tables with a split in their name, as in `train.csv` or `data/test-00000-of-00002.parquet`, or the only table."""
    tables = [path for path in [*_entries(root), *sorted(root.glob("data/[!.]*"))] if is_table(path)]
    found = defaultdict(list)
    for path in tables:
        if len(splits := {standard_split(word) for word in re.split(r"[\W_]+", path.name)} - {None}) == 1:
            found[str(splits.pop())].append(path)
    for split, paths in found.items():
        if len({re.sub(r"\d+", "", path.name) for path in paths}) > 1:
            raise InputError(
                f"{root} has several tables for {split}: {listing([path.name for path in paths])}. Choose with "
                "--train_file, --validation_file and --test_file."
            )
    if not found and len(tables) == 1 and sum(bool(_files(path, suffixes)) for path in _entries(root)) < 2:
        return {UNSPLIT: tables}
    return dict(found)


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Every such file below `folder`, as sorted relative paths."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in visited else sorted(name for name in folders if not _is_hidden(name))
        if real not in visited:
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
            found += [prefix + name for name in names if name.lower().endswith(suffixes) and not _is_hidden(name)]
        visited.add(real)
    return sorted(found)


def _class_folders(folder: Path, suffixes: tuple[str, ...], kind: str) -> pa.Table:
    paths = _files(folder, suffixes)
    try:
        return pa.table({kind: paths, "label": [path.partition("/")[0] if "/" in path else "" for path in paths]})
    except UnicodeEncodeError as error:
        raise InputError(f"The name {error.object!a} in {folder} is not valid UTF-8. Rename that file.") from error


def _label_by_folder(source: Source, root: Path, kind: str) -> None:
    classes = [set(table["label"].unique().to_pylist()) - {""} for table in source.tables.values()]
    if not any(classes):
        raise InputError(f"The {kind}s in {root} have no labels. {LAYOUTS}")
    source.label_column = "label"
    # Sibling folders are different classes, even `a` and `A`, which a table's cells would not be.
    names = sorted(set().union(*classes))
    is_literal = any(len(set(value_keys(siblings)) - {None}) < len(siblings) for siblings in classes)
    if is_literal:
        source.value_names["label"] = [unicodedata.normalize("NFC", name) for name in names]
    for split, table in source.tables.items():
        ids = table[kind] if split == UNSPLIT else pc.binary_join_element_wise(split, table[kind], "/")
        labels = pc.index_in(table["label"], pa.array(names)) if is_literal else table["label"]
        source.tables[split] = pa.table({kind: table[kind], "label": labels, "row_id": ids})


def _label_column(table: pa.Table, wanted: str | None) -> str | None:
    usual = [wanted] if wanted else [*LABEL_COLUMNS, *MORE_LABEL_COLUMNS]
    return next((found for name in usual if (found := match_column(table.column_names, name))), None)


def _completed_from_paths(table: pa.Table, split: str, options: Options) -> pa.Table:
    """A metadata file may leave the splits and the classes to the folders that its paths go through."""
    needs_label = options.needs_labels and not options.label_columns and _label_column(table, None) is None
    needs_split = split == UNSPLIT and options.split_column is None and find_split_column(table, None) is None
    if not (needs_label or needs_split):
        return table
    kind, (column, *_) = options.find_inputs(table)
    if not MODALITIES[kind].suffixes or table[column].type != pa.string():
        return table
    folders = [re.split(r"[\\/]+", (path or "").strip().lstrip("./\\"))[:-1] for path in table[column].to_pylist()]
    if all(parts and standard_split(parts[0]) for parts in folders):
        if needs_split:
            table = table.append_column("split", pa.array([parts[0] for parts in folders]))
        folders = [parts[1:] for parts in folders]
    if needs_label and all(folders) and len({parts[-1] for parts in folders}) > 1:
        table = table.append_column("label", pa.array([parts[-1] for parts in folders]))
    return table
