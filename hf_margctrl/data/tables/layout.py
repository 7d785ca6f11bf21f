"""Finding the table in a sheet of cells: its header, the rows around it that are not data, and its limits."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import dropwhile, islice, zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import LABEL_COLUMNS, are_nameless, column_key
from hf_margctrl.data.limits import MOST_CELL_BYTES, MOST_COLUMNS
from hf_margctrl.data.tables.headerless import is_data
from hf_margctrl.data.values import ALWAYS_MISSING, MISSING_AMONG_NUMBERS, NUMBER, TRUTH, is_text
from hf_margctrl.errors import InputError

logger = logging.getLogger(__name__)

BATCH_ROWS = 10_000
SAMPLE_ROWS = 200
MOST_TITLE_ROWS = 30
USUAL_NAMES = set(map(column_key, (*LABEL_COLUMNS, "text", "image", "file_name", "prediction", "split"))) - {"y"}
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)
UNIT = re.compile(r"\(.{1,12}\)|\[.{1,12}\]")

Row = Sequence[str]


def find_header(sample: Sequence[Row], header_row: int | None, path: Path) -> tuple[Row, int]:
    """The column names, and which of a file's first rows is the first below them. Without any, they are numbered."""
    index = _first_row_of_table(sample, header_row or None, path)
    first, below = sample[index], sample[index + 1 :]
    is_set_off = bool(below) and not "".join(below[0]).strip()
    if header_row == 0 or (
        header_row is None and not (count_usual_names(first) or is_set_off) and is_data(first, below)
    ):
        width = max(position for row in sample[index:] for position, cell in enumerate(row, 1) if cell.strip())
        return column_names([""] * min(width, len(first))), index
    return first, index + 1


def _first_row_of_table(sample: Sequence[Row], header_row: int | None, path: Path) -> int:
    filled = [{position for position, cell in enumerate(row) if cell.strip()} for row in sample]
    if header_row is not None:
        if not (1 <= header_row <= len(sample) and filled[header_row - 1]):
            raise InputError(f"Row {header_row} of {path} is empty. Give --header_row the row of column names, or 0.")
        return header_row - 1
    rows = [index for index, cells in enumerate(filled) if cells]
    if max(map(len, sample), default=0) == 1:  # in a lone column, only its mark tells a comment from a name
        rows = list(dropwhile(lambda index: sample[index][0].startswith("#"), rows)) or rows
    if not rows:
        raise InputError(f"{path} is empty. It needs a row of column names, and one row for each example.")
    last_rows = rows[len(rows) // 2 :]
    uses = Counter(position for index in last_rows for position in filled[index])
    used = {position for position, count in uses.items() if 2 * count >= len(last_rows)}
    first, *later = [index for index in rows[:MOST_TITLE_ROWS] if 2 * len(filled[index] & used) > len(used)] or rows[:1]
    if count_usual_names(sample[first]):
        return first
    # Export details and a row of group names can be as wide as the table, so a later row may have the better claim.
    names = [cell.strip() for cell in sample[first] if cell.strip()]
    has_gaps = any(position > min(filled[first]) for position in used - filled[first])
    is_doubtful = has_gaps or len(set(names)) < len(names) or names[0].endswith(":")
    for index in later:
        stands_out = is_doubtful or not filled[index - 1]
        if count_usual_names(sample[index]) >= (1 if stands_out else 2):
            return index
        below = [sample[row] for row in rows if row > index]
        if stands_out and used <= filled[index] and _heads_numbers(sample[index], below):
            return index
    return first


def count_usual_names(row: Row) -> int:
    return len(USUAL_NAMES & {column_key(cell) for cell in row if len(cell) < 40})


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Whether `row` is all words, and one of them is above nothing but numbers."""
    if len(below) < 5 or any(NUMBER.fullmatch(cell.strip()) for cell in row):
        return False
    columns = zip(row, *below, strict=False)
    return any(name.strip() and all(NUMBER.fullmatch(cell.strip()) for cell in cells) for name, *cells in columns)


def column_names(header: Row) -> list[str]:
    """Names without stray spaces. Nameless and repeated ones are told apart by their position."""
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in header]
    uses = Counter(names)
    return [
        f"column {position}" if not name else f"{name} (column {position})" if uses[name] > 1 else name
        for position, name in enumerate(names, start=1)
    ]


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[pa.ChunkedArray]:
    """Rows of at most `width` cells as columns, a batch at a time so that few Python objects are alive."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        for column, cells in zip_longest(chunks, zip_longest(*batch, fillvalue=""), fillvalue=[""] * len(batch)):
            column.append(pa.array(cells, pa.string()))  # type: ignore[arg-type]
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def refuse_too_wide(width: int, path: Path) -> None:
    if width > MOST_COLUMNS:
        raise InputError(f"{path} has more columns than the limit of {MOST_COLUMNS:,}. Remove the unused ones.")


def refuse_long_cells(table: pa.Table, path: Path | str) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not is_text(column):
            continue
        if (row := pc.index(pc.greater(pc.binary_length(column), MOST_CELL_BYTES), True).as_py()) >= 0:
            raise long_cell(f"Data row {row + 1} of {path} (column {name!r})")


def long_cell(where: str) -> InputError:
    return InputError(f"{where} has a cell over the limit of {MOST_CELL_BYTES:,} bytes. Shorten it or remove the row.")


def data_table(header: Row, columns: Sequence[pa.ChunkedArray], path: Path) -> pa.Table:
    """The columns under their names, without empty rows, repeats of the header, a row of units or a row of totals."""
    header = [*header, *[""] * (len(columns) - len(header))]
    table = pa.Table.from_arrays(list(columns), names=column_names(header))
    if not table.num_rows:
        return table
    has_value, differs = [], []
    for column, name in zip(map(pc.utf8_trim_whitespace, columns), header, strict=True):
        has_value.append(pc.binary_length(column).cast(pa.bool_()))
        differs.append(pc.not_equal(column, name.strip()))
    table = table.select(
        [index for index, name in enumerate(header) if name.strip() or pc.any(has_value[index]).as_py()]
    )
    is_kept = pc.and_(reduce(pc.or_, has_value), reduce(pc.or_, differs))
    table = table if pc.all(is_kept).as_py() else table.filter(is_kept)
    if table.num_rows <= 3 or table.num_columns == 1:  # in a lone column of texts, any text may come first or last
        return table
    if not are_nameless(table.column_names) and _starts_with_units(table):
        logger.info("The row under the header of %s holds units, and is left out.", path.name)
        table = table.slice(1)
    if table.num_rows > 3 and _ends_with_totals(table):
        logger.info("The last row of %s holds totals, and is left out.", path.name)
        table = table.slice(0, table.num_rows - 1)
    return table


def _starts_with_units(table: pa.Table) -> bool:
    """Every cell is empty, a dash, in brackets, or a word above a column of numbers."""
    words = 0
    for column in table.columns:
        first, *rest = (cell.strip() for cell in column[:50].to_pylist())
        if first in ("", "-") or UNIT.fullmatch(first):
            words += bool(first)
            continue
        is_value = NUMBER.fullmatch(first) or first.casefold() in ALWAYS_MISSING | MISSING_AMONG_NUMBERS | set(TRUTH)
        if is_value or not all(NUMBER.fullmatch(cell) for cell in rest if cell):
            return False
        words += 1
    return words > 0


def _ends_with_totals(table: pa.Table) -> bool:
    cells = [column[-1].as_py().strip() for column in table.columns]
    title, *figures = [position for position, cell in enumerate(cells) if cell]
    if not TOTAL.fullmatch(cells[title]) or not all(NUMBER.fullmatch(cells[position]) for position in figures):
        return False
    # A text that just says "total" has a label like the others; a sum is a value that no other row has.
    repeats = [
        pc.sum(pc.equal(table.column(position), table.column(position)[-1])).as_py() > 1
        for position in (title, *figures)
    ]
    return not repeats[0] and not (figures and all(repeats[1:]))
