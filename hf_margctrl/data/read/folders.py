"""A local folder as a Source: class folders, split folders, a metadata file, or a table for each split."""

import os
import re
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import pyarrow as pa

from hf_margctrl.data.columns import listing
from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.data.modalities.paths import is_hidden
from hf_margctrl.data.options import Options
from hf_margctrl.data.read.folder_labels import LAYOUTS, complete_from_paths, label_by_folder, label_column_of
from hf_margctrl.data.read.label_tables import label_tables_in
from hf_margctrl.data.read.levels import read_levels
from hf_margctrl.data.read.table_files import read_files
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import split_in_name, split_name, standard_split
from hf_margctrl.data.tables import is_table
from hf_margctrl.errors import InputError

METADATA_NAMES = ("metadata", "labels")
FILES_SAMPLED = 5000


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
    paths = {split: _files(folder, suffixes) for split, folder in folders.items() if split not in metadata}
    if not metadata and options.reads_labels:
        if at_root := label_tables_in(root, suffixes, sum(map(len, paths.values())), options):
            metadata, paths = at_root, {}
        for split in (split for split in paths if split != UNSPLIT):
            if found := label_tables_in(folders[split], suffixes, len(paths[split]), options):
                metadata[split], paths[split] = [path for of_split in found.values() for path in of_split], []
    paths = {split: of_split for split, of_split in paths.items() if of_split}
    if not (metadata or paths):
        raise InputError(f"The folder {root} holds no {kind}s, and no table named after a split. {LAYOUTS}")

    source = read_files(metadata, name, options)
    for split in metadata:
        complete_from_paths(source, split, options)
    if metadata:
        tables_read = sorted({path.name for files in metadata.values() for path in files})
        source.notes.append(f"The rows are those of {listing(tables_read)}.")
    else:
        source.kind, source.input_columns = kind, [kind]
    for split, of_split in paths.items():
        table = pa.table({kind: _as_column(of_split, folders[split])})
        if metadata:  # a split of class folders takes the column names of those that have a metadata file
            model, labels = (
                next(iter(source.tables.values())),
                read_levels(of_split, options).labels or [""] * len(of_split),
            )
            names = [options.find_inputs(model, source=source)[1][0], label_column_of(model, options) or "label"]
            table = pa.table([table[kind], pa.array(labels)], names)
        source.tables[split], source.folders[split] = table, folders[split]
    if options.reads_labels and not metadata:
        label_by_folder(source, paths, root, options)
    return source


def _modality_of_files(root: Path) -> Modality:
    """The commonest kind among the first files, since sounds may come with a cover, and images with a stray clip."""
    kinds = {suffix: modality for modality in MODALITIES.values() for suffix in modality.suffixes}
    names = (name for _, _, names in os.walk(root) for name in names if not is_hidden(name))
    found = Counter(filter(None, (kinds.get(Path(name).suffix.lower()) for name in islice(names, FILES_SAMPLED))))
    return max(found, key=found.__getitem__, default=MODALITIES["image"])


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}. Check its permissions.") from error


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
        if split := split_in_name(path.name):
            found[split].append(path)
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
        folders[:] = [] if real in visited else sorted(name for name in folders if not is_hidden(name))
        if real not in visited:
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
            found += [prefix + name for name in names if name.lower().endswith(suffixes) and not is_hidden(name)]
        visited.add(real)
    return sorted(found)


def _as_column(paths: list[str], folder: Path) -> pa.Array:
    try:
        return pa.array(paths, pa.string())
    except UnicodeEncodeError as error:
        raise InputError(f"The name {error.object!a} in {folder} is not valid UTF-8. Rename that file.") from error
