"""Rows with the same input. A model that has seen one has seen them all."""

import math
from collections.abc import Iterator

import numpy as np

from hf_margctrl.data.columns import column_key
from hf_margctrl.data.hashes import combined, hashes_of_cells
from hf_margctrl.data.modalities.base import Columns
from hf_margctrl.data.prepare.splits import Splits
from hf_margctrl.data.split_names import STANDARD_SPLITS
from hf_margctrl.data.task import Task

FEWEST_INPUTS = 10  # under it, the inputs are categories, which every split must have
SHARE_BY_CHANCE = 0.1  # of a table's rows, that may have a twin by chance

MOST_TRAINING_LOST = 0.1


def row_hashes(task: Task, inputs: Columns, of_files: np.ndarray | None) -> np.ndarray:
    if of_files is not None:
        return of_files
    if inputs:
        return combined(map(task.modality.hashes, inputs.values()))
    return combined(_cells(task))


def repeats_are_copies(task: Task, hashes: np.ndarray) -> bool:
    """In a table of a few categories, different people have the same row."""
    if len(sizes := np.unique(hashes, return_counts=True)[1]) < min(FEWEST_INPUTS, len(hashes)):
        return False
    if task.modality.columns:
        return True
    agreements = (np.square(np.unique(cells, return_counts=True)[1] / len(cells)).sum() for cells in _cells(task))
    twins_by_chance, twins = len(hashes) * float(math.prod(agreements)), sizes @ (sizes - 1) / len(hashes)
    return bool(twins_by_chance < max(SHARE_BY_CHANCE, float(twins) / 2))


def repeated_elsewhere(hashes: np.ndarray, splits: Splits) -> np.ndarray:
    """The rows to leave out, so that none is both fitted and scored. The test split stays whole if training can pay."""

    def repeats(order: list[str]) -> np.ndarray:
        is_repeat = np.zeros(len(hashes), dtype=bool)
        for split, rows in splits.items():
            for other in order[: order.index(split)] if split in order else set(order) - {"test"}:
                is_repeat[rows] |= np.isin(hashes[rows], hashes[splits[other]])
        return is_repeat

    standard = [split for split in STANDARD_SPLITS if split in splits]
    from_training = repeats(standard[::-1])
    return from_training if from_training[splits["train"]].mean() <= MOST_TRAINING_LOST else repeats(standard)


def _cells(task: Task) -> Iterator[np.ndarray]:
    assert task.given is not None
    return (hashes_of_cells(task.given[name], name) for name in sorted(task.input_names, key=column_key))
