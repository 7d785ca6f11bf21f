"""Group columns as tidy text: spellings merged, and numbers binned on request."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import find_column, listing
from hf_margctrl.data.limits import MOST_GROUP_VALUES
from hf_margctrl.data.source import UNSPLIT
from hf_margctrl.data.values import MISSING, Categories, Column, categories, holds_lists, is_blank, is_text, numbers
from hf_margctrl.errors import InputError

UNKNOWN = "unknown"  # what the refusal of a missing value suggests, so binned columns take it too


def read_groups(
    table: pa.Table, group_columns: Sequence[str], group_bins: Sequence[str] | None = None, fill: str | None = None
) -> dict[str, pa.Array]:
    """Each group column under the name that it was asked for by, as text (or lists of text), null where empty."""
    bins = {}
    for request in group_bins or []:
        name, _, rule = request.rpartition("=")
        if not name and len(group_columns) != 1:
            raise InputError(f"--group_bins {request} must name a column of --group_columns, as in age=4 or age=30,60.")
        bins[find_column(group_columns, name or group_columns[0], "--group_bins column")] = rule
    groups = {}
    for name in group_columns:
        column = table[find_column(table.column_names, name, "group column")]
        groups[name] = _binned(column, name, bins[name]).as_text() if name in bins else _tidied(column, name)
        if fill:
            groups[name] = groups[name].fill_null([fill] if holds_lists(column) else fill)
    return groups


def refuse_partly_missing(groups: dict[str, Column], splits: dict[str, np.ndarray], file_sizes: list[int]) -> None:
    """A split may lack a group column altogether, but a single row without a group would vanish from the table."""
    row_numbers = np.concatenate([np.arange(size) + 1 for size in file_sizes])
    for name, column in groups.items():
        blank = is_blank(column)
        missing = {split: rows[blank[rows]] for split, rows in splits.items()}
        if all(len(missing[split]) == len(rows) for split, rows in splits.items()):
            raise InputError(f"The group column {name!r} is empty. Fill it in, or take it out of --group_columns.")
        for split, rows in splits.items():
            if 0 < (count := len(missing[split])) < len(rows):
                where = "" if split == UNSPLIT else f" in {split}"
                raise InputError(
                    f"The group column {name!r} has {count:,} missing row{'s' if count > 1 else ''}{where} (data row "
                    f"{listing(row_numbers[missing[split]].tolist(), 5)}). Fill in a value such as 'unknown', as "
                    "--fill_groups unknown does, or remove those rows."
                )


def _tidied(column: Column, name: str) -> pa.Array:
    if holds_lists(column):
        lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        return pa.ListArray.from_arrays(offsets, _tidied(lists.flatten(), name), mask=lists.is_null())
    cure = f"Groups need a few values: if these are numbers, bin them with --group_bins {name}=4."
    return categories(column, name, most=MOST_GROUP_VALUES, cure=cure).as_text()


def _binned(column: Column, name: str, rule: str) -> Categories:
    is_unknown = np.zeros(len(column), dtype=bool)
    if is_text(column):
        says_unknown = pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(column)), UNKNOWN).fill_null(False)
        column, is_unknown = pc.if_else(says_unknown, None, column), np.asarray(says_unknown)
    values = numbers(column, name)
    known = values[~np.isnan(values)]
    if rule.isdecimal() and 2 <= int(rule) <= MOST_GROUP_VALUES:
        shares = np.arange(1, int(rule)) / int(rule)
        cuts = np.unique(np.quantile(known, shares, method="higher")) if len(known) else known
        # A cut at the least value would leave its bin empty, so it moves up to the next value.
        distinct = np.unique(known)
        cuts = np.unique(np.maximum(cuts, distinct[1])) if len(distinct) > 1 else cuts
    else:
        cuts = _given_cuts(name, rule)
    edges = [np.format_float_positional(cut, precision=8, fractional=False, trim="-") for cut in cuts]
    middle = [f"{low} to under {high}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]}", *middle, f"{edges[-1]} or more"] if edges else []
    codes = np.where(np.isnan(values), MISSING, np.searchsorted(cuts, values, side="right"))
    return Categories([*names, UNKNOWN], np.where(is_unknown, len(names), codes))


def _given_cuts(name: str, rule: str) -> np.ndarray:
    try:
        cuts = np.unique([float(cut) for cut in rule.rstrip(",").split(",")])
    except ValueError:
        cuts = np.array([np.nan])
    if rule.isdecimal() or not np.isfinite(cuts).all():
        raise InputError(
            f"Cannot read --group_bins {name}={rule}. Give a number of bins from 2 to {MOST_GROUP_VALUES:,} "
            f"({name}=4), or the values to cut at ({name}=30,60, or {name}=30.0 for a single cut)."
        )
    return cuts
