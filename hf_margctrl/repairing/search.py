"""The search behind `--loss auto` and `repair`: heads first, then whole models, and one choice among them all."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.data.row_cache import gathered, in_blocks
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.adapters import is_adapter
from hf_margctrl.models.heads import trains_features
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.repairing.choice import Decision, Judge, Trial, best_erm, decide, decide_repair
from hf_margctrl.repairing.findings import Findings
from hf_margctrl.repairing.head_search import GIVEN, HeadSearch
from hf_margctrl.repairing.inquiry import ROUNDS, Cues, Inquiry
from hf_margctrl.repairing.leads import Leads, Marked
from hf_margctrl.repairing.pool import Pool
from hf_margctrl.repairing.proof import Sides, doubt_about
from hf_margctrl.repairing.whole_models import (
    Recipe,
    Trained,
    Weights,
    halfway,
    rounds_of_recipes,
    train_recipe,
    weights_of,
)
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.support.stages import agreed

logger = logging.getLogger(__name__)

ROUNDS_OF_HEADS_BEFORE_FINE_TUNING = 16
EVEN_ENOUGH = 0.7
SECONDS_FOR_ANY_FIT = 3.0
HARM_WORTH_FINE_TUNING = 0.05
CUE_COLUMN = "inferred cue"


class Search:
    """`trainer` supplies the model, the rows and the arguments of every trial. Its model ends up as the winner."""

    decision: Decision
    shortcuts: Cues = ()  # the suspects that were named or proven, by whose groups the choice is made
    reference_mistakes = np.zeros(0, dtype=int)  # rows of the last verdict, in the reference's worst group, shuffled

    def __init__(self, trainer: RefitsHead, leads: Leads) -> None:
        self.trainer, self.leads, self._started = trainer, leads, time.monotonic()
        self._initial = weights_of(trainer.model)
        self.trained: dict[str, Trained] = {}
        splits = {"train": replace(trainer.train_rows, attributes=None), "validation": trainer.refit_validation}
        self.pool = Pool(*(replace(leads.splits.get(name, Marked(rows)), rows=rows) for name, rows in splits.items()))
        head = trainer.current_head().cpu().numpy()
        head = np.concatenate([-head, head]) / 2 if len(head) == 1 else head
        self.heads = HeadSearch(
            gathered((self.initial_features(part.rows) for part in self.pool.parts), len(self.pool.labels)),
            self.pool,
            len(head),
            start=head if leads.repairs else None,
            fit_bias=trainer.fits_bias,
            seed=trainer.args.seed,
            device=trainer.args.device,
        )
        self.inquiry = Inquiry(self.heads, leads)

    def run(self) -> None:
        model = self.trainer.model
        head_only = not trains_features(model)
        with _leaving_the_cores_to_torch():
            self._fit_heads(head_only)
        self.shortcuts = self.inquiry.proven()
        self.decision = self._decide(self.inquiry.eligible(), slice(None), needs_clear_win=True)
        for name in dict.fromkeys([self.decision.chosen.name, self.decision.erm.name]):
            self.heads.finish(name, self._deadline(0.5))
        if not head_only and (not self.leads.repairs or self._repair_needs_more()):
            self.decision = self._train_whole_models()
        self.reference = self._weights_of(self.decision.erm)
        model.load_state_dict(self._weights_of(self.decision.chosen), strict=False)
        self.trained = {name: own for name, own in self.trained.items() if name == self.decision.chosen.name}

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.inquiry, self.decision)

    def initial_features(self, rows: Rows) -> np.ndarray:
        if self.leads.cached_features:
            return self.leads.cached_features(rows)
        model, inputs = self.trainer.model, rows.inputs
        if isinstance(model, VectorClassifier) and not model.config.hidden_size and type(inputs) is VectorInputs:
            is_whole = np.array_equal(rows.positions, np.arange(len(inputs.vectors)))
            return inputs.vectors if is_whole else in_blocks(inputs.vectors.__getitem__, rows.positions)
        with self.using(self._initial):
            return self.trainer.logits_and_features(rows)[1]

    def on_validation(self, trial: Trial) -> np.ndarray:
        return trial.predictions[-len(self.pool.validation.rows) :]

    def held_out_predictions(self) -> dict[str, np.ndarray]:
        """By split, of the chosen head when it was fitted without the row. A whole model has no training rows'."""
        chosen, pool = self.decision.chosen, self.pool
        predictions = {"validation": self.on_validation(chosen)}
        if len(chosen.predictions) == len(pool.labels) and chosen.name != GIVEN:
            predictions["train"] = chosen.predictions[~pool.is_validation & ~pool.is_dealt]
        return predictions

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        before = weights_of(self.trainer.model)
        self.trainer.model.load_state_dict(weights, strict=False)
        try:
            yield
        finally:
            self.trainer.model.load_state_dict(before, strict=False)

    def _fit_heads(self, head_only: bool) -> None:
        heads, inquiry, trainer = self.heads, self.inquiry, self.trainer
        quiet = trainer.args.disable_tqdm or not trainer.is_world_process_zero()
        if self.leads.repairs:
            settings = inquiry.repair_settings()
            rounds = self._rounds_in_time(len(settings)) if head_only else range(len(settings))
            for number in tqdm(rounds, "Fitting heads", len(settings), leave=False, delay=2, disable=quiet):
                heads.run(settings[number], self._deadline(1.0))
            return
        most = min(trainer.method_config.rounds or ROUNDS, ROUNDS) if head_only else ROUNDS_OF_HEADS_BEFORE_FINE_TUNING
        rounds, plain, rivals = self._rounds_in_time(most), inquiry.plain_settings(), inquiry.rival_settings()
        for _ in tqdm(rounds if head_only else range(most), "Fitting heads", most, leave=False, delay=2, disable=quiet):
            heads.run(next(plain), self._deadline(0.4))
            if rival := next(rivals, None):
                heads.run(rival, self._deadline(1.0))

    def _deadline(self, share: float) -> Callable[[], bool] | None:
        """Whether a fit has used this share of the time that was left. A large one then stops where it is."""
        if not (minutes := self.trainer.method_config.minutes):
            return None
        now = time.monotonic()
        end = now + max(share * (self._started + 60 * minutes - now), SECONDS_FOR_ANY_FIT)
        return lambda: agreed(time.monotonic() > end)

    def _repair_needs_more(self) -> bool:
        """Whether a shortcut does harm that the head has left, and the data holds a whole model to all its classes."""
        chosen, config = self.decision.chosen, self.trainer.method_config
        is_changed = chosen is not self.decision.erm
        is_asked_for = config.rounds or config.minutes or is_adapter(self.trainer.model)
        sides = Sides(self.heads.suspects[self.shortcuts[0]], self.pool) if self.shortcuts else None
        if is_changed and not is_asked_for and sides and sides.is_even(chosen, EVEN_ENOUGH):
            logger.info("A new head evens out the groups, so the rest is left as it is. --budget 1 fine-tunes too.")
            return False
        if len(np.unique(self.pool.labels)) < self.heads.n_classes:
            logger.info("The data lacks some of the model's classes, so only its head is changed, which keeps them.")
            return False
        if not self.leads.cues:
            return bool(self.shortcuts)
        correct, labels = self.heads.trials[0].correct, self.pool.labels
        counted = self.pool.is_dealt | ~self.pool.is_dealt.any()
        harms = [
            correct[own & agrees].mean() - correct[own & ~agrees].mean()
            for agrees in self.heads.suspects[0].agrees
            for own in (counted & (labels == label) for label in np.unique(labels))
            if (own & agrees).any() and (own & ~agrees).any()
        ]
        return is_changed or max(map(abs, harms), default=0) > HARM_WORTH_FINE_TUNING

    def _train_whole_models(self) -> Decision:
        heads, config, repairs = self.heads, self.trainer.method_config, self.leads.repairs
        n_held_out = int(self.pool.is_validation.sum())
        fallback = None if self.leads.are_named else 0 if self.inquiry.has_joint else self.inquiry.most_telling_cue()
        cues = self.shortcuts or (() if fallback is None else (fallback,))
        can_deal = self.pool.train.dealt is not None and 0 in cues
        head, is_changed = self.decision.chosen.on_last(n_held_out), self.decision.chosen is not self.decision.erm
        trials = [self.decision.erm.on_last(n_held_out)] if repairs else []
        if is_changed or not repairs:
            trials.append(replace(head, name=f"The head alone: {head.name}", is_erm=False))
            heads.heads[trials[-1].name] = heads.heads[head.name]
        recipes = rounds_of_recipes(self.trainer.balance, bool(cues), can_deal, repairs)
        for number in self._rounds_in_time(min(config.rounds or (len(recipes) if config.minutes else 1), len(recipes))):
            for recipe in recipes[number]:
                own = cues if recipe.method else ()
                name = f"{recipe.title}, for {heads.name_of(own)}" if own else recipe.title
                logger.info("Trial %d: %s", number * len(recipes[0]) + recipes[number].index(recipe) + 1, name)
                trained = self._train(recipe, own)
                steps = (
                    {f"Halfway to: {name}": replace(trained, weights=halfway(self._initial, trained.weights))}
                    if repairs
                    else {}
                )
                for title, step in (steps | {name: trained}).items():
                    self.trained[title] = step
                    is_erm = not repairs and recipe is recipes[number][0]
                    trials.append(self._trial(title, is_erm, own))
        rows = slice(-n_held_out, None)
        # Features that are trained may do what the initial ones could not.
        if cues and not self.shortcuts and (adjusted := [trial for trial in trials if trial.cues == cues]):
            reference = best_erm(trials, Judge.of_classes(self.pool.own_labels[rows]))
            if not doubt_about(heads.suspects[cues[0]], self.pool, reference, adjusted, None, rows):
                self.shortcuts = cues
        return self._decide(trials, rows, needs_clear_win=not is_changed)

    def _train(self, recipe: Recipe, cues: Cues) -> Trained:
        pool, suspects = self.pool, [self.heads.suspects[cue] for cue in cues]
        if not cues:
            return train_recipe(self.trainer, recipe, pool.train.rows, pool.validation.rows, self.trainer.select)
        # The first parts of each split are its dealt rows, where it has any.
        trained, judged = 0 if recipe.is_dealt or not pool.train.dealt else 1, len(pool.parts) // 2
        values = codes_of(*(suspect.values for suspect in suspects))
        inferred = Attributes.from_columns({CUE_COLUMN: values[pool.part_of_row == trained]})
        # By the average, this trial would stop where it leans on the cue the most.
        validation = pool.validation.rows
        if not validation.attributes:
            agrees = ~np.any([suspect.is_against for suspect in suspects], axis=0)[pool.part_of_row == judged]
            validation = replace(pool.parts[judged].rows, attributes=Attributes.from_columns({CUE_COLUMN: agrees}))
        train = replace(pool.parts[trained].rows, attributes=inferred)
        start = self._initial
        if self.leads.starts_fitted and any(trial.cues == cues for trial in self.heads.trials):
            setting = self.inquiry.best_setting(cues)
            if recipe.is_dealt != (setting.rows == "dealt"):
                setting = replace(setting, rows="dealt" if recipe.is_dealt else "own")
            start = self._with_head(self.heads.on_training_rows(setting))
            recipe = replace(recipe, strength=setting.strength)
        with self.using(start):
            return train_recipe(self.trainer, recipe, train, validation, "worst-group")

    def _trial(self, name: str, is_erm: bool, cues: Cues) -> Trial:
        with self.using(self.trained[name].weights):
            parts = self.pool.parts[len(self.pool.parts) // 2 :]
            logits = np.concatenate([per_class(self.trainer.logits(part.rows)) for part in parts])
        return Trial.of(name, is_erm, logits, self.pool.labels[self.pool.is_validation], cues)

    def _decide(self, trials: list[Trial], rows: slice, needs_clear_win: bool) -> Decision:
        labels, attributes = self.pool.own_labels[rows], self.pool.validation.rows.attributes
        given = Judge.of_last_rows(attributes, labels) if attributes and len(attributes.rows) else None
        shortcuts = [self.heads.suspects[cue].judge(self.pool, rows) for cue in self.shortcuts]
        if self.leads.are_named and given:  # the user asked for both
            shortcuts, given = [given, *shortcuts], None
        if not self.leads.repairs:
            return decide(trials, labels, given, shortcuts, self.trainer.select == "worst-class", self.shortcuts)
        if given or shortcuts:
            return decide_repair(trials, [given] if given else shortcuts, needs_clear_win)
        classes = Judge.of_classes(labels)
        scores = {trial: float(classes.means(trial.correct).mean()) for trial in trials}
        return Decision(trials[0], trials[0], "No shortcut was proven.", scores)

    def _rounds_in_time(self, most: int) -> Iterator[int]:
        minutes, began = self.trainer.method_config.minutes, time.monotonic()
        for number in range(most):
            if minutes and number:
                now = time.monotonic()
                if agreed(now + (now - began) / number > self._started + 60 * minutes):
                    return
            yield number

    def _weights_of(self, trial: Trial) -> Weights:
        if trial.name == GIVEN:
            return self._initial
        if trial.name in self.trained:
            return self.trained[trial.name].weights
        return self._with_head(self.heads.heads[trial.name])

    def _with_head(self, fitted: np.ndarray) -> Weights:
        head, trainer = torch.as_tensor(fitted), self.trainer
        with self.using(self._initial):
            trainer.replace_head(head[1:] - head[:1] if len(trainer.current_head()) == 1 else head)
            return weights_of(trainer.model)


def _leaving_the_cores_to_torch() -> Any:
    """NumPy's threads spin between its small products, and would slow torch's by a third."""
    return ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)  # the build in NumPy's wheels
