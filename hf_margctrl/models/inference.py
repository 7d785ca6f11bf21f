"""Running a model over rows, outside any Trainer."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from tqdm.auto import tqdm

from hf_margctrl.data.batches import Rows, in_threads
from hf_margctrl.errors import InputError
from hf_margctrl.models.heads import find_head, headless, logits_of

GPU_BATCH = 128
CPU_IMAGE_BATCH = 2
CPU_TEXT_BATCH = 16
MOST_BYTES_IN_MEMORY = 1 << 30


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def cheapest_order(rows: Rows) -> np.ndarray:
    """Longest first: batches then need little padding, and a lack of memory shows at once."""
    lengths = rows.lengths
    return np.arange(len(rows)) if lengths is None else np.argsort(-lengths, kind="stable")


def logit_batches(model: nn.Module, rows: Rows, order: np.ndarray) -> Iterator[np.ndarray]:
    """The model's float32 logits for `rows` in `order`, a batch at a time, on the device where it is."""
    device = next(model.parameters(), torch.empty(0)).device  # a linear model without its head has none
    model.eval()

    def run(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return logits_of(model(**rows.batch(batch, device))).flatten(1).float().cpu().numpy()

    if device.type != "cpu":
        return in_threads(run, order, GPU_BATCH, most_threads=4)
    return in_threads(run, order, CPU_IMAGE_BATCH if rows.inputs.lengths is None else CPU_TEXT_BATCH)


def predict_logits(model: nn.Module, rows: Rows) -> np.ndarray:
    order, logits, done = cheapest_order(rows), np.empty((0, 0), dtype=np.float32), 0
    with tqdm(total=len(rows), desc="Predicting", unit="row", leave=False, delay=1) as progress:
        for batch in logit_batches(model, rows, order):
            if not done:
                logits = _room_for(len(rows), batch.shape[1])
            logits[order[done : done + len(batch)]] = batch
            done += len(batch)
            progress.update(len(batch))
    return logits


def predict_features(model: nn.Module, rows: Rows) -> np.ndarray:
    """What enters the head. Where `head_reads_features`, `logits_from` completes the forward pass."""
    with headless(model):
        return predict_logits(model, rows)


def logits_from(model: nn.Module, features: np.ndarray) -> np.ndarray:
    head = find_head(model)
    bias = 0 if head.bias is None else head.bias.detach().float().cpu().numpy()
    return np.asarray(features @ head.weight.detach().flatten(1).float().cpu().numpy().T + bias)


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


def _room_for(n_rows: int, width: int) -> np.ndarray:
    """The features of a large split go to a file that vanishes with the array."""
    if 4 * n_rows * width <= MOST_BYTES_IN_MEMORY:
        return np.empty((n_rows, width), dtype=np.float32)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype=np.float32, mode="w+", shape=(n_rows, width))
