"""The trainer that infers a shortcut, tries ways to remove it, and says whether that worked."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from tqdm.auto import tqdm
from transformers.trainer_utils import TrainOutput

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.models.heads import find_head
from hf_margctrl.repairing.choice import Decision, Groups, Trial, decide, proven_shortcuts
from hf_margctrl.repairing.head_search import ROUNDS, HeadSearch
from hf_margctrl.repairing.verdict import verdict_on
from hf_margctrl.repairing.whole_models import Trained, Weights, rounds_of_recipes, train_recipe, weights_of
from hf_margctrl.results.stored import SplitPredictions
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.support.stages import agreed

logger = logging.getLogger(__name__)

ROUNDS_OF_HEADS_BEFORE_FINE_TUNING = 8
ERM_TRIALS_BEFORE_ITS_RIVALS = 8
CUE_COLUMN = "inferred cue"


class AutoTrainer(RefitsHead):
    """Uses class labels alone, and the validation split's groups when `select` is worst-group. See `AutoConfig`.

    It searches linear heads on the initial model's features. Where more than the head is trainable, it then trains
    copies of the whole model. The winner ends up in `model`, and `verdict` compares it with the best ERM.
    """

    method_name = "auto"
    decision: Decision | None = None

    def check_data(self) -> None:
        if self.balance == "group":
            raise InputError("Auto never reads the training split's groups. Set balance to none or class.")
        super().check_data()

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """Trials that `output_dir` holds are continued, whatever `resume_from_checkpoint` says."""
        if trial is not None:
            raise InputError("Auto tunes itself, so it cannot be a trial of a search. Call train().")
        self.before_training(resuming=False)
        self._started, self._initial = time.monotonic(), weights_of(self.model)
        head = {id(weight) for weight in find_head(self.model).parameters()}
        head_only = all(id(weight) in head for weight in self.model.parameters() if weight.requires_grad)
        self._search = self._new_search()
        self._trained: dict[str, Trained] = {}
        self.decision = self._search_heads(head_only)
        if not head_only:
            self.decision = self._train_whole_models(self.decision)
        self._erm = self._weights_of(self.decision.erm)
        self.model.load_state_dict(self._weights_of(self.decision.chosen), strict=False)
        winner = self._trained.get(self.decision.chosen.name)
        self.state.global_step, self.history.curves = (winner.step, winner.curves) if winner else (0, {})
        self._trained = {}
        self.held_out_scores[self.select] = float(self.scores(self._held_out(self.decision.chosen)[None])[0])
        self.refit_choices[self.select] = {}
        self._fitted_on_validation = winner is None
        logger.info("Chose: %s. %s", self.decision.chosen.name, self.decision.reason)
        return TrainOutput(self.state.global_step, float("nan"), {"train_runtime": time.monotonic() - self._started})

    def verdict(self, dataset: Any = None, scored: SplitPredictions | None = None) -> dict[str, Any]:
        """The model against the best ERM on a test set, whose `scored` rows may be at hand. None means validation."""
        if self.decision is None:
            raise InputError("There is no verdict before training. Call train() first.")
        rows = self.refit_validation if dataset is None else self.rows_of(dataset, need_labels=True)
        chosen = erm = scored or self.split_predictions(self.validation_rows if dataset is None else rows)
        if dataset is None:
            chosen, erm = (
                replace(chosen, predictions=self._held_out(trial), logits=None)
                for trial in (self.decision.chosen, self.decision.erm)
            )
        elif self.decision.chosen is not self.decision.erm:
            with self._using(self._erm):
                erm = replace(chosen, predictions=self.logits(rows).argmax(axis=1), logits=None)
        groups = "given" if chosen.group_columns else "classes" if self._cue is None else "model-labelled"
        if groups == "model-labelled" and self._cue is not None:
            with self._using(self._initial):
                points = self._search.probes.components(self.logits_and_features(rows)[1])
            cue = self._search.cues[self._cue]
            column = pa.array(np.where(cue.favoured[rows.known_labels, cue.values_of(points)], "usual", "unusual"))
            chosen, erm = (replace(one, group_columns={CUE_COLUMN: column}) for one in (chosen, erm))
        is_erm = self.decision.chosen is self.decision.erm
        sizes = self.train_sizes() if groups == "given" else None
        return verdict_on(chosen, erm, is_erm, "validation" if dataset is None else "test", groups, sizes)

    def describe_run(self) -> dict[str, Any]:
        described = super().describe_run()
        if not self.decision:
            return described
        chosen = self.decision.chosen
        described["method_details"] |= {"chosen": chosen.name} | (
            {"fitted_on": "train and validation"} if self._fitted_on_validation else {}
        )
        candidates = [
            {"name": trial.name, "score": score, "chosen": trial is chosen, "erm": trial.is_erm}
            for trial, score in self.decision.scores.items()
        ]
        auto = {"chosen": chosen.name, "erm": self.decision.erm.name, "reason": self.decision.reason}
        return described | {"auto": auto | {"shortcut_proven": self._cue is not None, "candidates": candidates}}

    def _new_search(self) -> HeadSearch:
        splits = self.train_rows, self.refit_validation
        return HeadSearch(
            np.concatenate([self.logits_and_features(rows)[1] for rows in splits]),
            np.concatenate([rows.known_labels for rows in splits]),
            max(len(self.current_head()), 2),
            len(splits[1]),
            splits[1].attributes,
            fit_bias=self.fits_bias,
            seed=self.args.seed,
            device=self.args.device,
        )

    def _search_heads(self, head_only: bool) -> Decision:
        search = self._search
        n_rounds = min(self.method_config.rounds or ROUNDS, ROUNDS) if head_only else ROUNDS_OF_HEADS_BEFORE_FINE_TUNING
        plain = search.plain_settings()
        # ERM runs a few rounds ahead, because its best penalty says where its rivals should start.
        ahead = min(n_rounds, ERM_TRIALS_BEFORE_ITS_RIVALS)
        quiet = self.args.disable_tqdm or not self.is_world_process_zero()
        for setting in tqdm(islice(plain, ahead), "Fitting plain heads", ahead, leave=False, delay=2, disable=quiet):
            search.run(setting)
        rivals = search.other_settings()
        rounds = self._rounds_in_time(n_rounds, at_least=ahead) if head_only else range(n_rounds)
        for number in tqdm(rounds, "Fitting heads", n_rounds, leave=False, delay=2, disable=quiet):
            for setting in filter(None, (next(rivals, None), next(plain) if number >= ahead else None)):
                search.run(setting)
        self._shortcuts = search.shortcuts()
        return self._decide(search.trials, slice(None))

    def _train_whole_models(self, of_heads: Decision) -> Decision:
        search, validation = self._search, self.refit_validation
        held_out, cue = slice(-len(validation), None), self._cue if self._shortcuts else search.most_telling_cue()
        train = replace(self.train_rows, attributes=None)
        head = of_heads.chosen.on_last(len(validation))
        trials = [replace(head, name=f"The head alone: {head.name}", is_erm=False)]
        search.heads[trials[0].name] = search.heads[head.name]
        recipes = rounds_of_recipes(self.balance, cue is not None)
        config = self.method_config
        for number in self._rounds_in_time(min(config.rounds or (len(recipes) if config.minutes else 1), len(recipes))):
            for recipe in recipes[number]:
                name, splits, select = recipe.title, (train, validation), self.select
                if recipe.method and cue is not None:
                    name += f", for {search.cue_name(cue)}"
                    values, agrees = search.values[cue][: len(train)], search.agrees(cue)[held_out]
                    # By the average, this trial would stop where it leans on the cue the most.
                    judged = validation.attributes or Attributes.from_columns({CUE_COLUMN: agrees})
                    inferred = Attributes.from_columns({CUE_COLUMN: values})
                    splits = replace(train, attributes=inferred), replace(validation, attributes=judged)
                    select = "worst-group"
                logger.info("Trial %d: %s", len(trials), name)
                self._trained[name] = train_recipe(self, recipe, *splits, select)
                predictions, is_erm = self._trained[name].predictions, recipe is recipes[number][0]
                correct = predictions == validation.known_labels
                trials.append(Trial(name, is_erm, predictions, correct, cue if recipe.method else None))
        if cue is not None and not self._shortcuts:
            self._shortcuts = proven_shortcuts(trials, validation.known_labels, {cue: search.groups(cue, held_out)})
        return self._decide(trials, held_out)

    def _decide(self, trials: list[Trial], rows: slice) -> Decision:
        labels, attributes = self._search.labels[rows], self.refit_validation.attributes
        given = Groups.of_last_rows(attributes, labels) if attributes and len(attributes.rows) else None
        shortcuts = [self._search.groups(cue, rows) for cue in self._shortcuts]
        decision = decide(trials, labels, given, shortcuts, worst_class=self.select == "worst-class")
        adjusted = [trial for trial in trials if self._shortcuts and trial.cue is not None]
        best = max(adjusted, key=decision.scores.__getitem__, default=None)
        self._cue = best.cue if best else next(iter(self._shortcuts), None)
        return decision

    def _rounds_in_time(self, most: int, at_least: int = 1) -> Iterator[int]:
        minutes, began = self.method_config.minutes, time.monotonic()
        for number in range(most):
            if minutes and number >= at_least:
                now = time.monotonic()
                if agreed(now + (now - began) / number > self._started + 60 * minutes):
                    return
            yield number

    def _held_out(self, trial: Trial) -> np.ndarray:
        return trial.predictions[-len(self.refit_validation) :]

    def _weights_of(self, trial: Trial) -> Weights:
        if trial.name in self._trained:
            return self._trained[trial.name].weights
        head = torch.as_tensor(self._search.heads[trial.name])
        with self._using(self._initial):
            self.replace_head(head[1:] - head[:1] if len(self.current_head()) == 1 else head)
            return weights_of(self.model)

    @contextmanager
    def _using(self, weights: Weights) -> Iterator[None]:
        before = weights_of(self.model)
        self.model.load_state_dict(weights, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(before, strict=False)
