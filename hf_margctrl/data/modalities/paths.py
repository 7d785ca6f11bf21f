"""Columns of file paths, as people and other machines write them."""

import os
import re
import unicodedata

import pyarrow as pa

from hf_margctrl.data.modalities.base import Folders
from hf_margctrl.data.values import Column, filled_cells

PATH_COLUMNS = ("file_name", "image_path", "path", "file", "file_path", "img_filename")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def names_files(column: Column, suffixes: tuple[str, ...]) -> bool:
    cells = filled_cells(column)
    return 2 * sum(cell.lower().endswith(suffixes) and "://" not in cell for cell in cells) > len(cells)


def absolute_paths(column: Column, folders: Folders) -> pa.Array:
    cells = iter(column.to_pylist())
    paths = []
    for n_rows, folder in folders:
        start = str(folder.resolve())
        paths += [_locate(start, cell) if (cell := next(cells)) else None for _ in range(n_rows)]
    return pa.array(paths, pa.string())


def _locate(folder: str, typed: str) -> str:
    """The file that a cell means. Strings, not Paths: this runs once a row."""
    path = os.path.join(folder, typed.strip().replace("\\", "/"))  # noqa: PTH118
    if os.path.exists(path):  # noqa: PTH110
        return path
    # macOS stores accents decomposed, and spreadsheets hold them composed.
    candidates = [unicodedata.normalize(form, path) for form in ("NFC", "NFD")]
    candidates.append(f"{folder}/images{path.removeprefix(folder)}")
    parts = typed.strip().replace("\\", "/").split("/")
    if re.fullmatch(r"([A-Za-z]:)?", parts[0]):  # absolute on another machine: its longest tail that exists here
        candidates += ["/".join([folder, *parts[start:]]) for start in range(1, len(parts))]
    return next((candidate for candidate in candidates if os.path.isfile(candidate)), path)  # noqa: PTH113
