"""All the work that runs on one dataset and backbone share: reading, decoding, and frozen features."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from torch import nn
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from hf_margctrl.api.run.fine_tuning import FineTuning
from hf_margctrl.api.run.waiting import announce_pass
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.rows import cache_inputs, rows_of
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.declaration import Regime
from hf_margctrl.methods.margin import ERMConfig
from hf_margctrl.metrics.cells import ANSWERS
from hf_margctrl.models.adapters import merged
from hf_margctrl.models.arithmetic import may_round
from hf_margctrl.models.blocks import find_cut, restore_forward
from hf_margctrl.models.building import Blueprint
from hf_margctrl.models.frozen import FrozenBackbone
from hf_margctrl.models.identity import weights_digest
from hf_margctrl.models.inference import head_reads_features
from hf_margctrl.models.lora import with_lora
from hf_margctrl.models.pooling import holds_pooling, pool
from hf_margctrl.models.rewards import start_comparing, stop_comparing


@dataclass
class Prepared:
    """Making one is quick and finds bad input. The long work starts when `splits` is first read."""

    task: Task
    blueprint: Blueprint
    device: torch.device
    mode: Literal["full", "frozen", "lora", "layers"] = "full"
    lora_rank: int = 16
    train_layers: int | None = None
    image_size: int | None = None
    max_length: int | None = None
    fast_path: bool = True
    keeps_head: bool = False  # the blueprint's, in place of a new one
    fits_head: bool = False  # before fine-tuning, where the model allows it
    reads_raw_inputs: bool = False  # so that no cache of activations can serve
    keeps_architecture: bool = False  # as an adapter must, which cannot add a block to its base
    is_shortened: bool = False  # to some of its blocks, whose first token no longer sums up the text
    advice: str = ""  # on how a long pass could be shorter

    def __post_init__(self) -> None:
        _hide_bars_for_loading_and_saving()
        if not (self.blueprint.pretrained or self.keeps_head) and self.mode != "full":
            raise InputError(
                f"The model {self.blueprint.name!r} is trained from scratch, so it has no backbone to freeze or adapt. "
                "Leave out --freeze_backbone, --train_layers and --lora, or choose a pretrained --model."
            )
        processor = self.first_processor = self.blueprint.processor
        if not self.keeps_head:
            self.max_length = self.max_length or self.task.modality.default_max_length
        self.task.modality.adapt_processor(processor, self.max_length)
        self.raw_splits = {
            name: rows_of(self.task, name, processor, max_length=self.max_length) for name in self.task.splits
        }
        self.task.notes += self.raw_splits["train"].inputs.check(self.blueprint.name, self.task.modality.default_model)
        labels = self.raw_splits["train"].known_labels
        self.class_names = list(ANSWERS if self.task.is_multi_label else self.task.label_names)  # of the loss
        self.class_sizes = np.bincount(labels[labels >= 0], minlength=len(self.class_names)).tolist()
        self.class_sizes = [len(labels)] if self.task.is_pairs else self.class_sizes
        set_seed(0)  # a frozen backbone's cache must not depend on the run's seed
        self.example_model, self._fresh_modules = self._build()
        is_given = self.blueprint.pretrained or self.keeps_head
        self.weights = weights_digest(self.example_model) if is_given else self.blueprint.name  # that a run begins with
        with self._explaining_misfit(), torch.no_grad():
            self.example_model.eval()(**self.raw_splits["train"].batch([0]))
        if self.train_layers:  # refuses too many
            find_cut(self.example_model, self.raw_splits["train"].batch([0, -1]), self.train_layers)
        self._settle_head()

    def _build(self) -> tuple[nn.Module, list[str]]:
        model, fresh_modules = self.blueprint.build()
        if self.task.is_pairs:
            start_comparing(model)
        return model, fresh_modules

    def _settle_head(self) -> None:
        """Whether it is fitted first, and what it reads."""
        blueprint, is_frozen = self.blueprint, self.mode == "frozen"
        has_new_head = blueprint.pretrained and not self.keeps_head
        self.fits_head &= has_new_head and not is_frozen
        self.fits_head = self.fits_head and head_reads_features(self.example_model, self.raw_splits["train"])
        pooling = "mean" if self.is_shortened else blueprint.pooling
        if is_frozen and not holds_pooling(blueprint.config, pooling):
            raise InputError(
                f"{blueprint.name!r} is read by its {pooling} tokens, which no stock classifier of its "
                f"architecture can "
                "do. Adapt it with --lora or --train_layers, or give its embeddings as a column of vectors."
            )
        is_read_so = (self.fits_head or (has_new_head and is_frozen)) and not self.keeps_architecture
        self.pooling = pooling if is_read_so and holds_pooling(blueprint.config, pooling) else None

    @property
    def regime(self) -> Regime:
        if self.mode == "frozen":
            return "head"
        if not self.blueprint.pretrained:
            return "scratch"
        return self.task.modality.regime

    @cached_property
    def frozen(self) -> FrozenBackbone:
        passing = [*self._fresh_modules, *pool(self.example_model, self.pooling)]
        return FrozenBackbone(self.example_model.to(self.device), passing, self.raw_splits, self._announce_pass)

    @property
    def is_rounded(self) -> bool:
        """Whether heads are fitted on features that were computed in bf16."""
        return (self.mode == "frozen" or self.keeps_head) and may_round(self.example_model)

    @cached_property
    def fine_tuning(self) -> FineTuning | None:
        """None where each run builds its model afresh."""
        if not (self.fits_head or self.train_layers):
            return None
        return FineTuning(
            self.example_model,
            self._fresh_modules,
            self.raw_splits,
            self.device,
            fits_head=self.fits_head,
            pooling=self.pooling,
            n_blocks=self.train_layers,
            may_cache=self.fast_path and not self.reads_raw_inputs and self.task.modality.caches_activations,
            before_pass=self._announce_pass,
        )

    def _announce_pass(self, n_rows: int, is_rounded: bool = False) -> None:
        announce_pass(self.example_model, self.raw_splits.values(), n_rows, is_rounded, self.advice)

    @cached_property
    def splits(self) -> dict[str, Rows]:
        """What the models of `new_model` take."""
        if self.mode == "frozen":
            return self.frozen.splits
        if self.fine_tuning and self.fine_tuning.caches:
            return self.fine_tuning.splits
        for rows in self.raw_splits.values() if self.fast_path else ():
            cache_inputs(rows, self.device)
        return self.raw_splits

    def rows(self, raw: Rows) -> Rows:
        """Any rows, in the form of `splits`."""
        if self.mode == "frozen":
            return self.frozen.rows(raw)
        return self.fine_tuning.rows(raw) if self.fine_tuning else raw

    def read_with(self, processor: Any) -> None:
        """From here on, rows are read by a processor from which some cues have been removed."""
        self.blueprint.processor = processor
        self.raw_splits = {
            name: rows_of(self.task, name, processor, max_length=self.max_length) for name in self.task.splits
        }
        self.splits = {name: self.rows(rows) for name, rows in self.raw_splits.items()}

    def new_model(self, seed: int, balance: str = "none", loss: ConfiguredLoss | None = None) -> nn.Module:
        """The model to train: with a frozen backbone, its head alone. A head is fitted first by the run's own loss."""
        frozen, fine_tuning = self.frozen if self.mode == "frozen" else None, self.fine_tuning
        set_seed(seed)
        if frozen:
            return frozen.own_head() if self.keeps_head else frozen.new_head()
        if fine_tuning:
            model = fine_tuning.new_model(self.lora_rank if self.mode == "lora" else None)
            if self.fits_head:
                fine_tuning.fit_head(model, balance, loss or ConfiguredLoss(ERMConfig(), None))
            return model
        model, fresh_modules = self._build()
        return with_lora(model, fresh_modules, self.lora_rank) if self.mode == "lora" else model

    def whole_model(self, trained: Any) -> nn.Module:
        """A trained model as users load it: joined to its frozen backbone, or with its adapters merged."""
        if self.mode == "frozen":
            trained = self.frozen.with_head(trained)
        model = merged(trained) if self.mode == "lora" else trained
        restore_forward(model)
        stop_comparing(model)
        return model

    def describe(self) -> dict[str, Any]:
        """The `model` and `dataset` entries of `results.json`."""
        blueprint = self.blueprint
        model = {
            "name": blueprint.hub_id or Path(blueprint.name).resolve().name,
            "hub_id": blueprint.hub_id,
            "revision": blueprint.revision,
            "mode": self.mode,
            **({"train_layers": self.train_layers} if self.train_layers else {}),
            "pipeline_tag": self.task.modality.pipeline_tag if blueprint.pretrained else None,
        }
        unread = set(getattr(blueprint.processor, "unread", ()))
        dataset = self.task.describe() | {"input_names": [name for name in self.task.input_names if name not in unread]}
        return {"model": model, "dataset": dataset}

    @contextmanager
    def _explaining_misfit(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, AssertionError) as error:
            if not self.image_size or isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.blueprint.name!r} does not take images of {self.image_size} pixels "
                f"({str(error).splitlines()[0]}). Leave out --image_size, or choose a convolutional model."
            ) from error


def _hide_bars_for_loading_and_saving() -> None:
    """Transformers shows one for each checkpoint. Its switch also hides those of downloads, which are wanted."""
    if not are_progress_bars_disabled():
        disable_progress_bar()
        enable_progress_bars()
