"""The search behind `--loss auto` and `repair`: heads first, then whole models, and one choice among them all."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from tqdm.auto import tqdm

from hf_margctrl.data.batches import Rows
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.models.heads import trains_features
from hf_margctrl.repairing.choice import (
    Decision,
    Judge,
    Trial,
    decide,
    decide_repair,
    is_even,
    may_only_undo,
    proven_shortcuts,
)
from hf_margctrl.repairing.head_search import GIVEN, ROUNDS, HeadSearch
from hf_margctrl.repairing.leads import Leads, Marked
from hf_margctrl.repairing.suspects import Pool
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

ROUNDS_OF_HEADS_BEFORE_FINE_TUNING = 8
ERM_TRIALS_BEFORE_ITS_RIVALS = 8
HARM_WORTH_FINE_TUNING = 0.05
CUE_COLUMN = "inferred cue"


class Search:
    """`trainer` supplies the model, the rows and the arguments of every trial. Its model ends up as the winner."""

    decision: Decision
    cue: int | None = None  # the suspect that the choice was judged by

    def __init__(self, trainer: RefitsHead, leads: Leads) -> None:
        self.trainer, self.leads, self._started = trainer, leads, time.monotonic()
        self._initial, self._shortcuts = weights_of(trainer.model), [0] if leads.are_named else []
        self.trained: dict[str, Trained] = {}
        splits = {"train": replace(trainer.train_rows, attributes=None), "validation": trainer.refit_validation}
        self.pool = Pool(*(replace(leads.splits.get(name, Marked(rows)), rows=rows) for name, rows in splits.items()))
        head = trainer.current_head().cpu().numpy()
        head = np.concatenate([-head, head]) / 2 if len(head) == 1 else head
        self.heads = HeadSearch(
            np.concatenate([self.initial_features(part.rows) for part in self.pool.parts]),
            self.pool,
            len(head),
            infers=not (leads.are_named or self.pool.train.dealt),
            start=head if leads.repairs else None,
            fit_bias=trainer.fits_bias,
            seed=trainer.args.seed,
            device=trainer.args.device,
        )

    def run(self) -> None:
        model = self.trainer.model
        head_only = not trains_features(model)
        self._fit_heads(head_only)
        self.decision = self._decide(self._eligible_heads(), slice(None), needs_clear_win=True)
        if not head_only and (not self.leads.repairs or self._repair_needs_more()):
            self.decision = self._train_whole_models()
        self.reference = self._weights_of(self.decision.erm)
        model.load_state_dict(self._weights_of(self.decision.chosen), strict=False)
        self.trained = {name: own for name, own in self.trained.items() if name == self.decision.chosen.name}

    def initial_features(self, rows: Rows) -> np.ndarray:
        if self.leads.cached_features:
            return self.leads.cached_features(rows)
        with self.using(self._initial):
            return self.trainer.logits_and_features(rows)[1]

    def on_validation(self, trial: Trial) -> np.ndarray:
        return trial.predictions[-len(self.pool.validation.rows) :]

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        before = weights_of(self.trainer.model)
        self.trainer.model.load_state_dict(weights, strict=False)
        try:
            yield
        finally:
            self.trainer.model.load_state_dict(before, strict=False)

    def _fit_heads(self, head_only: bool) -> None:
        heads, trainer = self.heads, self.trainer
        quiet = trainer.args.disable_tqdm or not trainer.is_world_process_zero()
        if self.leads.repairs:
            for setting in tqdm(heads.repair_settings(), "Fitting heads", leave=False, delay=2, disable=quiet):
                heads.run(setting)
            return
        n_rounds = (
            min(trainer.method_config.rounds or ROUNDS, ROUNDS) if head_only else ROUNDS_OF_HEADS_BEFORE_FINE_TUNING
        )
        # ERM runs a few rounds ahead, because its best penalty says where its rivals should start.
        plain, ahead = heads.plain_settings(), min(n_rounds, ERM_TRIALS_BEFORE_ITS_RIVALS)
        for setting in tqdm(islice(plain, ahead), "Fitting plain heads", ahead, leave=False, delay=2, disable=quiet):
            heads.run(setting)
        rivals = heads.other_settings()
        rounds = self._rounds_in_time(n_rounds, at_least=ahead) if head_only else range(n_rounds)
        for number in tqdm(rounds, "Fitting heads", n_rounds, leave=False, delay=2, disable=quiet):
            for own in filter(None, (next(rivals, None), next(plain) if number >= ahead else None)):
                heads.run(own)

    def _eligible_heads(self) -> list[Trial]:
        trials, classes = self.heads.trials, Judge.of_classes(self.pool.own_labels)

        def is_harmful(trial: Trial) -> bool:
            if not self.leads.repairs or trial.cue is None or not (suspect := self.heads.suspects[trial.cue]).mixture:
                return False
            return may_only_undo(trials[0], trial, ~np.all(suspect.agrees, axis=0), classes)

        return [trial for trial in trials if not is_harmful(trial)]

    def _repair_needs_more(self) -> bool:
        """Whether a shortcut does harm that the head has left, and the data holds a whole model to all its classes."""
        chosen, config = self.decision.chosen, self.trainer.method_config
        is_changed = chosen is not self.decision.erm
        is_asked_for = config.rounds or config.minutes or hasattr(self.trainer.model, "peft_config")
        if is_changed and not is_asked_for and self.cue is not None:
            classes = Judge.of_classes(self.pool.own_labels)
            if is_even(chosen, self.heads.judge(self.cue), classes):
                logger.info("A new head evens out the groups, so the rest is left as it is. --budget 1 fine-tunes too.")
                return False
        if len(np.unique(self.pool.labels)) < self.heads.n_classes:
            logger.info("The data lacks some of the model's classes, so only its head is changed, which keeps them.")
            return False
        if not self.leads.cues:
            return self.cue is not None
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
        cue = self.cue if self.cue is not None else 0 if self.leads.cues else heads.most_telling_cue()
        head, is_changed = self.decision.chosen.on_last(n_held_out), self.decision.chosen is not self.decision.erm
        trials = [self.decision.erm.on_last(n_held_out)] if repairs else []
        if is_changed or not repairs:
            trials.append(replace(head, name=f"The head alone: {head.name}", is_erm=False))
            heads.heads[trials[-1].name] = heads.heads[head.name]
        recipes = rounds_of_recipes(self.trainer.balance, cue is not None, bool(self.pool.train.dealt), repairs)
        for number in self._rounds_in_time(min(config.rounds or (len(recipes) if config.minutes else 1), len(recipes))):
            for recipe in recipes[number]:
                own_cue = cue if recipe.method else None
                name = recipe.title if own_cue is None else f"{recipe.title}, for {heads.suspects[own_cue].name}"
                logger.info("Trial %d: %s", number * len(recipes[0]) + recipes[number].index(recipe) + 1, name)
                trained = self._train(recipe, own_cue)
                steps = (
                    {f"Halfway to: {name}": replace(trained, weights=halfway(self._initial, trained.weights))}
                    if repairs
                    else {}
                )
                for title, step in (steps | {name: trained}).items():
                    self.trained[title] = step
                    is_erm = not repairs and recipe is recipes[number][0]
                    trials.append(self._trial(title, is_erm, own_cue))
        return self._decide(trials, slice(-n_held_out, None), needs_clear_win=not is_changed)

    def _train(self, recipe: Recipe, cue: int | None) -> Trained:
        pool = self.pool
        if cue is None:
            return train_recipe(self.trainer, recipe, pool.train.rows, pool.validation.rows, self.trainer.select)
        suspect = self.heads.suspects[cue]
        # The first parts of each split are its dealt rows, where it has any.
        trained, judged = 0 if recipe.is_dealt or not pool.train.dealt else 1, len(pool.parts) // 2
        inferred = Attributes.from_columns({CUE_COLUMN: suspect.values[pool.part_of_row == trained]})
        # By the average, this trial would stop where it leans on the cue the most.
        validation = pool.validation.rows
        if not validation.attributes:
            agrees = np.all(suspect.agrees, axis=0)[pool.part_of_row == judged]
            validation = replace(pool.parts[judged].rows, attributes=Attributes.from_columns({CUE_COLUMN: agrees}))
        train = replace(pool.parts[trained].rows, attributes=inferred)
        return train_recipe(self.trainer, recipe, train, validation, "worst-group")

    def _trial(self, name: str, is_erm: bool, cue: int | None) -> Trial:
        with self.using(self.trained[name].weights):
            parts = self.pool.parts[len(self.pool.parts) // 2 :]
            predictions = np.concatenate([self.trainer.logits(part.rows).argmax(axis=1) for part in parts])
        return Trial(name, is_erm, predictions, predictions == self.pool.labels[self.pool.is_validation], cue)

    def _decide(self, trials: list[Trial], rows: slice, needs_clear_win: bool) -> Decision:
        labels, attributes = self.pool.own_labels[rows], self.pool.validation.rows.attributes
        if not self._shortcuts:
            judges = {trial.cue: self.heads.judge(trial.cue, rows) for trial in trials if trial.cue is not None}
            self._shortcuts = sorted(proven_shortcuts(trials, labels, judges))
        given = Judge.of_last_rows(attributes, labels) if attributes and len(attributes.rows) else None
        shortcuts = [self.heads.judge(cue, rows) for cue in self._shortcuts]
        if self.leads.are_named and given:  # the user asked for both
            shortcuts, given = [given, *shortcuts], None
        if not self.leads.repairs:
            decision = decide(trials, labels, given, shortcuts, worst_class=self.trainer.select == "worst-class")
        elif given or shortcuts:
            decision = decide_repair(trials, [given] if given else shortcuts, needs_clear_win)
        else:
            classes = Judge.of_classes(labels)
            scores = {trial: float(classes.means(trial.correct).mean()) for trial in trials}
            decision = Decision(trials[0], trials[0], "No shortcut was proven.", scores)
        adjusted = [trial for trial in trials if self._shortcuts and trial.cue is not None]
        best = max(adjusted, key=decision.scores.__getitem__, default=None)
        self.cue = best.cue if best else next(iter(self._shortcuts), None)
        return decision

    def _rounds_in_time(self, most: int, at_least: int = 1) -> Iterator[int]:
        minutes, began = self.trainer.method_config.minutes, time.monotonic()
        for number in range(most):
            if minutes and number >= at_least:
                now = time.monotonic()
                if agreed(now + (now - began) / number > self._started + 60 * minutes):
                    return
            yield number

    def _weights_of(self, trial: Trial) -> Weights:
        if trial.name == GIVEN:
            return self._initial
        if trial.name in self.trained:
            return self.trained[trial.name].weights
        head, trainer = torch.as_tensor(self.heads.heads[trial.name]), self.trainer
        with self.using(self._initial):
            trainer.replace_head(head[1:] - head[:1] if len(trainer.current_head()) == 1 else head)
            return weights_of(trainer.model)
