"""JSON and JSON Lines. Numbers stay the text that they were written as."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_margctrl.data.limits import MOST_EXPANSION
from hf_margctrl.data.split_names import standard_split
from hf_margctrl.data.tables.layout import BATCH_ROWS, column_names, refuse_too_wide
from hf_margctrl.errors import InputError

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
BETWEEN_VALUES = re.compile(r"(?:[\s,]++|(?://|#)[^\n]*+)*+")
ONE_OBJECT_A_LINE = re.compile(rb"\s*+\{[^\n]*\}\s*+\{")
FREELY_PADDED_CELLS = 1_000_000
LIST_OF_TEXT = pa.list_(pa.string())

Record = dict[str, Any]


def read_records(content: bytes, path: Path) -> pa.Table:
    records = _line_records(content, path) if ONE_OBJECT_A_LINE.match(content) else _document_records(content, path)
    batches = []
    names: dict[str, None] = {}
    try:
        while batch := list(islice(records, BATCH_ROWS)):
            batches.append(_columns(batch, path))
            names |= dict.fromkeys(batches[-1])
            refuse_too_wide(len(names), path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a table. Write one flat object a row.") from None
    return pa.Table.from_arrays([_joined(batches, name) for name in names], names=column_names(list(names)))


def _line_records(content: bytes, path: Path) -> Iterator[Any]:
    lines, lines_before = io.BytesIO(content), 0
    while batch := list(islice(lines, BATCH_ROWS)):
        try:  # one call for many lines is several times faster
            yield from DECODER.decode("[" + b",".join(batch).decode() + "]")
        except json.JSONDecodeError:
            yield from _values(b"".join(batch).decode(), path, lines_before)
        lines_before += len(batch)


def _values(text: str, path: Path, lines_before: int = 0) -> Iterator[Any]:
    """Each JSON value of a text, past blank lines and comments."""
    position = 0
    while (position := BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            line = text.count("\n", 0, min(error.pos, len(text.rstrip()))) + 1 + lines_before
            raise InputError(
                f"Line {line} of {path} is not valid JSON: {error.msg} at column {error.colno}. Correct it, or export "
                "the file again."
            ) from error
        yield value


def _document_records(content: bytes, path: Path) -> Iterator[Any]:
    values = list(_values(content.decode(), path))
    if len(values) == 1 and isinstance(values[0], dict):
        yield from _rows_of_object(values[0], path)
    else:
        yield from values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _rows_of_object(document: Record, path: Path) -> list[Any]:
    """The rows of a file that is one object, in the shapes that pandas and web services write."""
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = [str(name) for name in document["columns"]]
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    nested = [
        key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(nested) > 1:
        if not all(map(standard_split, nested)):
            raise InputError(
                f"{path} holds several lists of rows ({', '.join(nested)}). Save one to a file of its own."
            )
        return [{**row, "split": key} if isinstance(row, dict) else row for key in nested for row in document[key]]
    if nested:
        return document[nested[0]]
    columns = list(document.values())
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    if all(isinstance(column, dict) for column in columns):
        if all(key.isdigit() for key in columns[0]):
            return [{name: column.get(key) for name, column in document.items()} for key in columns[0]]
        return columns
    return [document]


def _columns(records: list[Any], path: Path) -> dict[str, pa.Array]:
    if strangers := [record for record in records if not isinstance(record, dict)]:
        raise InputError(
            f'Each row of {path} must be an object, such as {{"text": "...", "label": "..."}}, but one is '
            f"{json.dumps(strangers[0])[:60]}."
        )
    records = [record for record in records if record]
    names = dict.fromkeys(chain.from_iterable(records))
    refuse_too_wide(len(names), path)
    if len(names) * len(records) > max(FREELY_PADDED_CELLS, MOST_EXPANSION * sum(map(len, records))):
        raise InputError(
            f"The rows of {path} share next to none of their {len(names):,} keys, so as a table they would grow over "
            f"the limit of {MOST_EXPANSION} times. Give every row the same keys, such as text and label."
        )
    columns = {}
    for name in names:
        cells = [record.get(name) for record in records]
        kinds = set(map(type, cells)) - {type(None)}
        if list in kinds:
            lists = [cell if isinstance(cell, list | None) else [cell] for cell in cells]
            columns[name] = pa.array([cell and list(map(_text, cell)) for cell in lists], LIST_OF_TEXT)
        elif kinds == {dict} and (keys := dict.fromkeys(chain.from_iterable(filter(None, cells)))) and len(keys) < 100:
            columns |= _columns([{f"{name}.{key}": (cell or {}).get(key) for key in keys} for cell in cells], path)
        else:
            columns[name] = pa.array(list(map(_text, cells)), pa.string())
    return columns


def _text(cell: Any) -> bytes | None:
    text = cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return None if text is None else text.encode(errors="replace")  # JSON can hold half of a surrogate pair


def _joined(batches: list[dict[str, pa.Array]], name: str) -> pa.ChunkedArray:
    holds_lists = any(pa.types.is_list(batch[name].type) for batch in batches if name in batch)
    kind = LIST_OF_TEXT if holds_lists else pa.string()
    chunks = []
    for batch in filter(None, batches):
        chunk = batch[name] if name in batch else pa.nulls(len(next(iter(batch.values()))), kind)
        chunks.append(
            chunk if chunk.type == kind else pa.array([None if x is None else [x] for x in chunk.to_pylist()], kind)
        )
    return pa.chunked_array(chunks, kind)
