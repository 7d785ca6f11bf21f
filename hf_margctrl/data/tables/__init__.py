"""One table file in, Arrow out, with each cell as the user typed it. Imports neither torch nor datasets."""

from pathlib import Path

import pyarrow as pa

from hf_margctrl.data.tables.delimited import read_delimited
from hf_margctrl.data.tables.encoding import utf8_content
from hf_margctrl.data.tables.layout import refuse_long_cells
from hf_margctrl.data.tables.parquet import read_parquet
from hf_margctrl.data.tables.records import read_records
from hf_margctrl.errors import DataTooLarge, InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *JSON_SUFFIXES, ".parquet", ".xlsx", ".xlsm")
OTHER_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".pkl", ".pickle", ".npy", ".npz", ".pt", ".arrow")
FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet or XLSX"


def read_table(
    path: str | Path,
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> pa.Table:
    """Read CSV, TSV, JSON, JSON Lines (plain or gzipped), XLSX or Parquet.

    Parquet keeps its types. Elsewhere a cell is a string, or a list of strings in JSON, and an empty cell is `""` or
    null: `hf_margctrl.data.values` reads such columns as categories or numbers.
    """
    path = Path(path).expanduser()
    try:
        table = _read(path, encoding, delimiter, header_row, sheet)
    except MemoryError as error:
        raise DataTooLarge(path) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Give a {FORMATS} file.") from error
    if not table.num_rows or not table.num_columns:
        raise InputError(f"{path} has no data rows. It needs a row of column names, and one row for each example.")
    refuse_long_cells(table, path)
    return table


def table_suffix(path: Path) -> str:
    """The suffix in lower case, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return table_suffix(path) in TABLE_SUFFIXES


def _read(
    path: Path, encoding: str | None, delimiter: str | None, header_row: int | None, sheet: str | None
) -> pa.Table:
    suffix = table_suffix(path)
    with path.open("rb") as file:
        if not (signature := file.peek(4)[:4]):
            raise InputError(f"{path} is empty. It needs a row of column names, and one row for each example.")
        if suffix in OTHER_SUFFIXES or signature == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path} is in a format that is not read, or has a password. Save it as {FORMATS}.")
        if suffix == ".parquet":
            return read_parquet(path)
        if suffix in (".xlsx", ".xlsm") or signature == b"PK\x03\x04":
            from hf_margctrl.data.tables.workbook import read_workbook

            return read_workbook(file, path, sheet, header_row)
        content = utf8_content(file, path, encoding)
    if suffix in JSON_SUFFIXES or content.startswith((b'{"', b"[{")):
        return read_records(content, path)
    return read_delimited(content, path, delimiter, header_row, usual="\t" if suffix in (".tsv", ".tab") else ",")
