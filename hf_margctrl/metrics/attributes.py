"""Which attribute values each row has. A group is a label crossed with one of these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.errors import InputError, unknown

GroupMode = Literal["intersection", "overlap"]

FLAG_SET = {"1", "1.0", "true", "yes"}
FLAG_UNSET = {"0", "0.0", "-1", "-1.0", "false", "no"}


@dataclass(frozen=True)
class Attributes:
    """Sparse membership: row `rows[i]` has the attribute values `cells[members[i]]`.

    Unless `overlapping`, each row is in exactly one cell and `members` is indexed by row.
    """

    cells: list[dict[str, str]]
    rows: np.ndarray
    members: np.ndarray
    n_rows: int
    overlapping: bool = False

    @classmethod
    def none(cls, n_rows: int) -> "Attributes":
        """No attribute at all, which makes the groups the classes."""
        return cls([{}], np.arange(n_rows), np.zeros(n_rows, dtype=np.int64), n_rows)

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any], mode: GroupMode = "intersection") -> "Attributes":
        """Read columns given as lists, arrays or Arrow columns. A column of lists always overlaps."""
        if mode not in ("intersection", "overlap"):
            raise unknown("group mode", mode, ["intersection", "overlap"])
        arrays = {name: _complete_array(name, values) for name, values in columns.items()}
        if mode == "overlap" or any(_holds_lists(array) for array in arrays.values()):
            return cls._overlap(arrays)
        return cls._intersection(arrays)

    @classmethod
    def _intersection(cls, arrays: dict[str, pa.Array]) -> "Attributes":
        coded = {name: _encode(array) for name, array in arrays.items()}
        n_rows = len(next(iter(arrays.values())))
        members = np.zeros(n_rows, dtype=np.int64)
        for values, codes in coded.values():
            _, first_rows, members = np.unique(members * len(values) + codes, return_index=True, return_inverse=True)
        cells = [{name: values[codes[row]] for name, (values, codes) in coded.items()} for row in first_rows]
        return cls(cells, np.arange(n_rows), members, n_rows)

    @classmethod
    def _overlap(cls, arrays: dict[str, pa.Array]) -> "Attributes":
        cells: list[dict[str, str]] = []
        pairs = []
        for name, array in arrays.items():
            if _holds_lists(array):
                rows = pc.list_parent_indices(array).to_numpy()
                values, codes = _encode(_complete_array(name, array.flatten()))
            else:
                rows = np.arange(len(array))
                values, codes = _encode(array)
                if {value.lower() for value in values} <= FLAG_SET | FLAG_UNSET:
                    rows = rows[np.array([value.lower() in FLAG_SET for value in values], dtype=bool)[codes]]
                    values, codes = ["1"], np.zeros(len(rows), dtype=np.int64)
            pairs.append(np.stack([rows, codes + len(cells)], axis=1))
            cells += [{name: value} for value in values]
        stacked = np.concatenate(pairs)
        width = max(len(cells), 1)
        rows, members = np.divmod(np.unique(stacked[:, 0] * width + stacked[:, 1]), width)
        return cls(cells, rows, members, len(next(iter(arrays.values()))), overlapping=True)

    def disjoint(self) -> "Attributes":
        """One cell a row, as training needs: overlapping attributes become "has any of them" or not."""
        if not self.overlapping:
            return self
        has_any = np.zeros(self.n_rows, dtype=np.int64)
        has_any[self.rows] = 1
        return Attributes([{"any": "0"}, {"any": "1"}], np.arange(self.n_rows), has_any, self.n_rows)

    def take(self, rows: np.ndarray) -> "Attributes":
        """The attributes of these rows, which may repeat, in this order."""
        starts = np.searchsorted(self.rows, rows)
        counts = np.searchsorted(self.rows, rows, side="right") - starts
        positions = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        new_rows = np.repeat(np.arange(len(rows)), counts)
        return Attributes(self.cells, new_rows, self.members[positions], len(rows), self.overlapping)

    def columns(self) -> dict[str, pa.Array]:
        """Columns from which `from_columns` makes these groups again; of lists, where they overlap."""
        columns = {}
        for name in dict.fromkeys(name for cell in self.cells for name in cell):
            has_column = np.array([name in cell for cell in self.cells])[self.members]
            values = pa.array([cell.get(name) for cell in self.cells], pa.string()).take(self.members[has_column])
            starts = np.searchsorted(self.rows[has_column], np.arange(self.n_rows + 1))
            columns[name] = pa.ListArray.from_arrays(starts, values) if self.overlapping else values
        return columns

    def groups(self, labels: np.ndarray) -> np.ndarray:
        """The group (label x cell) of each membership, which is of each row unless `overlapping`."""
        return labels[self.rows] * len(self.cells) + self.members


def _holds_lists(array: pa.Array) -> bool:
    return pa.types.is_list(array.type) or pa.types.is_large_list(array.type)


def _complete_array(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    elif not isinstance(values, pa.Array):
        items = values.tolist() if hasattr(values, "tolist") else list(values)
        try:
            values = pa.array(items, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            values = pa.array([None if item is None or item != item else str(item) for item in items])
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    missing = pc.is_null(values, nan_is_null=True)
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        missing = pc.or_kleene(missing, pc.equal(pc.utf8_trim_whitespace(values), ""))
    if count := pc.sum(missing).as_py():
        raise InputError(
            f"The group column {name!r} has {count} missing row{'s' if count > 1 else ''} (the first is at index "
            f"{pc.index(missing, True).as_py()}). Fill in a value such as 'unknown' (--fill_groups unknown), or remove "
            "those rows."
        )
    return values


def _encode(array: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct values in order, as text, and each row's position among them."""
    if len(array) == 0:
        return [], np.zeros(0, dtype=np.int64)
    distinct = pc.unique(array).sort()
    return [str(value) for value in distinct.to_pylist()], pc.index_in(array, distinct).to_numpy().astype(np.int64)
