"""The one way to run a model over rows. A trainer brings its own batches, and everyone else gets them from threads."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, starmap

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Rows, Tensors, VectorInputs, in_batches, in_threads
from hf_margctrl.data.processes import local_rank, n_processes
from hf_margctrl.data.progress import progress
from hf_margctrl.data.row_cache import cached_rows, room_for
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import hardware
from hf_margctrl.models.arithmetic import arithmetic_for
from hf_margctrl.models.heads import find_head, head_of, headless, logits_of, outputs_and_features
from hf_margctrl.models.identity import identity_of

GPU_BATCH = 128
CPU_IMAGE_BATCH, CPU_SMALL_IMAGE_BATCH = 2, 4
CPU_TOKENS = 768  # of a batch: enough to keep a core busy, and few enough to stay in its cache
FEWEST_ROWS_SHARED = 17


def best_device() -> torch.device:
    """Under `accelerate launch`, this process's own."""
    device, rank = torch.accelerator.current_accelerator(check_available=True), local_rank()
    if device is None or hardware().use_cpu:
        return torch.device("cpu")
    return device if rank is None else torch.device(device.type, rank % torch.accelerator.device_count())


@contextmanager
def visiting(model: nn.Module, device: torch.device) -> Iterator[nn.Module]:
    """For a model that lives on the CPU, so as to leave the device to the one that is trained."""
    try:
        yield model.to(device)
    finally:
        model.cpu()


def cheapest_order(rows: Rows) -> np.ndarray:
    """Longest first: batches then need little padding, and a lack of memory shows at once."""
    lengths = rows.lengths
    return np.arange(len(rows)) if lengths is None else np.argsort(-lengths, kind="stable")


class ByRow:
    """Batches of values, put in their rows' places. Processes repeat rows to fill their last batch; each counts once.

    Room is made once, because a list of small arrays would pin the heap between each batch's large activations.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.columns: list[np.ndarray] = []

    def put(self, batch: Sequence[torch.Tensor]) -> None:
        """`batch` has the rows' numbers, and then their values for each column."""
        numbers, *values = (tensor.cpu().numpy() for tensor in batch)
        self.columns = self.columns or [
            room_for((self.n_rows, *column_values.shape[1:]), column_values.dtype) for column_values in values
        ]
        for column, column_values in zip(self.columns, values, strict=True):
            column[numbers] = column_values

    def fill(self, batches: Iterable[Sequence[torch.Tensor]], quiet: bool = False) -> list[np.ndarray]:
        with progress("Predicting", "row", total=self.n_rows, quiet=quiet) as bar:
            for batch in batches:
                self.put(batch)
                bar.update(len(batch[0]))
        return self.columns


@torch.no_grad()
def forward(model: nn.Module, inputs: Tensors, with_features: bool = False) -> list[torch.Tensor]:
    """A batch's logits in float32, and if asked what entered the head."""
    outputs, *features = outputs_and_features(model, inputs) if with_features else [model(**inputs)]
    return [tensor.flatten(1).float() for tensor in (logits_of(outputs), *features)]


def logit_batches(model: nn.Module, rows: Rows, order: np.ndarray, is_rounded: bool = False) -> Iterator[np.ndarray]:
    """The model's logits for `rows` in `order`, a batch at a time, on the device where it is.

    `is_rounded` has a processor compute in bf16. Whoever decides by such logits must `Recheck` them.
    """
    return (logits.numpy() for _, logits in _numbered_logits(model, rows, order, is_rounded))


def _numbered_logits(
    model: nn.Module, rows: Rows, order: np.ndarray, is_rounded: bool
) -> Iterator[Sequence[torch.Tensor]]:
    device = next(model.parameters(), torch.empty(0)).device  # a linear model without its head has none
    batches, size, arithmetic = batches_for(rows, order, device), len(order), arithmetic_for(model, device, is_rounded)
    model.eval()

    def fetch(batch: np.ndarray) -> tuple[np.ndarray, Tensors]:
        return batch, rows.inputs.fetch(rows.positions[batch])

    @torch.inference_mode()
    def run(batch: np.ndarray, fetched: Tensors) -> Sequence[torch.Tensor]:
        inputs = rows.finished(fetched, device)
        with arithmetic():
            return torch.tensor(batch), forward(model, inputs)[0].cpu()

    def halving(batch: np.ndarray, fetched: Tensors) -> Iterator[Sequence[torch.Tensor]]:
        nonlocal size
        if len(batch) <= size:
            try:
                yield run(batch, fetched)
                return
            except torch.OutOfMemoryError:
                if not (size := len(batch) // 2):
                    raise
        for part in in_batches(batch, size):
            yield from halving(*fetch(part))

    if device.type != "cpu":
        return chain.from_iterable(starmap(halving, in_threads(fetch, batches)))
    return in_threads(lambda batch: run(*fetch(batch)), batches)


def batches_for(rows: Rows, order: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """`order` has the longest rows first."""
    most, lengths = 1 if rows.inputs.is_changed_by_padding else hardware().batch_size or GPU_BATCH, rows.inputs.lengths
    if device.type != "cpu" or isinstance(rows.inputs, VectorInputs):
        yield from in_batches(order, most)
    elif lengths is None:
        yield from in_batches(order, min(most, CPU_SMALL_IMAGE_BATCH if rows.inputs.is_small else CPU_IMAGE_BATCH))
    else:
        most = min(most, math.ceil(len(order) / torch.get_num_threads()))  # so that a few rows use every core
        while len(order):
            size = min(most, math.ceil(CPU_TOKENS / max(lengths[rows.positions[order[0]]], 1)))
            yield order[:size]
            order = order[size:]


def cached_outputs(
    model: nn.Module, backbone: object, rows: Rows, kind: str = "features", is_rounded: bool = False
) -> np.ndarray:
    return outputs_on_demand(lambda: model, backbone, rows, kind, is_rounded)


def outputs_on_demand(
    load: Callable[[], nn.Module], backbone: object, rows: Rows, kind: str, is_rounded: bool = False
) -> np.ndarray:
    """The model is asked for only if the cache lacks a row."""
    order = cheapest_order(rows)
    keys = rows.inputs.content_keys()
    cached = cached_rows(
        kind,
        recipe_of(backbone, rows, is_rounded),
        [keys[position] for position in rows.positions[order]],
        lambda missing: logit_batches(load(), rows, order[missing], is_rounded),
    )
    return cached.copy(np.argsort(order))


def recipe_of(backbone: object, rows: Rows, is_rounded: bool) -> list[object]:
    """What names these outputs' folder in the cache. Each precision has its own."""
    return [backbone, rows.inputs.recipe(), *["bf16"] * is_rounded]


def predict_logits(model: nn.Module, rows: Rows, is_rounded: bool = False) -> np.ndarray:
    """Several processes share out the rows through the cache, and each gets them all."""
    if n_processes() > 1 and len(rows) >= FEWEST_ROWS_SHARED and not isinstance(rows.inputs, VectorInputs):
        return cached_outputs(model, identity_of(model), rows, "outputs", is_rounded)
    columns = ByRow(len(rows)).fill(_numbered_logits(model, rows, cheapest_order(rows), is_rounded))
    return columns[0] if columns else np.empty((0, 0), dtype=np.float32)


def logits_from(model: nn.Module, features: np.ndarray) -> np.ndarray:
    head = head_of(model).cpu().numpy()
    return np.asarray(features @ head[:, :-1].T + head[:, -1])


def head_reads_features(model: nn.Module, rows: Rows) -> bool:
    """Whether the logits come from one linear layer, judged by the first row."""
    first = np.arange(1)
    (logits,) = logit_batches(model, rows, first)
    try:
        with headless(model):
            (features,) = logit_batches(model, rows, first)
    except (InputError, RuntimeError):  # it has no such layer, or cannot run without it
        return False
    fits = features.shape[1] == find_head(model).weight[0].numel()
    return fits and np.allclose(logits_from(model, features), logits, atol=1e-2)
