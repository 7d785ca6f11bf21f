"""The rows on which heads are fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hf_margctrl.repairing.leads import Marked


@dataclass(frozen=True)
class Pool:
    """The training and validation rows in one order, each after its dealt copy, if it has one."""

    train: Marked
    validation: Marked

    @cached_property
    def parts(self) -> list[Marked]:
        return [part for split in (self.train, self.validation) for part in (split.dealt, split) if part]

    @cached_property
    def part_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.parts)), [len(part.rows) for part in self.parts])

    @cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([part.rows.known_labels for part in self.parts])

    @property
    def units(self) -> np.ndarray | None:
        own = [split.rows.units for split in (self.train, self.validation)]
        return None if own[0] is None else np.concatenate(own)[self.twins]  # type: ignore[arg-type]

    @property
    def is_dealt(self) -> np.ndarray:
        return (self.part_of_row % 2 == 0) & (self.train.dealt is not None)

    @property
    def is_validation(self) -> np.ndarray:
        return self.part_of_row >= len(self.parts) // 2

    @property
    def own_labels(self) -> np.ndarray:
        """With -1 for dealt rows, which leaves them out of any class's score."""
        return np.where(self.is_dealt, -1, self.labels)

    @cached_property
    def twins(self) -> np.ndarray:
        """Each row's number among those that were not dealt, which a dealt row shares with its original."""
        return np.where(self.is_dealt, np.cumsum(self.is_dealt), np.cumsum(~self.is_dealt)) - 1

    @property
    def plainest(self) -> np.ndarray:
        """One copy of each row: the dealt one if there is any, where no edited cue tells of the label."""
        return self.is_dealt | (self.train.dealt is None)

    def values_of(self, number: int) -> np.ndarray:
        """Those of one of the leads."""
        return np.concatenate([part.values[number] for part in self.parts])
