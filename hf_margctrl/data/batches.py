"""The one kind of dataset that the trainers see: labelled rows that are fetched a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from hf_margctrl.data.row_cache import content_key
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.cells import MISSING_CELL, cell_classes, cells_of
from hf_margctrl.metrics.groups import GroupKey, group_sizes

Tensors = dict[str, Any]
Done = TypeVar("Done")

# The key under which a batch carries the numbers of its rows. Models never see it.
ROW = "hf_margctrl_row"
MOST_THREADS, BATCHES_AHEAD = 32, 4


class Inputs:
    """A split's model inputs, made in two steps so that the second can run on the training device."""

    lengths: np.ndarray | None = None  # of each row, where batches of similar rows are cheaper
    is_small = False  # so that a core needs more rows at once to be kept busy
    is_changed_by_padding = False  # so that a row is scored alone, and gets one answer wherever it stands

    def fetch(self, positions: np.ndarray) -> Tensors:
        """Gather a batch on the host, perhaps in a loader process. It uses no randomness."""
        raise NotImplementedError

    def finish(self, batch: Tensors, noise: int | None) -> Tensors:
        """Complete a batch on its device. Training passes `noise`, the only source of any augmentation."""
        return batch

    def content_keys(self) -> list[bytes]:
        """A hash of each row's raw content, for caches."""
        raise NotImplementedError

    def check(self, model: str, default_model: str) -> list[str]:
        """Refuse training rows that the model cannot read, and give notes on what it loses of them."""
        return []

    def recipe(self) -> Any:
        """All else that decides what `finish` returns in evaluation, for caches."""
        raise NotImplementedError


class VectorInputs(Inputs):
    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = np.ascontiguousarray(vectors, dtype=np.float32)

    def fetch(self, positions: np.ndarray) -> Tensors:
        return {"inputs": torch.from_numpy(self.vectors[positions])}

    def content_keys(self) -> list[bytes]:
        return [content_key(vector.tobytes()) for vector in self.vectors]

    def recipe(self) -> Any:
        return None


@dataclass(eq=False)
class Rows(torch.utils.data.Dataset):
    """Row `i` has `labels[i]`, the attributes of row `i`, and the inputs at `positions[i]`.

    With several labels a row, `labels` is a matrix of cells.
    """

    inputs: Inputs
    positions: np.ndarray
    labels: np.ndarray | None = None
    attributes: Attributes | None = None
    label_names: Sequence[str] | None = None
    units: np.ndarray | None = None  # equal for rows that belong together, such as a patient's

    def __len__(self) -> int:
        return len(self.positions)

    def __getitems__(self, rows: Sequence[int] | np.ndarray) -> Tensors:
        numbers = np.asarray(rows, dtype=np.int64)
        batch = self.inputs.fetch(self.positions[numbers]) | {ROW: torch.from_numpy(numbers)}
        if self.labels is not None and "labels" not in batch:
            batch["labels"] = torch.from_numpy(self.labels[numbers])
        return batch

    def batch(self, rows: Sequence[int] | np.ndarray, device: torch.device | str = "cpu") -> Tensors:
        """These rows as evaluation gives them to a model, without labels."""
        return self.finished(self.inputs.fetch(self.positions[np.asarray(rows)]), device)

    def finished(self, fetched: Tensors, device: torch.device | str) -> Tensors:
        moved = {key: value.to(device) if torch.is_tensor(value) else value for key, value in fetched.items()}
        return {key: value for key, value in self.inputs.finish(moved, None).items() if key != "labels"}

    def select(self, rows: np.ndarray) -> "Rows":
        """A view of some rows. They are numbered from 0 again, and may repeat."""
        return replace(
            self,
            positions=self.positions[rows],
            labels=None if self.labels is None else self.labels[rows],
            attributes=self.attributes and self.attributes.take(rows),
            units=None if self.units is None else self.units[rows],
        )

    def of_label(self, label: int) -> "Rows":
        """The rows whose cell for one of several labels is filled, with that as their class."""
        filled = self.select(np.flatnonzero(self.known_labels[:, label] != MISSING_CELL))
        return replace(filled, labels=filled.known_labels[:, label], label_names=None)

    def as_cells(self) -> "Rows":
        """With several labels a row, one entry for each filled cell. Otherwise the rows themselves."""
        if self.labels is None or self.labels.ndim == 1:
            return self
        rows, classes = cells_of(self.labels)
        names = self.label_names and cell_classes(self.label_names)
        return replace(replace(self, labels=None).select(rows), labels=classes, label_names=names)

    def group_sizes(self) -> dict[GroupKey, int]:
        cells = self.as_cells()
        return group_sizes(cells.known_labels, cells.label_names or [], cells.attributes)

    @property
    def known_labels(self) -> np.ndarray:
        if self.labels is None:
            raise InputError("This needs labelled rows. Give the dataset a column called 'label' or 'labels'.")
        return self.labels

    @property
    def lengths(self) -> np.ndarray | None:
        return None if self.inputs.lengths is None else self.inputs.lengths[self.positions]


def in_batches(rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def in_threads(work: Callable[[np.ndarray], Done], batches: Iterable[np.ndarray]) -> Iterator[Done]:
    """`work` on each batch, in order, on one single-threaded worker for each of torch's threads.

    Small batches on one core stay in its cache and never wait for another core, which beats splitting large ones.
    The work must not touch an accelerator: MPS is not safe to use from several threads.
    """
    n_threads, begun = torch.get_num_threads(), deque[Future[Done]]()
    n_workers = min(n_threads, MOST_THREADS)
    pool = ThreadPoolExecutor(n_workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for batch in batches:
            begun.append(pool.submit(work, batch))
            if len(begun) > BATCHES_AHEAD * n_workers:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)
