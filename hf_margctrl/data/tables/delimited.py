"""CSV and TSV. Arrow parses files that follow the rules; a slower, exact scan takes the rest and names the faults.

Both Arrow and the `csv` module silently drop or swallow text around a stray quote, so neither can be the fallback.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hf_margctrl.data.columns import TEXT_COLUMNS, are_nameless, match_column
from hf_margctrl.data.limits import MOST_CELL_BYTES, MOST_COLUMNS, MOST_LINE_BYTES
from hf_margctrl.data.tables import layout
from hf_margctrl.data.tables.headerless import is_data
from hf_margctrl.errors import InputError

DELIMITERS = (",", ";", "\t", "|")

NO_DELIMITER = "\x1f"  # stands in for one in a file of a single column
SAMPLE_BYTES = 1 << 20


def read_delimited(content: bytes, path: Path, delimiter: str | None, header_row: int | None, usual: str) -> pa.Table:
    _refuse_long_lines(content, path)
    delimiter = _given_delimiter(delimiter)
    if hint := re.match(rb'"?sep=([!-~\t])"?[,;\t]*\n', content):  # Excel's first line
        delimiter, content = delimiter or hint[1].decode(), content[hint.end() - 1 :]
    delimiter = delimiter or _delimiter(content, path, usual)
    is_regular = _quotes_follow_the_rules(content, delimiter)
    # Tab-separated corpora quote nothing, and a quote that opens one text may close another far below.
    quoting = is_regular or delimiter != "\t" or not _has_even_lines(content)

    sample = _sample(content, delimiter, quoting, layout.SAMPLE_ROWS + max(header_row or 0, 0))
    layout.refuse_too_wide(max((len(row) for row, _ in sample), default=0), path)
    header, index = layout.find_header([row for row, _ in sample], header_row, path)
    start = sample[index - 1][1] if index else 0
    if any(len(name) > MOST_CELL_BYTES for name in header):
        raise layout.long_cell(f"Row {index} of {path}")
    top = sample[index][0] if are_nameless(header) and index < len(sample) else header
    is_spaced = len(top) > 1 and all(cell.startswith(" ") for cell in top[1:] if cell)
    columns = (
        _parse_with_arrow(content, start, delimiter, len(header))
        if is_regular and not is_spaced and delimiter != NO_DELIMITER
        else None
    )
    if columns is None:
        scanned = _scan(content, delimiter, start, quoting=quoting, is_spaced=is_spaced)
        rows = (row for row, end in scanned if row[1:] or row[0].strip() or content[end - 3 : end] == b'""\n')
        columns = layout.columns_of(_of_header_width(rows, header, index + 1, path, delimiter), len(header))
    if delimiter == NO_DELIMITER:  # any text is a row, also an empty one or one that repeats the header
        return pa.Table.from_arrays(columns, names=layout.column_names(header))
    return layout.data_table(header, columns, path)


def _refuse_long_lines(content: bytes, path: Path) -> None:
    start = 0
    while len(content) - start > MOST_LINE_BYTES:
        if (end := content.rfind(b"\n", start, start + MOST_LINE_BYTES + 1)) < 0:
            line = content.count(b"\n", 0, start) + 1
            raise InputError(
                f"Line {line} of {path} is over the limit of {MOST_LINE_BYTES:,} bytes. Shorten or remove it."
            )
        start = end + 1


def _given_delimiter(typed: str | None) -> str | None:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(typed or "", typed)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\n\r'):
        raise InputError(f"--delimiter must be one plain character, such as ';' or 'tab', not {typed!r}.")
    return delimiter


def _delimiter(content: bytes, path: Path, usual: str) -> str:
    """The one that gives most rows the same number of cells."""
    scores, is_headed, is_split = {}, False, False
    for delimiter in DELIMITERS:
        rows = [row for row, _ in _sample(content, delimiter, True, layout.SAMPLE_ROWS) if row[1:] or row[0].strip()]
        widths = Counter(map(len, rows))
        is_headed |= any(row[1:] and layout.count_usual_names(row) for row in rows[: layout.MOST_TITLE_ROWS])
        # The first lines may be titles, if those below them are even and begin with names.
        below = list(dropwhile(lambda row: len(row) == 1, rows))
        is_titled = len(below) > 1 and len(set(map(len, below))) == 1 and not is_data(below[0], below[1:])
        is_split |= bool(rows) and (len(rows[0]) > 1 or (is_titled and not match_column(TEXT_COLUMNS, rows[0][0])))
        width, count = max(((w, n) for w, n in widths.items() if w > 1), key=lambda item: item[::-1], default=(1, 0))
        scores[delimiter] = (count / max(widths.total(), 1), width)
    if not (is_headed or is_split):  # a lone name above texts, with whatever punctuation they hold
        return NO_DELIMITER
    if scores["\t"][0] == 1 and (usual == "\t" or scores["\t"] not in (scores[mark] for mark in ",;|")):
        return "\t"  # with no header, texts that are all alike may split as evenly at their commas
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]][1] > 1 and not (usual == "\t" and usual in best):
        raise InputError(
            f"Row 1 of {path} and the rows below split evenly at {' and at '.join(map(repr, best))}. Choose with "
            "--delimiter."
        )
    return best[0] if len(best) == 1 else usual


def _sample(content: bytes, delimiter: str, quoting: bool, n_rows: int) -> list[tuple[list[str], int]]:
    sample = []
    for row, end in islice(_scan(content, delimiter, 0, quoting=quoting), max(n_rows, 1)):
        sample.append((row, end))
        if len(row) > MOST_COLUMNS or (end > SAMPLE_BYTES and len(sample) > 2):
            break
    return sample


def _scan(
    content: bytes, delimiter: str, start: int, *, quoting: bool, is_spaced: bool = False
) -> Iterator[tuple[list[str], int]]:
    """Each row, and where the next begins. Quotes that do not enclose a whole cell are part of its text."""
    separator = re.escape(delimiter)
    spaces = "" if delimiter == " " else " *+"
    quoted = f'{spaces}"([^"]*+(?:""[^"]*+)*+)"{spaces}' if quoting else "(?!)()"
    cell = re.compile(f"(?:{quoted}|{' ?' * is_spaced}([^{separator}\n]*+))(?:({separator})|\n|\\Z)".encode())
    row: list[str] = []
    for match in cell.finditer(content, start):
        if not row and match.start() == len(content):
            return
        inside, plain, has_next = match.groups()
        row.append((plain if inside is None else inside.replace(b'""', b'"')).decode())
        if not has_next or len(row) > MOST_COLUMNS:
            yield row, match.end()
            row = []


def _quotes_follow_the_rules(content: bytes, delimiter: str) -> bool:
    if b'"' not in content:
        return True
    separator = f"\\x{ord(delimiter):02x}"
    cell = f'(?:"(?:[^"]|"")*"| *(?:[^" {separator}\\n][^{separator}\\n]*)?)'
    whole = pa.scalar(content, pa.large_binary())
    return bool(pc.match_substring_regex(whole, f"\\A{cell}(?:[{separator}\\n]{cell})*\\z").as_py())


def _has_even_lines(content: bytes) -> bool:
    return len({line[0].count(b"\t") for line in re.finditer(rb"[^\n]+", content)} - {0}) == 1


def _parse_with_arrow(content: bytes, start: int, delimiter: str, width: int) -> list[pa.ChunkedArray] | None:
    names = [str(position) for position in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MOST_CELL_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{delimiter}") else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        return None


def _of_header_width(
    rows: Iterator[list[str]], header: Sequence[str], first_number: int, path: Path, delimiter: str
) -> Iterator[list[str]]:
    named = max(position for position, name in enumerate(header, start=1) if name.strip())
    for number, row in enumerate(rows, start=first_number):
        layout.refuse_too_wide(len(row), path)
        if named <= len(row) <= len(header):
            yield row
        elif len(row) > len(header) and not "".join(row[len(header) :]).strip():
            yield row[: len(header)]
        elif "".join(row).strip():
            raise InputError(
                f"Row {number} of {path} has {len(row)} cell{'s' * (len(row) > 1)}, but the header has {named}: "
                f"{delimiter.join(row)[:80]!r}. Put cells that hold {delimiter!r} or a line break in double quotes, "
                "or pass --delimiter or --header_row if the file is laid out otherwise."
            )
