"""Cues from a table's other columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hf_margctrl.cues.evidence import FEWEST_ROWS, Cue, Evidence
from hf_margctrl.cues.ranges import range_cues

MOST_VALUES = 1000  # of one column: the commonest
MOST_LEVELS = 12  # a numeric column with more is binned
LONGEST_VALUE_SHOWN = 60


@dataclass(frozen=True, eq=False)
class ValueCue(Cue):
    column: str
    value: str

    def holds(self, evidence: Evidence) -> np.ndarray:
        if (values := evidence.categories.get(self.column)) is None:  # a split may lack the column
            return evidence.mask([])
        return evidence.mask(values.rows[values.codes == values.code_of.get(self.value.lower(), -1)])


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
            yield from range_cues("column", column, partial(_numbers, column), evidence, rows)


def _counts_rows(numbers: np.ndarray) -> bool:
    """Whole numbers that never repeat, and lie close together, are an id."""
    is_whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    return bool(is_whole and len(np.unique(numbers)) == len(numbers) and np.ptp(numbers) < 100 * len(numbers))


def _numbers(column: str, evidence: Evidence) -> np.ndarray:
    return evidence.numbers.get(column, np.full(evidence.n_rows, np.nan))
