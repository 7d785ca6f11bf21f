"""What every loader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from hf_margctrl.data.modalities import MODALITIES, Modality
from hf_margctrl.data.modalities.preference import Preferences
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.stacking import take_rows
from hf_margctrl.metrics.attributes import Attributes, GroupMode

if TYPE_CHECKING:
    from datasets import DatasetDict

InputKind: TypeAlias = str  # a key of MODALITIES


@dataclass(kw_only=True)
class Task:
    """Labelled splits with fixed column names.

    Each split has `row_id` (a string, unique in the task), `label` (an index into `label_names`), the group columns
    as strings, the source's other columns, and its inputs: `image` (a `datasets.Image`), `text` and perhaps
    `text_pair`, `audio`, `inputs` (a vector of floats), `video` (a path), or a preference's
    `chosen`, `rejected` and perhaps `prompt`. A `table` has no such column.

    With several labels a row, `label` has a cell for each of `label_names`.
    """

    splits: "DatasetDict"
    kind: InputKind
    label_names: list[str]
    has_class_ids: bool = False  # the data or the user says which class has which number
    group_columns: list[str] = field(default_factory=list)
    group_mode: GroupMode = "intersection"
    has_own_groups: bool = False  # the source declares some, which its other columns may restate
    hides_columns: bool = False  # those groups were turned off
    name: str  # for people: a benchmark, a Hub id or a file's name, never a path
    hub_id: str | None = None
    default_model: str | None = None
    notes: list[str] = field(default_factory=list)  # what the loader did that the user should know
    warnings: list[str] = field(default_factory=list)  # what may spoil the result
    skipped_rows: dict[str, int] = field(default_factory=dict)  # by reason
    input_names: list[str] = field(default_factory=list)  # the user's own names of the input columns
    given: pa.Table | None = field(default=None, repr=False)  # every row, as the user has it
    positions: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # of each split's rows in `given`
    added_groups: dict[str, dict[str, pa.Array]] = field(default_factory=dict, repr=False)  # by split
    own_modality: Modality | None = field(default=None, repr=False)  # where this data needs a rule of its own
    is_labelled: bool = True
    split_by: str | None = None
    unit_codes: np.ndarray | None = field(default=None, repr=False)  # of the rows of `given`
    hashes: np.ndarray | None = field(default=None, repr=False)  # of their inputs, where equal ones are copies
    hashed_columns: list[str] = field(default_factory=list)
    seen_levels: np.ndarray | None = field(default=None, repr=False)  # how well the given model knows each
    seen_rows: dict[str, int] = field(default_factory=dict)  # by split, how many an audit set aside for that
    own_splits: list[str] = field(default_factory=list)  # as the data has them
    made_splits: list[str] = field(default_factory=list)  # cut from the training rows
    of_label: Callable[[int], "Task"] | None = field(default=None, repr=False)  # each of several, as two classes

    @property
    def is_multi_label(self) -> bool:
        return self.of_label is not None

    @property
    def is_pairs(self) -> bool:
        """Of answers, as `metrics.sides` has them."""
        return self.kind == Preferences.name

    def labels(self, split: str) -> np.ndarray:
        column = self.splits[split].select_columns("label").with_format("arrow")[:]["label"].combine_chunks()
        if self.is_multi_label:
            return np.array(column.flatten(), dtype=np.int64).reshape(len(column), -1)
        return np.array(column, dtype=np.int64)

    def units(self, split: str) -> np.ndarray | None:
        return None if self.unit_codes is None else self.unit_codes[self.positions[split]]

    @property
    def modality(self) -> Modality:
        return self.own_modality or MODALITIES[self.kind]

    def original(self, split: str, rows: Sequence[int] | np.ndarray | slice = slice(None)) -> pa.Table:
        """These rows of a split with the user's own column names and types. Paths of inputs are absolute."""
        return take_rows(self.given, self.positions[split][rows])

    def groups(self, split: str) -> dict[str, pa.Array]:
        """A split's group columns, or none where it does not have them all."""
        rows, added = self.splits[split], self.added_groups.get(split, {})
        given = [name for name in self.group_columns if name not in added]
        if not self.group_columns or not set(given) <= set(rows.column_names) or (self.added_groups and not added):
            return {}
        table = rows.select_columns(["label", *given]).with_format("arrow")[:]
        return {name: added[name] if name in added else table[name].combine_chunks() for name in self.group_columns}

    def add_groups(self, split: str, columns: dict[str, pa.Array]) -> None:
        """These come after the splits are made, so they change none."""
        self.added_groups[split] = columns
        self.group_columns += [name for name in columns if name not in self.group_columns]

    def attributes(self, split: str) -> Attributes | None:
        return Attributes.from_columns(columns, self.group_mode) if (columns := self.groups(split)) else None

    def seen(self, fits_validation: bool) -> Seen | None:
        """What a model that is trained on this task has seen."""
        if self.hashes is None:
            return None
        train, validation = (np.unique(self.hashes[self.positions[split]]) for split in ("train", "validation"))
        return Seen(
            self.kind, self.hashed_columns, validation, np.union1d(train, validation) if fits_validation else train
        )

    def describe(self) -> dict[str, Any]:
        """The `dataset` entry of `results.json`."""
        names = ("name", "hub_id", "kind", "input_names", "label_names", "group_columns", "group_mode", "notes")
        described = {name: getattr(self, name) for name in (*names, "warnings", "skipped_rows")}
        return described | {
            "multi_label": self.is_multi_label,
            "is_labelled": self.is_labelled,
            "split_by": self.split_by,
            "made_splits": self.made_splits,
        }
