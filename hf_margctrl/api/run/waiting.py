"""Saying how long a backbone's pass will take, before it starts."""

import logging
import time
from collections.abc import Collection

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.processes import n_processes
from hf_margctrl.models.inference import batch_size_for, logit_batches

logger = logging.getLogger(__name__)

LONG_SECONDS, ROWS_FOR_EACH_ONE_TIMED = 60, 10


def announce_pass(model: nn.Module, splits: Collection[Rows], n_rows: int, advice: str) -> None:
    """For so many of the splits' rows, by timing two batches on each core, of rows of a usual length."""
    rows = max(splits, key=len)
    device = next(model.parameters()).device
    n_timed = 2 * batch_size_for(rows, device) * (torch.get_num_threads() if device.type == "cpu" else 1)
    if n_rows < ROWS_FOR_EACH_ONE_TIMED * n_timed or len(rows) < n_timed:
        return
    lengths = np.zeros(len(rows)) if rows.lengths is None else rows.lengths
    usual = np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:n_timed]
    started = time.monotonic()
    n_done = sum(map(len, logit_batches(model, rows, usual)))
    seconds = (time.monotonic() - started) * n_rows / n_done / n_processes()
    if seconds >= LONG_SECONDS:
        minutes = round(seconds / 60)
        logger.info(
            "The backbone's pass over %s rows will take about %d minute%s, and is then cached.%s",
            *(f"{n_rows:,}", minutes, "s" * (minutes != 1), advice),
        )
