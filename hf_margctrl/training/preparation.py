"""All the work that runs on one dataset and backbone share: reading, decoding, and frozen features."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from torch import nn
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities.image import ImageInputs
from hf_margctrl.data.rows import rows_of
from hf_margctrl.errors import InputError
from hf_margctrl.methods.declaration import Regime
from hf_margctrl.models.building import blueprint_for
from hf_margctrl.models.frozen import FrozenBackbone
from hf_margctrl.models.lora import with_lora
from hf_margctrl.report.terminal import printable

logger = logging.getLogger(__name__)


class Prepared:
    """Making one is quick and finds bad input. The long work starts when `splits` is first read.

    `settings` has the fields of both `DataSettings` and `TrainingSettings`.
    """

    def __init__(self, settings: Any, device: torch.device) -> None:
        self.settings, self.device = settings, device
        _hide_bars_for_loading_and_saving()
        self.task = load_task(**settings.data_keywords())
        for line in [*self.task.notes, *(f"Warning: {warning}" for warning in self.task.warnings)]:
            logger.info(printable(line))
        self.blueprint = blueprint_for(
            self.task, settings.model, image_size=settings.image_size, trust_remote_code=settings.trust_remote_code
        )
        if not self.blueprint.pretrained and (settings.lora or settings.freeze_backbone):
            raise InputError(
                f"The model {self.blueprint.name!r} is trained from scratch, so it has no backbone to freeze or adapt. "
                "Leave out --freeze_backbone and --lora, or choose a pretrained --model."
            )
        if self.task.kind == "text" and settings.max_length:
            # Saved with the tokenizer, so that the trained model goes on cutting text where training did.
            tokenizer = self.blueprint.processor
            tokenizer.model_max_length = min(tokenizer.model_max_length, settings.max_length)
        self.raw_splits = {
            name: rows_of(self.task, name, self.blueprint.processor, max_length=settings.max_length)
            for name in self.task.splits
        }
        self.class_sizes = np.bincount(
            self.raw_splits["train"].known_labels, minlength=len(self.task.label_names)
        ).tolist()
        set_seed(0)  # a frozen backbone's cache must not depend on the run's seed
        self.example_model, self._fresh_modules = self.blueprint.build()
        with self._explaining_misfit(), torch.no_grad():
            self.example_model.eval()(**self.raw_splits["train"].batch([0]))

    @property
    def regime(self) -> Regime:
        if self.settings.freeze_backbone:
            return "head"
        if not self.blueprint.pretrained:
            return "scratch"
        return "text" if self.task.kind == "text" else "image"

    @property
    def mode(self) -> str:
        return "frozen" if self.settings.freeze_backbone else "lora" if self.settings.lora else "full"

    @cached_property
    def frozen(self) -> FrozenBackbone:
        return FrozenBackbone(self.example_model.to(self.device), self._fresh_modules, self.raw_splits)

    @cached_property
    def splits(self) -> dict[str, Rows]:
        """What the models of `new_model` take."""
        if self.settings.freeze_backbone:
            return self.frozen.splits
        for rows in self.raw_splits.values():
            if isinstance(rows.inputs, ImageInputs) and self.settings.fast_path:
                rows.inputs.cache(self.device)
        return self.raw_splits

    def new_model(self, seed: int) -> nn.Module:
        """The model to train: with a frozen backbone, its head alone."""
        frozen = self.frozen if self.settings.freeze_backbone else None
        set_seed(seed)
        if frozen:
            return frozen.new_head()
        model, fresh_modules = self.blueprint.build()
        return with_lora(model, fresh_modules, self.settings.lora_rank) if self.settings.lora else model

    def whole_model(self, trained: Any) -> nn.Module:
        """A trained model as users load it: joined to its frozen backbone, or with its adapters merged."""
        if self.settings.freeze_backbone:
            return self.frozen.with_head(trained)
        return trained.merge_and_unload() if self.settings.lora else trained

    @contextmanager
    def _explaining_misfit(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, AssertionError) as error:
            if not self.settings.image_size or isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.blueprint.name!r} does not take images of {self.settings.image_size} pixels "
                f"({str(error).splitlines()[0]}). Leave out --image_size, or choose a convolutional model."
            ) from error


def _hide_bars_for_loading_and_saving() -> None:
    """Transformers shows one for each checkpoint. Its switch also hides those of downloads, which are wanted."""
    if not are_progress_bars_disabled():
        disable_progress_bar()
        enable_progress_bars()
