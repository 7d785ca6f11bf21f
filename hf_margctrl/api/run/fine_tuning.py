"""A pretrained model made ready to fine-tune: whole, through adapters, or in its top blocks."""

import copy
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from hf_margctrl.api.run.starting_head import fitted_head
from hf_margctrl.data.batches import Rows
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.models.activations import ActivationCache
from hf_margctrl.models.blocks import accept_block_inputs, find_cut, train_above
from hf_margctrl.models.frozen import cached_features, make_pass_through
from hf_margctrl.models.heads import head_name, set_head
from hf_margctrl.models.inference import visiting
from hf_margctrl.models.lora import with_lora
from hf_margctrl.models.pooling import adds_block, pool, pooling_block


class FineTuning:
    """It changes `model`, which stays on the CPU, and of which every run then gets a copy.

    For a fitted head, any new layers between the backbone and the head pass their input through, and stay fixed.
    """

    def __init__(
        self,
        model: Any,
        fresh_modules: Collection[str],
        splits: Mapping[str, Rows],
        device: torch.device,
        *,
        fits_head: bool,
        pooling: str | None,
        n_blocks: int | None,
        may_cache: bool,
        before_pass: Callable[[int], None] = lambda n_rows: None,
    ) -> None:
        self._model, self._fresh_modules, self._raw_splits = model, fresh_modules, splits
        self._device, self._fixed, has_block = device, [], adds_block(model.config, pooling)
        self._heads: dict[str, torch.Tensor] = {}
        if fits_head:
            passing = {*fresh_modules, *pool(model, pooling)} - {head_name(model)}
            for name in passing:
                make_pass_through(model.get_submodule(name))
            self._fixed = sorted(passing) + ([pooling_block(model)] if has_block else [])
            self._quieten_head()
        self._cache = None
        if n_blocks:
            cut = find_cut(model, splits["train"].batch([0, -1]), n_blocks, int(has_block))
            train_above(model, cut)
            if may_cache and (cache := ActivationCache(model, cut, splits["train"], device)).is_of_use(
                list(splits.values())
            ):
                self._cache = cache
                with visiting(model, device):
                    before_pass(0 if cache.is_begun else sum(map(len, splits.values())))
                accept_block_inputs(model, cut)

    @property
    def caches(self) -> bool:
        return self._cache is not None

    def rows(self, raw: Rows) -> Rows:
        """In the form that is quickest to train on."""
        return self._cache.rows(raw) if self._cache else raw

    @cached_property
    def splits(self) -> dict[str, Rows]:
        return {name: self.rows(rows) for name, rows in self._raw_splits.items()}

    def initial_features(self, rows: Rows) -> np.ndarray:
        with visiting(self._model, self._device):
            return cached_features(self._model, rows)

    def new_model(self, lora_rank: int | None) -> nn.Module:
        model = copy.deepcopy(self._model)
        adapted = with_lora(model, self._fresh_modules, lora_rank, self._fixed) if lora_rank else model
        for name in self._fixed:
            model.get_submodule(name).requires_grad_(False)
        return adapted

    def fit_head(self, model: nn.Module, balance: str, loss: ConfiguredLoss) -> None:
        if (key := f"{balance} {loss.config}") not in self._heads:
            self._heads[key] = fitted_head(
                self.splits["train"], self.initial_features, self._model, balance, loss, self._device
            )
        set_head(model, self._heads[key][:, :-1], self._heads[key][:, -1])

    def _quieten_head(self) -> None:
        """A fitted head reads small differences between large numbers, which dropout would drown."""
        kept = set(self._model.base_model.modules())
        kept -= {module for name in self._fixed for module in self._model.get_submodule(name).modules()}
        for module in self._model.modules():
            if isinstance(module, nn.Dropout) and module not in kept:
                module.p = 0.0
