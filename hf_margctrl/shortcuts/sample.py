"""Rows as the engine reads them, whether they come from a task, a table of predictions or a trainer's dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import find_column
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.base import Modality
from hf_margctrl.data.stacking import stack
from hf_margctrl.data.task import Task
from hf_margctrl.metrics.folds import sample_rows
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.rules import ENGLISH
from hf_margctrl.shortcuts.text import MOST_CHARACTERS_READ, words_of

Derived = TypeVar("Derived")
# Past these a part of the rows is searched, which keeps a search to seconds.
MOST_ROWS, MOST_CELLS, MOST_TEXTS, MOST_CHARACTERS, MOST_FILES = 200_000, 600_000, 30_000, 4_000_000, 4000
FEWEST_SAMPLED, TEXTS_PROBED = 2000, 200
ONLY_ENGLISH = frozenset({"the", "and", "you", "it", "this", "that", "with", "not", "are", "what", "how", "very", "of"})


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Nothing is read until it is asked for. `read(rows, names)` gives columns, named and typed as in a `Task`."""

    size: int
    read: Callable[[np.ndarray, Sequence[str]], pa.Table]
    modality: Modality = MODALITIES["table"]
    input_columns: Sequence[str] = ()  # the keys of a row's inputs
    input_names: Sequence[str] = ()  # the same, as the user calls them
    columns: Sequence[str] = ()  # the others, and a table's inputs
    ignored: Sequence[str] = ()  # those of them that are not searched
    labels: np.ndarray | None = None
    label_names: Sequence[str] = ()
    units: np.ndarray | None = None
    read_inputs: Callable[[np.ndarray], list[Inputs]] | None = None  # where `read` does not give them
    # The rows' features under the model with this name, or with None under the one at hand.
    features_under: Callable[[str | None], np.ndarray | None] = lambda model: None
    advisers: Advisers = field(default_factory=Advisers.none)
    is_built_in: bool = False  # the rows are this package's sentences

    @property
    def every_row(self) -> np.ndarray:
        return np.arange(self.size)

    @property
    def known_labels(self) -> np.ndarray:
        assert self.labels is not None
        return self.labels

    @property
    def is_text(self) -> bool:
        return self.modality.name == "text" and bool(self.input_columns)

    @property
    def is_pairs(self) -> bool:
        return self.modality.name == "preference" and bool(self.input_columns)

    @property
    def is_images(self) -> bool:
        return self.modality.name == "image" and bool(self.input_columns)

    def inputs(self, rows: np.ndarray | None = None) -> list[Inputs]:
        rows = self.every_row if rows is None else np.asarray(rows, dtype=np.int64)
        return self.read_inputs(rows) if self.read_inputs else self.read(rows, self.input_columns).to_pylist()

    def row_ids(self, rows: np.ndarray) -> list[str]:
        return self.read(rows, ["row_id"])["row_id"].to_pylist() if len(rows) else []

    @cached_property
    def texts(self) -> list[Inputs]:
        return self.inputs() if self.is_text else []

    @cached_property
    def pairs(self) -> list[Inputs]:
        return self.inputs() if self.is_pairs else []

    @cached_property
    def words(self) -> list[list[str]]:
        """Of all of a row's texts."""
        return [words_of("\n".join(row.values())) for row in self.texts]

    @cached_property
    def rows_with_word(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, words in enumerate(self.words):
            for word in dict.fromkeys(words):
                rows.setdefault(word, []).append(row)
        return rows

    @cached_property
    def is_english(self) -> bool:
        return are_english(self.select(self.every_row[:: self.size // TEXTS_PROBED + 1]).words)

    def derived(self, compute: Callable[..., Derived], *arguments: Any) -> Derived:
        """`compute(self, *arguments)`, which several cues may need, and is done once."""
        known = vars(self).setdefault("_derived", {})
        if (compute, arguments) not in known:
            known[compute, arguments] = compute(self, *arguments)
        return known[compute, arguments]

    def mask(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        mask = np.zeros(self.size, dtype=bool)
        mask[rows] = True
        return mask

    def select(self, rows: np.ndarray) -> "Sample":
        if np.array_equal(rows, self.every_row):
            return self
        return replace(
            self,
            size=len(rows),
            read=lambda chosen, names: self.read(rows[chosen], names),
            labels=None if self.labels is None else self.labels[rows],
            units=None if self.units is None else self.units[rows],
            read_inputs=lambda chosen: self.inputs(rows[chosen]),
            features_under=lambda model: None if (found := self.features_under(model)) is None else found[rows],
        )

    def ignoring(self, names: Sequence[str] | None) -> "Sample":
        more = [find_column(self.columns, name, "column in --ignore_columns") for name in names or []]
        return replace(self, ignored=list(dict.fromkeys([*self.ignored, *more])))

    def rows_to_search(self, seed: int) -> np.ndarray:
        most = min(MOST_ROWS, MOST_CELLS // max(1, len(self.columns) - len(self.ignored)))
        if self.is_text:
            probed = self.inputs(self.every_row[:: self.size // TEXTS_PROBED + 1])
            length = np.mean([min(sum(map(len, row.values())), MOST_CHARACTERS_READ) for row in probed])
            most = min(most, MOST_TEXTS, int(MOST_CHARACTERS / (length + 1)))
        elif self.modality.columns:
            most = min(most, MOST_FILES if self.modality.suffixes else MOST_TEXTS)
        classes = np.zeros(self.size, dtype=np.int64) if self.labels is None else self.labels
        return sample_rows(classes, max(most, FEWEST_SAMPLED), seed)


def are_english(texts: Sequence[list[str]]) -> bool:
    return bool(texts and np.mean([not ONLY_ENGLISH.isdisjoint(words) for words in texts]) >= ENGLISH)


def sample_of(task: Task, split: str, advisers: Advisers | None = None) -> Sample:
    def read(rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        present = [name for name in names if name in task.splits[split].column_names]
        table = task.splits[split].select_columns(present).with_format("arrow")[rows] if present else pa.table({})
        return task.modality.in_usual_form(table)

    def cells(rows: np.ndarray) -> list[Inputs]:
        return task.original(split, rows).select(task.input_names).to_pylist()

    names = list(dict.fromkeys(name for rows in task.splits.values() for name in rows.column_names))
    inputs = [name for name in task.modality.columns if name in names]
    columns = [name for name in names if name not in ("row_id", "label", *inputs)]
    return Sample(
        size=len(task.splits[split]),
        read=read,
        modality=task.modality,
        input_columns=inputs or task.input_names,
        input_names=task.input_names,
        columns=columns,
        ignored=columns if task.hides_columns else [],
        labels=task.labels(split) if task.is_labelled and not task.is_multi_label else None,
        label_names=task.label_names,
        units=task.units(split),
        read_inputs=None if inputs else cells,
        advisers=advisers or Advisers.none(),
    )


def joined_samples(parts: Sequence[Sample]) -> Sample:
    """Their rows in turn. A column that a part lacks is empty there."""
    starts = np.cumsum([0, *(part.size for part in parts)])

    def shared_out(rows: np.ndarray) -> tuple[list[tuple[Sample, np.ndarray]], np.ndarray]:
        numbers = np.searchsorted(starts, rows, side="right") - 1
        shares = [(parts[number], rows[numbers == number] - starts[number]) for number in np.unique(numbers)]
        return shares, np.argsort(np.argsort(numbers, kind="stable"))

    def read(rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        shares, order = shared_out(rows)
        table = stack(part.read(chosen, ["row_id", *(set(names) - {"row_id"})]) for part, chosen in shares)
        return table.select([name for name in names if name in table.column_names]).take(order)

    def inputs(rows: np.ndarray) -> list[Inputs]:
        shares, order = shared_out(rows)
        found = [row for part, chosen in shares for row in part.inputs(chosen)]
        return [found[place] for place in order]

    def together(arrays: list[Any]) -> np.ndarray | None:
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    # A row with no unit is its own.
    alone = [-1 - start - part.every_row for part, start in zip(parts, starts, strict=False)]
    units = [lone if part.units is None else part.units for part, lone in zip(parts, alone, strict=True)]
    return replace(
        parts[0],
        size=int(starts[-1]),
        read=read,
        read_inputs=inputs,
        labels=together([part.labels for part in parts]),
        units=None if parts[0].units is None else np.concatenate(units),
        features_under=lambda model: together([part.features_under(model) for part in parts]),
    )
