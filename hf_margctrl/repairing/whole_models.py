"""The whole-model trials of a search. Each is a stored stage, so a stopped run does not repeat it."""

import copy
import json
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from transformers import DefaultFlowCallback, PrinterCallback, ProgressCallback

from hf_margctrl.data.batches import Rows
from hf_margctrl.methods.choice import choose
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.support.companion import copy_of, optimiser_like
from hf_margctrl.trainers.support.selection import changing_tensors
from hf_margctrl.trainers.support.stages import show_and_save_like, stored_or_trained
from hf_margctrl.trainers.support.trackers import PassesLogsOn, is_tracker

WEIGHT_PREFIX = "weight:"
TIMES_THE_RATE = (1.0, 3.0, 0.3)
Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Recipe:
    loss: str = "erm"
    method: str | None = None
    balance: str = "none"
    times_the_rate: float = 1.0
    is_dealt: bool = field(default=False, repr=False)  # a stage's key has this in its rows
    strength: float = field(default=1.0, repr=False)  # of the adjustment; and this in its model's head

    @property
    def title(self) -> str:
        details = ["class-balanced"] * (self.balance == "class")
        details += [f"at {self.times_the_rate:g} times the learning rate"] * (self.times_the_rate != 1)
        details += ["with the shortcut dealt at random"] * self.is_dealt
        return ", ".join([choose(self.loss, self.method).title, *details])


@dataclass(frozen=True)
class Trained:
    weights: Weights
    step: int
    curves: dict[str, Any]


def rounds_of_recipes(balance: str, has_cue: bool, can_deal: bool, repairs: bool) -> list[list[Recipe]]:
    """ERM and a rival, the likeliest first. A repair has the given model in ERM's place."""
    balances = (balance, "none" if balance == "class" else "class")
    plain = [Recipe(balance=own, times_the_rate=times) for times, own in product(TIMES_THE_RATE, balances)]
    adjusted = [Recipe(method="logit-adjustment", is_dealt=deals) for deals in [True] * can_deal + [False] * has_cue]
    rivals = adjusted if repairs else [*adjusted, *(Recipe(loss, balance=balance) for loss in ("sd", "sigma-damp"))][:2]
    rivals = [replace(rival, times_the_rate=times) for times, rival in product(TIMES_THE_RATE, rivals)]
    return [[rival] if repairs else [erm, rival] for erm, rival in zip(plain, rivals, strict=False)]


def train_recipe(owner: GroupTrainer, recipe: Recipe, train: Rows, validation: Rows, select: str) -> Trained:
    """Train a copy of the owner's model with the owner's arguments, and keep its best weights by `select`."""
    arguments = copy.copy(owner.args)
    vars(arguments).update(
        push_to_hub=False, report_to=[], learning_rate=owner.args.learning_rate * recipe.times_the_rate
    )
    if arguments.metric_for_best_model and arguments.load_best_model_at_end:
        arguments.metric_for_best_model = "loss"  # which makes the trainer follow `select`
    optimiser = owner.optimizer_cls_and_kwargs or (owner.optimizer and optimiser_like(owner.optimizer))
    if optimiser and "lr" in optimiser[1]:
        optimiser = optimiser[0], optimiser[1] | {"lr": optimiser[1]["lr"] * recipe.times_the_rate}
    choice = choose(recipe.loss, recipe.method)
    trainer = choice.method.trainer_class()(
        model=copy_of(owner.model),
        args=arguments,
        train_dataset=train,
        eval_dataset=validation,
        optimizer_cls_and_kwargs=optimiser,
        compute_metrics=owner.compute_metrics,
        preprocess_logits_for_metrics=owner.preprocess_logits_for_metrics,
        balance=recipe.balance,
        select=select,
        **choice.configs({"strength": recipe.strength}),
    )
    trainer.lr_drops = owner.lr_drops
    show_and_save_like(owner, trainer, recipe.title)
    _share_users_callbacks(owner, trainer)
    trainer.add_callback(PassesLogsOn(owner, recipe.title))
    patience = getattr(owner.checkpointed.get("best"), "patience", None)
    trainer.keep_best_weights(patience=patience)
    groups = [rows.attributes and rows.attributes.members.tolist() for rows in (train, validation)]
    purpose = [recipe, select, patience, list(owner.lr_drops), arguments.eval_strategy, arguments.eval_steps, groups]
    stored = stored_or_trained(trainer, owner.args.output_dir, purpose, [train, validation], _read)
    weights = {
        name.removeprefix(WEIGHT_PREFIX): torch.as_tensor(array)
        for name, array in stored.items()
        if name.startswith(WEIGHT_PREFIX)
    }
    return Trained(weights, stored["step"].item(), json.loads(stored["curves"].tobytes()))


def weights_of(model: torch.nn.Module) -> Weights:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in changing_tensors(model).items()}


def halfway(start: Weights, end: Weights) -> Weights:
    """Between a model and its fine-tuned self, much of what each knows is kept (Wortsman et al. 2022)."""
    return {name: (start[name] + own) / 2 if own.is_floating_point() else own for name, own in end.items()}


def _read(trainer: GroupTrainer) -> dict[str, np.ndarray]:
    weights = {
        WEIGHT_PREFIX + name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy()
        for name, tensor in weights_of(trainer.model).items()
    }
    return weights | {
        "step": np.array(trainer.describe_run()["selection"]["step"]),
        "curves": np.frombuffer(json.dumps(trainer.history.curves).encode(), np.uint8),
    }


def _share_users_callbacks(owner: GroupTrainer, trainer: GroupTrainer) -> None:
    present = {type(callback) for callback in trainer.callback_handler.callbacks}
    for callback in owner.callback_handler.callbacks:
        is_ours = type(callback).__module__.startswith("hf_margctrl.") or is_tracker(callback)
        if not is_ours and type(callback) not in present | {DefaultFlowCallback, PrinterCallback, ProgressCallback}:
            # Transformers' own, such as early stopping, count as they go, so each trial needs a new one.
            is_stock = type(callback).__module__.startswith("transformers.")
            trainer.add_callback(copy.copy(callback) if is_stock else callback)
