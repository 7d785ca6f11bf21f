"""The whole-model trials of a search. Each is a stored stage, so a stopped run does not repeat it."""

import copy
import json
import logging
import time
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from transformers import DefaultFlowCallback, PrinterCallback, ProgressCallback

from hf_margctrl.data.batches import Rows
from hf_margctrl.methods.choice import choose
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.sides import NEITHER
from hf_margctrl.models.adapters import is_adapter
from hf_margctrl.shortcuts.heads import head_on_training_rows, row_weights, title_of, values_in
from hf_margctrl.shortcuts.pool import Pool
from hf_margctrl.shortcuts.problem import TRAINING, VALIDATION
from hf_margctrl.shortcuts.search import Search
from hf_margctrl.shortcuts.trials import Trial
from hf_margctrl.shortcuts.verdict import CUE_COLUMN
from hf_margctrl.trainers.auto.materials import Materials
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.companion import copy_of, optimiser_like
from hf_margctrl.trainers.methods.stages import show_and_save_like, stored_or_trained
from hf_margctrl.trainers.support.selection import changing_tensors
from hf_margctrl.trainers.support.trackers import PassesLogsOn, is_tracker

logger = logging.getLogger(__name__)

WEIGHT_PREFIX = "weight:"
TIMES_THE_RATE = (1.0, 3.0, 0.3)
MARGIN_LOSSES = ("sd", "sigma-damp", "marg-log", "sigma-stitch")
Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Recipe:
    loss: str = "erm"
    method: str | None = None
    balance: str = "none"
    times_the_rate: float = 1.0
    strength: float = field(default=1.0, repr=False)  # of the adjustment; a stage's key has it in its model's head

    @property
    def title(self) -> str:
        details = ["class-balanced"] * (self.balance == "class")
        details += [f"at {self.times_the_rate:g} times the learning rate"] * (self.times_the_rate != 1)
        return ", ".join([choose(self.loss, self.method).title, *details])


@dataclass(frozen=True)
class Trained:
    weights: Weights
    step: int
    curves: dict[str, Any]


def train_whole_models(parent: Any, search: Search, materials: Materials) -> dict[Trial, Trained]:
    """They join the search's trials, and may become its best and its reference. Returns those that did."""
    problem, config = search.problem, parent.method_config
    is_asked_for = bool(config.rounds or config.minutes or is_adapter(parent.model))
    if problem.is_repair and not _repair_needs_more(search, is_asked_for):
        return {}
    # Features that are trained may do what the initial ones could not.
    doubtful = None if search.cure else next((left for left in search.left if left.trial), None)
    cured = doubtful.trial if doubtful else search.cured
    rounds, trained, began = (
        rounds_of_recipes(parent.balance, bool(cured), problem.is_repair),
        dict[Trial, Trained](),
        time.monotonic(),
    )
    for number, recipes in enumerate(rounds[: config.rounds or (None if config.minutes else 1)]):
        if number and not search.budget.has_time((time.monotonic() - began) / number):
            break
        for recipe in recipes:
            trained |= _trials_of(parent, materials, recipe, cured if recipe.method else None, search)
    search.choose_among_whole_models(list(trained), doubtful)
    return {trial: trained[trial] for trial in (search.best, search.reference) if trial in trained}


def rounds_of_recipes(balance: str, has_cure: bool, repairs: bool) -> list[list[Recipe]]:
    """ERM and a candidate, the likeliest first. A repair has the given model in ERM's place."""
    balances = (balance, "none" if balance == "class" else "class")
    plain = [Recipe(balance=chosen, times_the_rate=times) for times, chosen in product(TIMES_THE_RATE, balances)]
    cured = [Recipe(loss, "logit-adjustment") for loss in ("erm", *MARGIN_LOSSES)]
    others = cured if has_cure else [Recipe(loss, balance=balance) for loss in MARGIN_LOSSES]
    others = [replace(other, times_the_rate=times) for times, other in product(TIMES_THE_RATE, others)]
    return [[other] if repairs else [erm, other] for erm, other in zip(plain, others, strict=False)]


def _repair_needs_more(search: Search, is_asked_for: bool) -> bool:
    """Whether a shortcut does harm that the head has left, and the data holds a whole model to all its classes."""
    if not search.cured or not (is_asked_for or search.has_harm_left()):
        return False
    if len(np.unique(search.problem.labels)) < search.problem.n_classes:
        logger.info("The data lacks some of the model's classes, so only its head is changed, which keeps them.")
        return False
    return True


def _trials_of(
    parent: Any, materials: Materials, recipe: Recipe, cured: Trial | None, search: Search
) -> dict[Trial, Trained]:
    """`cured` is the head whose cure it follows. A repair also tries the weights halfway there."""
    pool, setting = (cured.pool, cured.setting) if cured else (search.plain.pool, search.plain.setting)
    name = recipe.title + (f": {title_of(setting, pool)}" if cured else "")
    logger.info("Trial: %s", name)
    held_out, initial = np.flatnonzero(pool.roles == VALIDATION), weights_of(parent.model)
    judged = _rows_of(pool, held_out, parent, materials)
    if cured:
        start = parent.with_head(head_on_training_rows(cured)) if materials.starts_fitted and cured.fit else {}
        with parent.using(start):
            rows = _training_rows(cured, parent, materials), _with_sides(judged, held_out, cured, parent)
            trained = train_recipe(parent, replace(recipe, strength=setting.strength), *rows, "worst-group")
    else:
        trained = train_recipe(parent, recipe, replace(parent.train_rows, attributes=None), judged, parent.select)
    steps = (
        {f"Halfway to: {name}": replace(trained, weights=halfway(initial, trained.weights))}
        if materials.repairs
        else {}
    )
    trials = {}
    for title, step in (steps | {name: trained}).items():
        logits = np.zeros((len(pool.labels), search.problem.n_classes), dtype=np.float32)
        with parent.using(step.weights):
            logits[held_out] = parent.logits(judged)
        is_reference = recipe.loss == "erm" and not cured
        trials[Trial.of(title, pool, setting, logits, is_reference=is_reference, is_whole=True)] = step
    return trials


def _rows_of(pool: Pool, rows: np.ndarray, parent: Any, materials: Materials) -> Rows:
    """The trainer's own, where nothing in them has changed."""
    for role, given in ((TRAINING, parent.train_rows), (VALIDATION, parent.refit_validation)):
        if not pool.removed and np.array_equal(rows, np.flatnonzero((pool.roles == role) & ~pool.is_copy)):
            return given
    assert materials.rows_of
    made = materials.rows_of(pool.inputs(rows), pool.removed)
    return replace(made, labels=pool.labels[rows], label_names=parent.train_rows.label_names)


def _training_rows(cured: Trial, parent: Any, materials: Materials) -> Rows:
    """A row comes as often as it is weighted, and its attribute is what the loss is adjusted for."""
    pool = cured.pool
    weights = row_weights(pool, cured.setting) * (pool.roles != VALIDATION)
    rows = np.flatnonzero(weights)
    adjusted = cured.setting.cure.adjusted
    if pool.problem.sample.is_pairs:
        sides = [attribute.names[pool.origins] for attribute in adjusted] or [np.full(len(weights), NEITHER)]
        columns = {f"{CUE_COLUMN} {number}": side[rows] for number, side in enumerate(sides, 1)}
    else:
        columns = {CUE_COLUMN: codes_of(0 * pool.labels, *(values_in(pool, each) for each in adjusted))[rows]}
    made = replace(_rows_of(pool, rows, parent, materials), attributes=Attributes.from_columns(columns))
    repeats = np.round(weights[rows] / weights[rows].min()).astype(int)
    return made.select(np.arange(len(rows)).repeat(repeats)) if repeats.max() > 1 else made


def _with_sides(judged: Rows, rows: np.ndarray, cured: Trial, parent: Any) -> Rows:
    """By the average, a trial would stop where it leans on the cue the most."""
    pool = cured.pool
    if parent.refit_validation.attributes and not pool.copies:
        return replace(judged, attributes=parent.refit_validation.attributes)
    sides = [attribute.is_against[pool.origins] & ~pool.is_copy for attribute in cured.setting.cure.adjusted]
    is_against = np.any([pool.is_against, *sides], axis=0)
    return replace(judged, attributes=Attributes.from_columns({CUE_COLUMN: is_against[rows]}))


def train_recipe(parent: GroupTrainer, recipe: Recipe, train: Rows, validation: Rows, select: str) -> Trained:
    """Train a copy of the parent's model with the parent's arguments, and keep its best weights by `select`."""
    arguments = copy.copy(parent.args)
    vars(arguments).update(
        push_to_hub=False, report_to=[], learning_rate=parent.args.learning_rate * recipe.times_the_rate
    )
    if arguments.metric_for_best_model and arguments.load_best_model_at_end:
        arguments.metric_for_best_model = "loss"  # which makes the trainer follow `select`
    optimiser = parent.optimizer_cls_and_kwargs or (parent.optimizer and optimiser_like(parent.optimizer))
    if optimiser and "lr" in optimiser[1]:
        optimiser = optimiser[0], optimiser[1] | {"lr": optimiser[1]["lr"] * recipe.times_the_rate}
    choice = choose(recipe.loss, recipe.method)
    trainer = choice.method.trainer_class()(
        model=copy_of(parent.model),
        args=arguments,
        train_dataset=train,
        eval_dataset=validation,
        optimizer_cls_and_kwargs=optimiser,
        compute_metrics=parent.compute_metrics,
        preprocess_logits_for_metrics=parent.preprocess_logits_for_metrics,
        balance=recipe.balance,
        select=select,
        **choice.configs({"strength": recipe.strength}),
    )
    trainer.lr_drops = parent.lr_drops
    show_and_save_like(parent, trainer, recipe.title)
    _share_users_callbacks(parent, trainer)
    trainer.add_callback(PassesLogsOn(parent, recipe.title))
    patience = getattr(parent.checkpointed.get("best"), "patience", None)
    trainer.keep_best_weights(patience=patience)
    groups = [rows.attributes and rows.attributes.members.tolist() for rows in (train, validation)]
    purpose = [recipe, select, patience, list(parent.lr_drops), arguments.eval_strategy, arguments.eval_steps, groups]
    stored = stored_or_trained(trainer, parent.args.output_dir, purpose, [train, validation], _read)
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
    return {name: (start[name] + last) / 2 if last.is_floating_point() else last for name, last in end.items()}


def _read(trainer: GroupTrainer) -> dict[str, np.ndarray]:
    weights = {
        WEIGHT_PREFIX + name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy()
        for name, tensor in weights_of(trainer.model).items()
    }
    return weights | {
        "step": np.array(trainer.describe_run()["selection"]["step"]),
        "curves": np.frombuffer(json.dumps(trainer.history.curves).encode(), np.uint8),
    }


def _share_users_callbacks(parent: GroupTrainer, trainer: GroupTrainer) -> None:
    present = {type(callback) for callback in trainer.callback_handler.callbacks}
    for callback in parent.callback_handler.callbacks:
        is_ours = type(callback).__module__.startswith("hf_margctrl.") or is_tracker(callback)
        if not is_ours and type(callback) not in present | {DefaultFlowCallback, PrinterCallback, ProgressCallback}:
            # Transformers' own, such as early stopping, count as they go, so each trial needs a new one.
            is_stock = type(callback).__module__.startswith("transformers.")
            trainer.add_callback(copy.copy(callback) if is_stock else callback)
