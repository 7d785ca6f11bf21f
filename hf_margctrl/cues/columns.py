"""Cues from a table's other columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hf_margctrl.cues.cue import UNKNOWN, Cue
from hf_margctrl.cues.evidence import FEWEST_ROWS, Evidence
from hf_margctrl.cues.ranges import RangeCue, range_cues
from hf_margctrl.data.values import ALWAYS_MISSING, folded, tidy

MOST_VALUES = 1000  # of one column: the commonest
MOST_LEVELS = 12  # a numeric column with more is binned
LONGEST_VALUE_SHOWN = 60


class ValueCue(Cue, stored_as="value"):
    column: str
    value: str

    def holds(self, evidence: Evidence) -> np.ndarray:
        if (values := evidence.categories.get(self.column)) is None:  # a split may lack the column
            return evidence.mask([])
        return evidence.mask(values.rows[values.codes == values.code_of.get(folded(self.value), -1)])


class ColumnCue(Cue, stored_as="column"):
    """A whole column, which may be filled on some rows only. One of numbers is binned at `cuts`."""

    column: str
    cuts: tuple[float, ...] = ()
    names_empty: bool = False  # an empty cell is a value of its own, not one to infer

    @classmethod
    def of(cls, column: str) -> "ColumnCue":
        return cls("column", f"the column {column}", column, column)

    def binned_for(self, evidence: Evidence) -> "ColumnCue":
        """Cut at these rows' quartiles, if the column holds many different numbers."""
        numbers = evidence.numbers.get(self.column, np.zeros(0))
        numbers = numbers[np.isfinite(numbers)]
        if self.cuts or len(np.unique(numbers)) <= MOST_LEVELS:
            return self
        return replace(self, cuts=tuple(np.unique(np.quantile(numbers, [0.25, 0.5, 0.75], method="higher")).tolist()))

    def values(self, evidence: Evidence) -> np.ndarray:
        values = np.full(evidence.n_rows, UNKNOWN, dtype=object)
        if self.cuts and (numbers := evidence.numbers.get(self.column)) is not None:
            names = np.array([f"under {self.cuts[0]:g}", *(f"from {cut:g}" for cut in self.cuts)])
            values = np.where(np.isnan(numbers), values, names[np.searchsorted(self.cuts, numbers, side="right")])
        elif cells := evidence.categories.get(self.column):
            values[cells.rows] = np.array([folded(tidy(name)) for name in cells.names], dtype=object)[cells.codes]
        is_empty = np.isin(values, [UNKNOWN, *ALWAYS_MISSING])
        return np.where(is_empty, "empty" if self.names_empty else UNKNOWN, values).astype(str)

    def alternatives(self, evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
        return (cue for cue in column_cues(evidence, rows) if column_of(cue) == self.column)

    @property
    def spec(self) -> str:
        return f"column:{self.column}"


def column_of(cue: Cue) -> str | None:
    """The column that a cue reads, if any."""
    if isinstance(cue, RangeCue):
        return cue.quantity if cue.kind == "column" else None
    return cue.column if isinstance(cue, ValueCue | ColumnCue) else None


def column_cues(evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
    """A value needs several rows to be a cue, which leaves out ids, file names and free text."""
    is_searched = evidence.mask(rows)
    for column, values in evidence.categories.items():
        if column in evidence.numbers and len(values.names) > MOST_LEVELS:
            continue
        counts = np.bincount(values.codes[is_searched[values.rows]])
        for code in np.argsort(-counts, kind="stable")[:MOST_VALUES]:
            if FEWEST_ROWS <= counts[code] < len(rows):
                value = values.names[code]
                shown = value if len(value) <= LONGEST_VALUE_SHOWN else f"{value[:LONGEST_VALUE_SHOWN]}..."
                name = f"{column} = {shown}" if value else f"{column} is empty"
                yield ValueCue("column", name, name, column, value)
    for column, numbers in evidence.numbers.items():
        if len(np.unique(numbers)) > 2 and not _counts_rows(numbers):
            yield from range_cues("column", column, evidence, rows)


def _counts_rows(numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and lie close together, are an id."""
    is_whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(is_whole and len(np.unique(numbers)) == len(numbers) and np.ptp(numbers) < 100 * len(numbers))
