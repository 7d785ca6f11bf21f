"""Saying how long a backbone's pass will take, before it starts."""

import logging
import time
from collections.abc import Collection
from itertools import islice

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.processes import n_processes
from hf_margctrl.models.inference import batches_for, logit_batches

logger = logging.getLogger(__name__)

LONG_SECONDS, ROWS_FOR_EACH_ONE_TIMED = 60, 10


def announce_pass(model: nn.Module, splits: Collection[Rows], n_rows: int, is_rounded: bool, advice: str) -> None:
    """For so many of the splits' rows, by timing two batches on each core, of rows of a usual length."""
    if not n_rows:
        return
    rows, device = max(splits, key=len), next(model.parameters()).device
    lengths = np.zeros(len(rows)) if rows.lengths is None else rows.lengths
    batches = batches_for(rows, np.argsort(np.abs(lengths - lengths.mean()), kind="stable"), device)
    usual = np.concatenate(list(islice(batches, 2 * (torch.get_num_threads() if device.type == "cpu" else 1))))
    if n_rows < ROWS_FOR_EACH_ONE_TIMED * len(usual):
        return
    for _ in range(2):  # the first also lays out the weights
        started = time.monotonic()
        n_done = sum(map(len, logit_batches(model, rows, usual, is_rounded)))
        if (seconds := (time.monotonic() - started) * n_rows / n_done / n_processes()) < LONG_SECONDS:
            return
    minutes = round(seconds / 60)
    logger.info(
        "The backbone's pass over %s rows will take about %d minute%s, and is then cached.%s",
        *(f"{n_rows:,}", minutes, "s" * (minutes != 1), advice),
    )
