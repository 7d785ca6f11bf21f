"""From a task's split to the rows that a model is given."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.modalities import Modality
from hf_margctrl.data.modalities.image_batches import ImageInputs
from hf_margctrl.data.task import Task


def rows_of(task: Task, split: str, processor: Any, *, max_length: int | None = None) -> Rows:
    """`processor` is the model's tokenizer or image processor."""
    labels, rows = task.labels(split), task.splits[split] if task.modality.columns else task.original(split)
    inputs = task.modality.batches(rows, processor, max_length)
    return Rows(inputs, np.arange(len(labels)), labels, task.attributes(split), task.label_names, task.units(split))


def rows_from(modality: Modality, inputs: list[dict[str, Any]], processor: Any, max_length: int | None = None) -> Rows:
    """Unlabelled rows, each given by the modality's `columns`, or for a table by its cells."""
    table = pa.Table.from_pylist(inputs)
    split = Dataset(table, fingerprint=uuid.uuid4().hex) if modality.columns else table  # or it would hash them
    return Rows(modality.batches(split, processor, max_length), np.arange(len(inputs)))


def cache_inputs(rows: Rows, device: torch.device) -> None:
    """Inputs that need decoding are decoded once, and no longer for each batch."""
    if isinstance(rows.inputs, ImageInputs):
        rows.inputs.cache(device)


def set_augmentation(rows: Rows, augment: bool) -> None:
    if isinstance(rows.inputs, ImageInputs):
        rows.inputs.augment = augment


def needs_loader_processes(rows: Rows) -> bool:
    return isinstance(rows.inputs, ImageInputs) and rows.inputs.needs_loader_processes
