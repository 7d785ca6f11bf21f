"""Writing a table of rows where `--output_file` says, without losing a file of the user's."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.data.row_cache import content_key
from hf_margctrl.errors import InputError
from hf_margctrl.files import atomic_path, cache_folder, write_text
from hf_margctrl.results.wording import never_a_formula
from hf_margctrl.results.written import checksum

logger = logging.getLogger(__name__)


def write_rows(
    make: Callable[[], pa.Table], name: str, overwrite: bool, inputs: Iterable[str | None], keeps_images: bool = False
) -> None:
    """With `keeps_images`, those that a text file cannot hold go into a folder beside it."""
    path = Path(name).expanduser()
    is_input = path.resolve() in {Path(given).expanduser().resolve() for given in inputs if given}
    if path.exists() and not overwrite and (is_input or not _receipt(path).exists()):
        raise InputError(
            f"{path} exists, and would be lost. Choose another --output_file, or pass --overwrite_output_file."
        )
    with atomic_path(path) as temporary:
        temporary.touch()  # a place that cannot be written is found before the long work
        table = make()
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, temporary)
        else:
            columns = [
                _paths_of(column, path if keeps_images else None) if _holds_files(column) else column
                for column in table.columns
            ]
            _write_text(pa.table(columns, table.column_names), temporary)
    write_text(_receipt(path), "")
    logger.info("Wrote %s rows to %s", f"{len(table):,}", path)


def _receipt(path: Path) -> Path:
    """It exists for a file that was written here and that nobody has changed."""
    return cache_folder() / "predicted" / checksum(path)


def _write_text(table: pa.Table, path: Path) -> None:
    frame = table.to_pandas(integer_object_nulls=True)
    if (suffix := path.suffix.lower()) == ".jsonl":
        frame.to_json(path, orient="records", lines=True, force_ascii=False, date_format="iso", double_precision=15)
    else:
        frame = frame.map(lambda cell: never_a_formula(cell.tolist() if hasattr(cell, "shape") else cell))
        frame.rename(columns=never_a_formula).to_csv(path, sep="\t" if suffix == ".tsv" else ",", index=False)


def _holds_files(column: pa.ChunkedArray) -> bool:
    return pa.types.is_struct(column.type) and {field.name for field in column.type} == {"bytes", "path"}


def _paths_of(column: pa.ChunkedArray, beside: Path | None) -> pa.Array:
    """An edited image is named by its content, so it replaces no other."""
    if beside is None:
        return column.flatten()[column.type.get_field_index("path")]
    paths = []
    for file in column.to_pylist():
        if file and not file["path"] and file["bytes"]:
            file["path"] = f"{beside.stem}_images/{content_key(file['bytes']).hex()}.jpg"
            with atomic_path(beside.parent / file["path"]) as temporary:
                temporary.write_bytes(file["bytes"])
        paths.append(file and file["path"])
    return pa.array(paths, pa.string())
