"""The table that labels a folder's files, whatever it is called."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import ID_NAME, listing, match_column
from hf_margctrl.data.modalities.paths import is_hidden
from hf_margctrl.data.options import Options
from hf_margctrl.data.roles.file_ids import FOLDER_OF_TABLES, Files, naming_columns
from hf_margctrl.data.roles.label_columns import with_label_columns
from hf_margctrl.data.source import UNSPLIT
from hf_margctrl.data.split_names import split_in_name
from hf_margctrl.data.tables import is_table
from hf_margctrl.data.values import is_text
from hf_margctrl.errors import InputError

ROWS_COMPARED = 2000
MOST_TABLES_OPENED = 10  # more are one for each file


def label_tables_in(folder: Path, suffixes: tuple[str, ...], n_files: int, options: Options) -> dict[str, list[Path]]:
    """By split, the tables that name the folder's files and give their classes. They may lie in `meta` or the like."""
    places = [folder, *(path for path in sorted(folder.iterdir()) if FOLDER_OF_TABLES.fullmatch(path.name))]
    found = []
    for place in filter(Path.is_dir, places):
        tables = [path for path in sorted(place.iterdir()) if is_table(path) and not is_hidden(path.name)]
        if len(tables) <= MOST_TABLES_OPENED:
            files = Files(place, suffixes)
            found += [path for path in tables if _gives_labels(path, files, n_files, options)]
    if len(found) < 2:
        return {UNSPLIT: found} if found else {}
    by_split = {split: [path] for path in found if (split := split_in_name(path.name))}
    if len(by_split) < len(found):
        names = listing([path.name for path in found])
        raise InputError(f"{names} could each label the files in {folder}. Give one of them as --dataset.")
    return by_split


def _gives_labels(path: Path, files: Files, n_files: int, options: Options) -> bool:
    try:
        table = options.read_table(path)
    except InputError:  # any JSON file may lie here
        return False
    if "prediction" in table.column_names or not (naming := naming_columns(table, files)):
        return False
    try:
        table, labels = with_label_columns(table, options.label_columns)
    except InputError:
        labels = []
    sample = table.slice(0, ROWS_COMPARED)
    paths = [next(iter(files.named(str(cell))), "") for cell in sample[naming[0]].to_pylist()]
    if labels:  # a short list that repeats some files' folders, such as one of mistakes, does not replace them
        cells = zip(sample[labels[0]].to_pylist(), paths, strict=True)
        return 2 * len(table) > n_files or not all(str(label) in path.split("/") for label, path in cells)
    folders = [path.rpartition("/")[0] for path in paths]
    others = [name for name in table.column_names if name not in naming and not ID_NAME.search(name)]
    candidates = [
        name for name in others if _divides_otherwise(sample[name], folders) and not match_column([name], "split")
    ]
    if candidates and not options.label_columns and 2 * len(table) > n_files:
        raise InputError(
            f"{path.name} names the files beside it, and could give their classes. Pass --label_column with one of "
            f"{listing(candidates)}, or with folder_1 for the folders' names."
        )
    return False


def _divides_otherwise(column: pa.ChunkedArray, folders: list[str]) -> bool:
    """Whether a column has a few values, which are not just other names for the folders."""
    if not (is_text(column) or pa.types.is_primitive(column.type)):
        return False
    n_values, n_pairs = pc.count_distinct(column).as_py(), len(set(zip(column.to_pylist(), folders, strict=True)))
    return 1 < n_values <= len(column) / 2 and not n_values == n_pairs == len(set(folders))
