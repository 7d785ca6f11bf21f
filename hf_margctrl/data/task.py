"""What every loader returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.data.read.stacking import take_rows
from hf_margctrl.metrics.attributes import Attributes, GroupMode

if TYPE_CHECKING:
    from datasets import DatasetDict

InputKind: TypeAlias = str  # a key of MODALITIES


@dataclass(kw_only=True)
class Task:
    """Labelled splits with fixed column names.

    Each split has `row_id` (a string, unique in the task), `label` (an index into `label_names`), the group columns
    as strings, the source's other columns, and its inputs: `image` (a `datasets.Image`), `text` and perhaps
    `text_pair`, `inputs` (a vector of floats) or `video` (a path). A `table` has no such column.
    """

    splits: "DatasetDict"
    kind: InputKind
    label_names: list[str]
    group_columns: list[str] = field(default_factory=list)
    group_mode: GroupMode = "intersection"
    hides_columns: bool = False  # the source's own groups were turned off, and its other columns may restate them
    name: str  # for people: a benchmark, a Hub id or a file's name, never a path
    hub_id: str | None = None
    default_model: str | None = None
    notes: list[str] = field(default_factory=list)  # what the loader did that the user should know
    warnings: list[str] = field(default_factory=list)  # what may spoil the result
    skipped_rows: dict[str, int] = field(default_factory=dict)  # by reason
    input_names: list[str] = field(default_factory=list)  # the user's own names of the input columns
    given: pa.Table | None = field(default=None, repr=False)  # every row, as the user has it
    positions: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # of each split's rows in `given`

    @property
    def modality(self) -> Modality:
        return MODALITIES[self.kind]

    def original(self, split: str, rows: Sequence[int] | np.ndarray | slice = slice(None)) -> pa.Table:
        """These rows of a split with the user's own column names and types. Paths of inputs are absolute."""
        return take_rows(self.given, self.positions[split][rows])

    def attributes(self, split: str) -> Attributes | None:
        """The attributes of a split's rows, or None where it does not have every group column."""
        rows = self.splits[split]
        if not self.group_columns or not set(self.group_columns) <= set(rows.column_names):
            return None
        table = rows.select_columns(self.group_columns).with_format("arrow")[:]
        return Attributes.from_columns({name: table[name] for name in self.group_columns}, self.group_mode)
