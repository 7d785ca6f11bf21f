"""XLSX workbooks: the sheet that holds the table, with each cell as text."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl
import pyarrow as pa
from openpyxl.utils.escape import unescape

from hf_margctrl.data.columns import listing, match_column
from hf_margctrl.data.tables import layout
from hf_margctrl.data.tables.encoding import refuse_bomb
from hf_margctrl.errors import InputError, unknown


def read_workbook(file: IO[bytes], path: Path, sheet_name: str | None, header_row: int | None) -> pa.Table:
    try:
        refuse_bomb(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), path.stat().st_size, path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            sheet = _sheet(openpyxl.load_workbook(file, read_only=True, data_only=True), path, sheet_name)
            sample = list(islice(_rows(sheet), layout.SAMPLE_ROWS + max(header_row or 0, 0)))
            header, index = layout.find_header(sample, header_row, path)
            width = max(map(len, [header, *sample[index:]]))
            columns = layout.columns_of(filter(None, islice(_rows(sheet, width), index, None)), width)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, the XML parser or openpyxl, each in its own way
        raise InputError(f"{path} is not a whole XLSX workbook ({error}). Save it again as XLSX or CSV.") from error
    return layout.data_table(header, columns, path)


def _sheet(workbook: Any, path: Path, wanted: str | None) -> Any:
    if wanted is not None:
        if (name := match_column(workbook.sheetnames, wanted)) is None:
            raise unknown("sheet", wanted, workbook.sheetnames)
        return workbook[name]
    tops = {
        sheet: [row for row in islice(_rows(sheet), layout.MOST_TITLE_ROWS) if sum(map(bool, row)) > 1]
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
    }
    tables = [sheet for sheet, rows in tops.items() if len(rows) > 1]
    tables = [sheet for sheet in tables if any(map(layout.count_usual_names, tops[sheet]))] or tables
    if len(tables) > 1:
        raise InputError(
            f"{path} has several tables: {listing([sheet.title for sheet in tables])}. Choose with --sheet."
        )
    return tables[0] if tables else workbook.worksheets[0]


def _rows(sheet: Any, width: int | None = None) -> Iterator[list[str]]:
    """Each row up to its last value. Formatting alone can stretch a sheet to 16,384 columns and a million rows."""
    sheet.reset_dimensions()  # many programs write a wrong size, and openpyxl would stop there
    for row in sheet.iter_rows(max_col=width):
        end = len(row)
        while end and row[end - 1].value is None:
            end -= 1
        yield [_text(cell) for cell in row[:end]]


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return unescape(value or "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format or ""):  # a code shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    return f"{value:.15g}" if isinstance(value, float) else str(value)  # a spreadsheet shows 15 digits
