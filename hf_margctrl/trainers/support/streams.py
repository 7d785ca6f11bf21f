"""Reading a dataset that can only be iterated, whether or not it tells its length."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from transformers.trainer_utils import has_length


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) or not has_length(dataset)


def one_pass(stream: Any, *, training: bool = False) -> Iterator[Any]:
    """As in `Trainer`, an epoch ends at the stream's length, and an evaluation where the stream does."""
    # Of a copy, because a stream may count its epochs.
    examples = iter(stream if isinstance(stream, Iterator) else copy.copy(stream))
    yield from islice(examples, len(stream) if training else None)


@contextmanager
def own_randomness(seed: int = 0) -> Iterator[None]:
    """A shuffle or a random transform is then the same in every process, and moves no generator of the training."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
