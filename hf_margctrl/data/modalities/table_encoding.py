"""Numbers and categories as one vector a row. The encoding is plain data, which a model keeps in its config."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import find_column
from hf_margctrl.data.values import (
    ALWAYS_MISSING,
    Column,
    as_text,
    filled_cells,
    is_text,
    numbers,
    tidy,
    to_numpy,
)
from hf_margctrl.errors import InputError

MOST_CATEGORIES = 200  # of one column
FEWEST_ROWS = 10  # behind anything that is kept of a column, since a model's config gets published
MOSTLY_NUMBERS = 0.9

DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}")
WRITTEN_NUMBER = re.compile(r"[^\w\s]{0,2}(\w{3} )?[\d.,' ]*\d(e[+-]?\d+)? ?([^\w\s]| \w{1,6})?\)?", re.IGNORECASE)
FURTHEST = 10.0  # in standard deviations, so that one wild cell cannot decide a row


@dataclass(frozen=True)
class TableEncoding:
    """A column of categories has its `values`. One of numbers has a `mean`, a `scale` and `marks_missing`."""

    columns: list[dict[str, Any]]

    @classmethod
    def fitted(cls, table: pa.Table) -> "TableEncoding":
        """A column that would give the model no input is left out."""
        columns = [{"name": name} | matched for name in table.column_names if (matched := _fitted(table[name], name))]
        if not columns:
            raise InputError(
                f"No input column has numbers, or values that {FEWEST_ROWS} training rows share. Name others with "
                "--feature_columns."
            )
        return cls(columns)

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns if "unread" not in column]

    @property
    def unread(self) -> list[str]:
        return [column["name"] for column in self.columns if "unread" in column]

    def without(self, names: Collection[str]) -> "TableEncoding":
        """Those columns are no longer read, and so many `unread` zeros stand where they did."""
        unread = ({"name": column["name"], "unread": TableEncoding([column]).width} for column in self.columns)
        return TableEncoding(
            [new if old["name"] in names else old for old, new in zip(self.columns, unread, strict=True)]
        )

    @property
    def may_name_single_rows(self) -> bool:
        return any("values" in encoding and "fewest_rows" not in encoding for encoding in self.columns)

    @property
    def width(self) -> int:
        return sum(
            column.get("unread") or len(column.get("values", [0])) + column.get("marks_missing", 0)
            for column in self.columns
        )

    def __call__(self, table: pa.Table) -> np.ndarray:
        """A missing number counts as the mean. A category that training lacked is none of them."""
        parts = []
        for encoding in self.columns:
            if "unread" in encoding:
                parts.append(np.zeros((len(table), encoding["unread"])))
                continue
            column = table[find_column(table.column_names, encoding["name"], "column that the model reads:")]
            if "values" in encoding:
                keys, codes = _keys(column, encoding["name"])
                known = {value: number for number, value in enumerate(encoding["values"])}
                parts.append(np.array([known.get(key, -1) for key in keys])[codes, None] == np.arange(len(known)))
            else:
                scaled = (
                    _quantities(column, encoding["name"], encoding.get("day_first"))[0] - encoding["mean"]
                ) / encoding["scale"]
                parts += [
                    np.nan_to_num(scaled).clip(-FURTHEST, FURTHEST),
                    *[np.isnan(scaled)] * encoding["marks_missing"],
                ]
        return np.column_stack([part.astype(np.float32) for part in parts])

    def save_pretrained(self, folder: Any) -> None:
        """The model's own config holds it."""


def _fitted(column: Column, name: str) -> dict[str, Any] | None:
    keys, codes = _keys(column, name)
    counts: Counter[str] = Counter()
    for key, count in zip(keys, np.bincount(codes).tolist(), strict=True):
        counts[key] += count
    try:
        values, day_first = _quantities(column, name)
    except InputError as error:
        n_numbers = sum(count for key, count in counts.items() if WRITTEN_NUMBER.fullmatch(key))
        if all(DATE.match(key) for key in counts if key):
            raise
        if len(counts) > MOST_CATEGORIES // 10 and n_numbers > MOSTLY_NUMBERS * (len(column) - counts[""]):
            raise InputError(f"{error} Correct or empty such cells, or leave it out of --feature_columns.") from error
        # An address is one person's, however many rows they have.
        shared = [key for key, count in counts.most_common(MOST_CATEGORIES) if count >= FEWEST_ROWS and "@" not in key]
        return {"values": sorted(shared), "fewest_rows": FEWEST_ROWS} if any(shared) else None
    if len(known := values[np.isfinite(values)]) < FEWEST_ROWS:
        return None
    return {
        "mean": float(known.mean()),
        "scale": float(known.std()) or 1.0,
        "marks_missing": bool(np.isnan(values).any()),
    } | ({} if day_first is None else {"day_first": day_first})


def _quantities(column: Column, name: str, day_first: bool | None = None) -> tuple[np.ndarray, bool | None]:
    """Numbers, or dates and times as seconds. Also whether the day comes first, which a model then keeps to."""
    if is_text(column) and (cells := filled_cells(column[:100])) and all(map(DATE.match, cells)):
        column, day_first = _dates(column, name, day_first)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return numbers(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()), name) / 1e6, day_first
    return numbers(column, name), None


def _dates(column: Column, name: str, day_first: bool | None) -> tuple[Column, bool | None]:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    cells, first, readings = column.to_pandas().str.strip(), filled_cells(column[:100])[0], {}
    for order in [None] if re.match(r"\d{4}|.{0,3}[A-Za-z]{3}", first) else [False, True]:
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # that only one order is possible
            form = "mixed" if order is None else guess_datetime_format(first, dayfirst=order) or "%d"
            readings[None if order is None else form.startswith("%d")] = pd.to_datetime(cells, format=form, utc=True)
    if len(readings) == 2 and day_first is None and not readings[True].equals(readings[False]):
        raise InputError(f"In the column {name!r}, the day or the month could come first. Write dates as 2024-01-31.")
    order = day_first if day_first in readings else next(iter(readings), None)
    return pa.array(readings[order]) if readings else column, order


def _keys(column: Column, name: str) -> tuple[list[str], np.ndarray]:
    """Each distinct cell, however it was typed, and each row's number among them. A missing one is the empty text."""
    text = as_text(column, name).fill_null("")
    distinct = pc.unique(text)
    keys = [tidy(cell).casefold() for cell in distinct.to_pylist()]
    # Another file may have the same code as a number, without its leading zeros.
    keys = ["" if key in ALWAYS_MISSING else (key.lstrip("0") or "0") if key.isdecimal() else key for key in keys]
    return keys, to_numpy(pc.index_in(text, distinct))
