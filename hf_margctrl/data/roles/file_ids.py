"""Finding the file that an id or a bare name means: `a1` is `images/a1.jpg`, and `7` is `../audio/007.wav`."""

import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from hf_margctrl.data.columns import ID_NAME, listing, only_input
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.paths import PATH_COLUMNS, absolute_paths, is_hidden
from hf_margctrl.data.roles.inputs import ROWS_SAMPLED, Found, flag_of
from hf_margctrl.data.source import Source
from hf_margctrl.data.split_names import standard_split
from hf_margctrl.data.values import NUMBER, Column, is_text, tidy
from hf_margctrl.errors import InputError

MOST_OTHER_ENTRIES = 20_000  # in a row. A table may lie in a home folder, which is not to be searched whole
DEEPEST = 5
MOST_FILES_A_ROW = 4
FOLDER_OF_FILES = re.compile(
    r"(?i)([a-z0-9]+[ _-]?)?(images?|imgs?|photos?|pictures?|pics|audios?|sounds?|wavs?|clips?|recordings|videos?)"
    r"([ _-]?(train|test|val|valid|dev|part))?[ _-]?\d*"
)
FOLDER_OF_TABLES = re.compile(r"(?i)annotations?|labels?|meta(data)?|csvs?|tables?|splits?|lists?")


class Files:
    """Those of one kind below a table's folder, or else in the folders beside it that are evidently meant."""

    def __init__(self, folder: Path, suffixes: tuple[str, ...]) -> None:
        self.folder, self.suffixes = folder.resolve(), suffixes

    def named(self, cell: str) -> list[str]:
        """The paths, from the table's folder, that end as the cell does."""
        *folders, name = _key(cell).removeprefix("./").split("/")
        index = self._below or self._beside
        found = index.get(name) or index.get(tidy(name).lstrip("0") or "0", [])
        found = [path for path in found if not folders or _key(path).split("/")[-len(folders) - 1 : -1] == folders]
        if len(found) > 1:  # the spelling that was typed comes first
            return [path for path in found if cell.strip() in (Path(path).stem, Path(path).name)] or found
        return found

    def count(self) -> int:
        return len({path for paths in (self._below or self._beside).values() for path in paths})

    def are_named_by(self, cells: Sequence[str]) -> bool:
        """Most have a file. They differ too, as the values of a feature that happen to be files' names would not."""
        filled = list(filter(None, cells))
        named = list(filter(self.named, filled))
        return 2 * len(named) > len(filled) and 4 * len(set(named)) > len(filled)

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        return self._index([""])

    @cached_property
    def _beside(self) -> dict[str, list[str]]:
        names = [name for name, is_folder in _listed(self.folder.parent) if is_folder and name != self.folder.name]
        takes_all = FOLDER_OF_TABLES.fullmatch(self.folder.name)
        return self._index([f"../{name}/" for name in names if takes_all or FOLDER_OF_FILES.fullmatch(name)])

    def _index(self, starts: list[str]) -> dict[str, list[str]]:
        index, waiting, n_others = defaultdict(list), deque(starts), 0
        while waiting and n_others < MOST_OTHER_ENTRIES:
            prefix = waiting.popleft()
            for name, is_folder in _listed(self.folder / prefix):
                n_others += 1
                if is_folder and prefix.count("/") < DEEPEST:
                    waiting.append(f"{prefix}{name}/")
                elif name.lower().endswith(self.suffixes):
                    n_others, stem = 0, _key(name).rpartition(".")[0]
                    for key in {_key(name), stem, (stem.lstrip("0") or "0") if stem.isdecimal() else stem}:
                        index[key].append(prefix + name)
        return index


def find_id_column(
    source: Source, taken: Collection[str], kinds: Collection[str] = MODALITIES, *, may_be_features: bool = False
) -> Found | None:
    """The column whose cells are the names of files, judged by the first rows of the first table."""
    split, table = next(iter(source.tables.items()))
    if split not in source.folders:
        return None
    for kind in (kind for kind in kinds if MODALITIES[kind].suffixes):
        files = Files(source.folders[split], MODALITIES[kind].suffixes)
        names = naming_columns(table.drop_columns(list({*taken} & {*table.column_names})), files)
        if may_be_features:  # whose numbers also name the files of any numbered set that happens to lie nearby
            is_covered = files.count() <= MOST_FILES_A_ROW * sum(map(len, source.tables.values()))
            names = [
                name
                for name in names
                if not all(NUMBER.fullmatch(cell) for cell in _cells(table[name][:ROWS_SAMPLED]) if cell)
                or (is_covered and (ID_NAME.search(name) or FOLDER_OF_FILES.fullmatch(name)))
            ]
        if names:
            ids = [name for name in names if ID_NAME.search(name)]
            # A table's own row numbers may be files' names by chance.
            names = [name for name in names if not re.fullmatch(r"(?i)column 1|unnamed.*|index", name)] or names
            return kind, only_input([name for name in names if name in ids] or names, PATH_COLUMNS, flag_of(kind))
    return None


def naming_columns(table: pa.Table, files: Files) -> list[str]:
    names = table.column_names if files.count() else []
    return [name for name in names if files.are_named_by(_cells(table[name].slice(0, ROWS_SAMPLED)))]


def paths_of_ids(table: pa.Table, name: str, source: Source, suffixes: tuple[str, ...]) -> pa.Array | None:
    """For the rows of all the source's tables: paths from each one's folder. None if the cells are such already."""
    paths: list[str] = []
    is_searched = False
    for split, part in source.tables.items():
        rows, folder = table.slice(len(paths), len(part)), source.folders.get(split, Path())
        if not (cells := _cells(rows[name])) and len(rows):
            return None
        sample = [cell for cell in cells[:ROWS_SAMPLED] if cell]
        typed = absolute_paths(pa.array(sample, pa.string()), [(len(sample), folder)]).to_pylist()
        if sample and not any(map(os.path.isfile, typed)):
            cells, is_searched = _resolved(cells, rows, split, Files(folder, suffixes)), True
        paths += cells
    return pa.array(paths, pa.string()) if is_searched else None


def _resolved(cells: list[str], rows: pa.Table, split: str, files: Files) -> list[str]:
    """A cell that has no file stays, and is listed with the unreadable ones."""
    found = [files.named(cell) if cell else [] for cell in cells]
    # These choices hold for every row, or one whose image is lost would be given its mask.
    for is_meant in (_in_split(split), _in_folder_of_files):
        if any(
            len(paths_found) > 1 and any(map(is_meant, paths_found)) and not all(map(is_meant, paths_found))
            for paths_found in found
        ):
            found = [list(filter(is_meant, paths_found)) for paths_found in found]
    for row in (row for row, paths_found in enumerate(found) if len(paths_found) > 1):
        # The row's other cells, such as its split or class, may name the folder.
        said = {_folder_key(str(cell)) for cell in rows.slice(row, 1).to_pylist()[0].values()}
        votes = [len(said & set(map(_folder_key, path.split("/")[:-1]))) for path in found[row]]
        if votes.count(max(votes)) > 1:
            raise InputError(
                f"{cells[row]!r}, in data row {row + 1}, could be the file {listing(found[row], 4)}. Write each file's "
                "path in that column, or move the other files away."
            )
        found[row] = [found[row][votes.index(max(votes))]]
    return [paths_found[0] if paths_found else cell for cell, paths_found in zip(cells, found, strict=True)]


def _in_split(split: str) -> Callable[[str], bool]:
    return lambda path: split in map(standard_split, re.findall("[A-Z]?[a-z]+|[A-Z]+", path.rpartition("/")[0]))


def _in_folder_of_files(path: str) -> bool:
    return any(map(FOLDER_OF_FILES.fullmatch, path.split("/")[:-1]))


def _folder_key(name: str) -> str:
    return standard_split(name) or _key(name)


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/")).casefold()


def _cells(column: Column) -> list[str]:
    if not (is_text(column) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return []
    return column.cast(pa.string()).fill_null("").to_pylist()


def _listed(folder: Path) -> list[tuple[str, bool]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted((entry.name, entry.is_dir()) for entry in entries if not is_hidden(entry.name))
    return []
