"""From a task's split to the rows that a model is given."""

from typing import Any

import numpy as np

from hf_margctrl.data.batches import Inputs, Rows, VectorInputs
from hf_margctrl.data.modalities.bitmaps import image_inputs
from hf_margctrl.data.modalities.image import ImagePreprocessing
from hf_margctrl.data.modalities.text import TextInputs
from hf_margctrl.data.modalities.video import VideoInputs
from hf_margctrl.data.task import Task

DEFAULT_MAX_LENGTH = 512


def rows_of(task: Task, split: str, processor: Any, *, max_length: int | None = None) -> Rows:
    """`processor` is the model's tokenizer or image processor."""
    labels = np.array(task.splits[split].with_format("arrow")["label"][:], dtype=np.int64)
    inputs = _inputs_of(task, split, processor, max_length)
    return Rows(inputs, np.arange(len(labels)), labels, task.attributes(split), task.label_names)


def _inputs_of(task: Task, split: str, processor: Any, max_length: int | None) -> Inputs:
    rows = task.splits[split]
    if task.kind == "image":
        return image_inputs(rows, ImagePreprocessing(processor))
    if task.kind == "video":
        return VideoInputs(rows, processor)
    if task.kind == "text":
        return TextInputs(rows, processor, min(max_length or DEFAULT_MAX_LENGTH, processor.model_max_length))
    vectors = rows.select_columns("inputs").with_format("arrow")[:]["inputs"].combine_chunks().flatten()
    return VectorInputs(np.array(vectors).reshape(len(rows), -1))
