"""Which columns the model reads, and those columns in the form that a Task promises."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key, find_column, guess_column, listing, match_column
from hf_margctrl.data.modalities.video_files import VIDEO_SUFFIXES
from hf_margctrl.data.task import InputKind
from hf_margctrl.data.values import Column, as_text, holds_lists, is_blank, numbers
from hf_margctrl.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),  # HEIC is listed as unreadable, not overlooked
)
IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
IMAGE_COLUMNS = ("image", "img", "file_name", "image_path", "path", "file", "file_path", "img_filename")
TEXT_COLUMNS = ("text", "sentence", "comment", "comment_text", "review", "content", "tweet", "message", "body")
PAIR_COLUMNS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("prem", "hyp"),
    ("question", "sentence"),
)
VECTOR_COLUMNS = ("inputs", "input", "features", "embedding", "embeddings", "vector", "x")
ROWS_SAMPLED = 200


def chosen_inputs(
    columns: list[str], image_column: str | None, text_column: list[str] | None
) -> tuple[InputKind, list[str]] | None:
    """The input columns that flags name."""
    if image_column and text_column:
        raise InputError("A model reads images or text. Give --image_column or --text_column, not both.")
    if image_column:
        return "image", [find_column(columns, image_column, "image column")]
    if not text_column:
        return None
    if len(text_column) > 2:
        raise InputError("--text_column takes one column, or two for sentence pairs.")
    return "text", [find_column(columns, name, "text column") for name in text_column]


def guess_inputs(table: pa.Table, taken: set[str]) -> tuple[InputKind, list[str]]:
    """The input columns where there is one sensible answer: images first, then text, then vectors."""
    free = {name: table[name].slice(0, ROWS_SAMPLED) for name in table.column_names if name not in taken}
    if images := [name for name, column in free.items() if _holds_images(column)]:
        return "image", [_only(images, IMAGE_COLUMNS, "--image_column")]
    texts = [name for name, column in free.items() if _is_text(column)]
    if videos := [name for name in texts if _names_files(free[name], VIDEO_SUFFIXES)]:
        return "video", [_only(videos, ("video", *IMAGE_COLUMNS), "a column called video")]
    for first, second in PAIR_COLUMNS:
        pair = [found for name in (first, second) if (found := match_column(texts, name))]
        if len(pair) == 2:
            return "text", pair
    if usual := guess_column(texts, TEXT_COLUMNS, "--text_column"):
        return "text", [usual]
    if vectors := [name for name, column in free.items() if _holds_vectors(column)]:
        return "vector", [_only(vectors, VECTOR_COLUMNS, "a column called inputs")]
    if prose := [name for name in texts if _reads_as_prose(free[name]) and column_key(name) not in ("id", "rowid")]:
        return "text", [_only(prose, TEXT_COLUMNS, "--text_column")]
    raise InputError(
        "No column is evidently the model's input. Name one with --text_column or --image_column: "
        f"{listing(table.column_names)}."
    )


def input_columns(
    table: pa.Table, kind: InputKind, names: list[str], folders: list[tuple[int, Path]]
) -> tuple[dict[str, Column], np.ndarray]:
    """The inputs under their fixed names, and which rows have none. `folders` has a row count for each folder."""
    column = table[names[0]]
    if kind == "text":
        texts = {
            fixed: as_text(table[name], name).fill_null("")
            for fixed, name in zip(("text", "text_pair"), names, strict=False)
        }
        return texts, np.logical_and.reduce([is_blank(text) for text in texts.values()])
    if kind == "vector":
        return {"inputs": _vectors(column, names[0])}, is_blank(column)
    if _is_text(column):
        paths = _absolute_paths(column, folders)
        return {kind: paths if kind == "video" else _images(None, paths)}, is_blank(column)
    if not _holds_images(column):
        raise InputError(f"The column {names[0]!r} holds {column.type}, not images or paths. Check --image_column.")
    if not pa.types.is_struct(column.type):
        return {"image": _images(column, None)}, is_blank(column)
    content, paths = pc.struct_field(column, "bytes"), pc.struct_field(column, "path")
    if content.null_count:
        paths = _absolute_paths(as_text(paths, names[0]), folders)
    return {"image": _images(content, paths)}, is_blank(content) & is_blank(paths)


def _only(candidates: list[str], usual_names: tuple[str, ...], flag: str) -> str:
    found = candidates[0] if len(candidates) == 1 else guess_column(candidates, usual_names, flag)
    if found is None:
        raise InputError(f"More than one column could be the model's input: {listing(candidates)}. Choose with {flag}.")
    return found


def _is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _cells(column: Column) -> list[str]:
    return [cell.strip() for cell in column.to_pylist() if cell and not cell.isspace()]


def _names_files(column: Column, suffixes: tuple[str, ...]) -> bool:
    cells = _cells(column)
    return 2 * sum(cell.lower().endswith(suffixes) and "://" not in cell for cell in cells) > len(cells)


def _holds_images(column: Column) -> bool:
    if pa.types.is_struct(column.type):
        return {field.name for field in column.type} == {"bytes", "path"}
    if _is_text(column):
        return _names_files(column, IMAGE_SUFFIXES)
    return pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)


def _reads_as_prose(column: Column) -> bool:
    """Mostly different values, of several words or of a script that has no spaces."""
    cells = _cells(column)
    wordy = sum(bool(re.search(r"[^\W\d]\S*\s+\S*[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{3}", cell)) for cell in cells)
    return 2 * wordy > len(cells) and 4 * len(set(cells)) > len(cells)


def _holds_vectors(column: Column) -> bool:
    if not holds_lists(column):
        return False
    try:
        return len(numbers(pc.list_flatten(column), "")) > 0
    except InputError:
        return False


def _vectors(column: Column, name: str) -> Column:
    lengths = pc.unique(pc.list_value_length(column).drop_null()).to_pylist()
    if len(lengths) > 1:
        raise InputError(f"The vectors in {name!r} differ in length ({listing(sorted(lengths), 5)}). Pad or cut them.")
    flat = pc.list_flatten(column)
    values = numbers(flat, name).astype(np.float32)
    if not (finite := np.isfinite(values)).all():
        row = np.flatnonzero(~is_blank(column))[np.argmin(finite) // lengths[0]]
        raise InputError(f"The vector in data row {row + 1} of {name!r} has a missing or infinite value. Fill it in.")
    offsets = np.concatenate([[0], np.cumsum(~is_blank(column)) * lengths[0]])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def _images(content: Column | None, paths: Column | None) -> Column:
    """The storage of a `datasets.Image` column, without copying the bytes."""
    n_rows = len(content if content is not None else paths)  # type: ignore[arg-type]
    fields = {
        "bytes": pa.nulls(n_rows, pa.binary()) if content is None else content.cast(pa.binary()),
        "path": pa.nulls(n_rows, pa.string()) if paths is None else paths.cast(pa.string()),
    }
    return pa.table(fields).to_struct_array()


def _absolute_paths(column: Column, folders: list[tuple[int, Path]]) -> pa.Array:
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
    return next((candidate for candidate in candidates if Path(candidate).is_file()), path)
