"""What enters the first trained block, cached, so that the frozen blocks see each row once."""

import copy
import logging
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from hf_margctrl.data.batches import Inputs, Rows, Tensors
from hf_margctrl.data.row_cache import CachedRows, cached_rows, folder_for
from hf_margctrl.files import cache_folder
from hf_margctrl.models.blocks import BLOCK_INPUTS, Cut, accept_block_inputs, block_inputs
from hf_margctrl.models.heads import headless
from hf_margctrl.models.identity import identity_of
from hf_margctrl.models.inference import forward, logit_batches, visiting

logger = logging.getLogger(__name__)

LENGTH_STEP = 32  # texts are stored padded to a multiple of it
SHARE_OF_FREE_DISK = 0.5
TOLERANCE = 0.02  # of the features' spread. Half precision moves them by about 0.001
LARGEST = float(np.finfo(np.float16).max)


class ActivationCache:
    """For an untrained `model` on the CPU, which is not changed."""

    def __init__(self, model: nn.Module, cut: Cut, example: Rows, device: torch.device) -> None:
        self._model, self._cut, self._example, self._device = model, cut, example, device
        self._below = block_inputs(copy.deepcopy(model), cut)
        self.row_shape = self._below(**example.batch([0])).shape[1:]
        with headless(model):
            self._identity = [identity_of(model), cut.block]

    @property
    def is_begun(self) -> bool:
        lengths = self._example.lengths
        width = 0 if lengths is None else LENGTH_STEP * math.ceil(lengths.min() / LENGTH_STEP)
        return folder_for("activations", self._recipe(self._example, width)).is_dir()

    def is_of_use(self, splits: list[Rows]) -> bool:
        """Whether the disk has room, and the top blocks alone give what the whole model does."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        sizes = (len(rows) * self.row_shape[0] if rows.lengths is None else rows.lengths.sum() for rows in splits)
        n_bytes = 2 * np.prod(self.row_shape[1:]) * sum(sizes)
        if not self.is_begun and n_bytes > SHARE_OF_FREE_DISK * shutil.disk_usage(cache_folder()).free:
            logger.warning("The frozen blocks run in every epoch: their output would take %.0f GB.", n_bytes / 1e9)
            return False
        if not self._gives_the_same():
            logger.info("The frozen blocks run in every epoch: this model's top blocks need more than their output.")
            return False
        return True

    def rows(self, raw: Rows) -> Rows:
        with visiting(self._below, self._device):
            return self._rows(raw)

    def _rows(self, raw: Rows) -> Rows:
        keys, lengths = raw.inputs.content_keys(), raw.inputs.lengths
        widths = np.zeros(len(keys), dtype=int) if lengths is None else -(-lengths // LENGTH_STEP) * LENGTH_STEP
        whole, stores, offsets = Rows(raw.inputs, np.arange(len(keys))), {}, np.empty_like(widths)
        for width in map(int, np.unique(widths)):
            of_width = np.flatnonzero(widths == width)
            of_width = of_width if lengths is None else of_width[np.argsort(-lengths[of_width], kind="stable")]
            offsets[of_width] = np.arange(len(of_width))
            stores[width] = cached_rows(
                "activations",
                self._recipe(raw, width),
                [keys[row] for row in of_width],
                lambda missing, of_width=of_width, width=width: self._computed(whole, of_width[missing], width),  # type: ignore[misc]
            )
        shapes = {name: tuple(value.shape[1:]) for name, value in raw.batch([0]).items()}
        return replace(raw, inputs=ActivationInputs(raw.inputs, stores, widths, offsets, shapes, self._cut.block))

    def _recipe(self, raw: Rows, width: int) -> Any:
        return [self._identity, raw.inputs.recipe(), width]

    def _computed(self, rows: Rows, order: np.ndarray, width: int) -> Iterator[np.ndarray]:
        done = 0
        for flat in logit_batches(self._below, rows, order):
            states = flat.clip(-LARGEST, LARGEST).astype(np.float16).reshape(len(flat), -1, *self.row_shape[1:])
            if width:
                is_real = rows.inputs.fetch(order[done : done + len(flat)])["attention_mask"].numpy().astype(bool)
                padded = np.zeros((len(flat), width, *self.row_shape[1:]), dtype=np.float16)
                padded[np.arange(width) < is_real.sum(axis=1, keepdims=True)] = states[is_real]
                states = padded
            done += len(flat)
            yield states

    def _gives_the_same(self) -> bool:
        """Tried on another number of rows than the cut was traced with and, for texts, on unequal lengths."""
        lengths, model = self._example.lengths, copy.deepcopy(self._model).eval()
        batch = self._example.batch(
            [0, -1, 0] if lengths is None else np.array([lengths.argmin(), lengths.argmax(), 0])
        )
        accept_block_inputs(model, self._cut)
        with headless(model), torch.no_grad():
            (wanted,), states = forward(model, batch), self._below(**batch).half().float()
            if lengths is None:
                batch = {name: torch.zeros_like(value) for name, value in batch.items()}
            try:
                (got,) = forward(model, batch | {BLOCK_INPUTS: states})
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
                return False
        return bool((got - wanted).abs().mean() <= TOLERANCE * wanted.std())


class ActivationInputs(Inputs):
    """A text keeps its tokens beside them, for its mask. Pixels are replaced by zeros that take no memory."""

    def __init__(
        self,
        raw: Inputs,
        stores: dict[int, CachedRows],
        widths: np.ndarray,
        offsets: np.ndarray,
        raw_shapes: dict[str, tuple[int, ...]],
        block: str,
    ) -> None:
        self._raw, self.lengths, self._raw_shapes, self._block = raw, raw.lengths, raw_shapes, block
        self._stores, self._widths, self._offsets = stores, widths, offsets

    def fetch(self, positions: np.ndarray) -> Tensors:
        if self.lengths is None:
            return {BLOCK_INPUTS: torch.from_numpy(self._stores[0][self._offsets[positions]])}
        batch = self._raw.fetch(positions)
        tokens = [self._stores[self._widths[row]][self._offsets[[row]]][0, : self.lengths[row]] for row in positions]
        states = torch.zeros(*batch["attention_mask"].shape, *tokens[0].shape[1:], dtype=torch.float16)
        states[batch["attention_mask"].bool()] = torch.from_numpy(np.concatenate(tokens))
        return batch | {BLOCK_INPUTS: states}

    def finish(self, batch: Tensors, noise: int | None) -> Tensors:
        states = batch[BLOCK_INPUTS].float()
        blanks = {name: states.new_zeros(()).expand(len(states), *shape) for name, shape in self._raw_shapes.items()}
        return blanks | batch | {BLOCK_INPUTS: states}

    def content_keys(self) -> list[bytes]:
        return self._raw.content_keys()

    def recipe(self) -> Any:
        return [self._raw.recipe(), self._block]
