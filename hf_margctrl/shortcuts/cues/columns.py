"""Cues from a table's columns."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hf_margctrl.data.columns import find_column
from hf_margctrl.data.tables import is_table
from hf_margctrl.data.values import ALWAYS_MISSING, folded, tidy
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cells import categories_in, deciles_of, numbers_in
from hf_margctrl.shortcuts.cues.base import UNKNOWN, Cue
from hf_margctrl.shortcuts.cues.marks import MarksCue
from hf_margctrl.shortcuts.cues.ranges import RangeCue, range_cues
from hf_margctrl.shortcuts.rules import FEWEST_ROWS
from hf_margctrl.shortcuts.sample import Sample

MOST_VALUES_TRIED = 1000  # of one column: the commonest
MOST_LEVELS = 12  # a numeric column with more is binned
LONGEST_VALUE_SHOWN = 60


class ValueCue(Cue, stored_as="value"):
    column: str
    value: str
    noun = "a column's value"

    def fitted(self, sample: Sample) -> Cue:
        find_column(sample.columns, self.column, "column in the shortcut")
        return self

    def holds(self, sample: Sample) -> np.ndarray:
        if (cells := sample.derived(categories_in, self.column)) is None:
            return sample.mask([])
        return sample.mask(cells.rows[cells.codes == cells.code_of.get(folded(self.value), -1)])


class ColumnCue(Cue, stored_as="column"):
    """A whole column, which may be filled on some rows only. One of numbers is binned at `cuts`."""

    column: str
    cuts: tuple[float, ...] = ()
    names_empty: bool = False  # an empty cell is a value of its own, not one to infer
    kinds, form, example, noun = ("column",), "column", "column:site", "a column"
    needs_association = "never"

    @classmethod
    def of(cls, column: str, names_empty: bool = False) -> "ColumnCue":
        return cls("column", f"the column {column}", column, column, names_empty=names_empty)

    @classmethod
    def parse(cls, text: str) -> Cue:
        file, _, column = text.strip().rpartition("#")
        return MarksCue.read(Path(file).expanduser(), column) if is_table(Path(file)) else cls.of(text.strip())

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        inputs = () if sample.modality.columns else sample.input_columns
        return (cls.of(name).fitted(sample) for name in inputs if name in sample.columns and name not in sample.ignored)

    @classmethod
    def propose(cls, sample: Sample) -> Iterator[Cue]:
        return (
            cue for name in sample.columns if name not in sample.ignored for cue in cls.of(name).alternatives(sample)
        )

    def fitted(self, sample: Sample) -> Cue:
        column = find_column(sample.columns, self.column, "column in the shortcut")
        cue = replace(self.of(column, self.names_empty or column in sample.input_columns), cuts=self.cuts)
        known = sample.derived(numbers_in, column)
        if self.cuts or known is None or len(np.unique(known := known[np.isfinite(known)])) <= MOST_LEVELS:
            return cue
        return replace(cue, cuts=tuple(np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="higher")).tolist()))

    def values(self, sample: Sample) -> np.ndarray:
        values = np.full(sample.size, UNKNOWN, dtype=object)
        if self.cuts and (known := sample.derived(numbers_in, self.column)) is not None:
            names = np.array([f"under {self.cuts[0]:g}", *(f"from {cut:g}" for cut in self.cuts)])
            values = np.where(np.isnan(known), values, names[np.searchsorted(self.cuts, known, side="right")])
        elif cells := sample.derived(categories_in, self.column):
            values[cells.rows] = np.array([folded(tidy(name)) for name in cells.names], dtype=object)[cells.codes]
        is_empty = np.isin(values, [UNKNOWN, *ALWAYS_MISSING])
        return np.where(is_empty, "empty" if self.names_empty else UNKNOWN, values).astype(str)

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        """A value needs several rows to be a cue, which leaves out ids, file names and free text."""
        column = self.column
        known, cells = sample.derived(numbers_in, column), sample.derived(categories_in, column)
        if cells and (known is None or len(cells.names) <= MOST_LEVELS):
            counts = np.bincount(cells.codes)
            for code in np.argsort(-counts, kind="stable")[:MOST_VALUES_TRIED]:
                if FEWEST_ROWS <= counts[code] < sample.size:
                    value = cells.names[code]
                    shown = value if len(value) <= LONGEST_VALUE_SHOWN else f"{value[:LONGEST_VALUE_SHOWN]}..."
                    name = f"{column} = {shown}" if value else f"{column} is empty"
                    yield ValueCue("column", name, name, column, value)
        if known is not None and len(np.unique(known)) > 2 and not _counts_rows(known):
            yield from range_cues("column", column, sample)

    def alone(self, sample: Sample) -> list[list[str]]:
        known = sample.derived(numbers_in, self.column) if self.cuts else None
        return super().alone(sample) if known is None else [[str(decile)] for decile in deciles_of(known)]

    def can_be_moved(self, sample: Sample) -> bool:
        return not sample.modality.columns and self.column in sample.input_columns

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        return [row | {self.column: donor[self.column]} for row, donor in zip(rows, donors, strict=True)]

    @property
    def spec(self) -> str:
        return f"column:{self.column}"

    @property
    def title(self) -> str:
        return self.name


def column_of(cue: Cue) -> str | None:
    """The column that a cue reads, if any."""
    if isinstance(cue, RangeCue):
        return cue.quantity if cue.kind == "column" else None
    return cue.column if isinstance(cue, ValueCue | ColumnCue) else None


def _counts_rows(numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and lie close together, are an id."""
    is_whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(is_whole and len(np.unique(numbers)) == len(numbers) and np.ptp(numbers) < 100 * len(numbers))
