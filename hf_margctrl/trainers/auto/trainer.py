"""The search for cures as a `Trainer`, for scripts that change one class name."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from transformers.trainer_utils import TrainOutput

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.data.progress import progress
from hf_margctrl.data.row_cache import gathered, in_blocks
from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.models.heads import trains_features
from hf_margctrl.models.rechecking import Recheck
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Verdict
from hf_margctrl.shortcuts.budget import Budget
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.heads import final_head
from hf_margctrl.shortcuts.outcome import Outcome
from hf_margctrl.shortcuts.pool import logits_by
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.problem import ADDED, TRAINING, VALIDATION, Problem
from hf_margctrl.shortcuts.sample import Sample, joined_samples
from hf_margctrl.shortcuts.search import ROUNDS, Search
from hf_margctrl.shortcuts.trials import Trial
from hf_margctrl.shortcuts.verdict import Case, Contender, verdict_on
from hf_margctrl.trainers.auto.materials import COUNTER_EXAMPLES, Materials, materials_of, sample_in
from hf_margctrl.trainers.auto.whole_models import Weights, train_whole_models, weights_of
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.methods.stages import agreed
from hf_margctrl.trainers.support.trackers import Trackers

logger = logging.getLogger(__name__)

Decide = Callable[[np.ndarray], np.ndarray]  # from a model's logits to its classes


class AutoTrainer(RefitsHead):
    """Uses class labels alone, and the validation split's groups when `select` is worst-group. See `AutoConfig`.

    It audits a plain head on the initial model's features, and searches heads without the shortcuts. Where more than
    the head is trainable, it then trains copies of the whole model. The winner ends up in `model`, and `verdict`
    compares it with the best ERM. With a `processing_class` it also edits texts and images.
    """

    method_name = "auto"
    materials: Materials | None = None
    search: Search | None = None

    def check_data(self) -> None:
        if self.balance == "group":
            raise InputError("Auto never reads the training split's groups. Set balance to none or class.")
        super().check_data()

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """Trials that `output_dir` holds are continued, whatever `resume_from_checkpoint` says."""
        if trial is not None:
            raise InputError("Auto tunes itself, so it cannot be a trial of a search. Call train().")
        started = time.monotonic()
        self.before_training(resuming=False)
        self.state.log_history, trackers = [], Trackers.of(self)
        trackers.begin(self.model)
        self._materials = materials = self.materials or materials_of(self)
        self._initial, self._heads = Weights(), dict[Trial, np.ndarray]()
        search = self._search_heads(materials)
        self._trained = train_whole_models(self, search, materials) if trains_features(self.model) else {}
        for kept in {search.best, search.reference} - self._trained.keys():
            given = search.problem.given_head
            self._heads[kept] = final_head(kept, search.budget.deadline(0.5)) if kept.fit or given is None else given
        self.search, self.outcome = search, Outcome(search)
        self._load(search.best)
        self.held_out_scores[self.select] = float(self.scores(self._on_validation(search.best)[None])[0])
        self.refit_choices[self.select] = {}
        logger.info("Chose: %s. %s", search.best.name, self.outcome.reason)
        for number, candidate in enumerate(self.outcome.candidates(), 1):
            name, score = candidate["name"], candidate["score"]
            self.state.log_history.append(
                {"trial": name, "score": score, "chosen": candidate["chosen"], "step": number}
            )
            trackers.log({"trial_score": score, "trial": name}, number)
        metrics = {"train_runtime": time.monotonic() - started}
        self.log(metrics | {self.selection_metric: self.held_out_scores[self.select]})
        return TrainOutput(self.state.global_step, float("nan"), metrics)

    def verdict(self, dataset: Any = None) -> Verdict:
        """The model against the best ERM on a test set. None means validation."""
        if self.search is None:
            raise InputError("There is no verdict before training. Call train() first.")
        advisers = self.search.problem.sample.advisers
        if dataset is None:
            rows, sample = cast(Rows, self.validation_rows), self._materials.samples["validation"]
            return self.verdict_for(sample, rows, self.split_predictions(rows), "validation")
        rows = self.rows_of(dataset, need_labels=True)
        return self.verdict_for(sample_in(self, dataset, advisers), rows, self.split_predictions(rows), "test")

    def verdict_for(
        self, sample: Sample, rows: Rows, scored: SplitPredictions, split: str, decide: Sequence[Decide] | None = None
    ) -> Verdict:
        """`rows` have nothing removed, and `scored` is the model's own. `decide` has its rule, and the reference's."""
        search = cast(Search, self.search)
        best, reference, pool = search.best, search.reference, search.best.pool
        ours, theirs = decide or [lambda logits: logits.argmax(axis=1)] * 2
        other = scored
        if best is not reference:
            logits = self._rechecked(self.logits_by(reference, rows), reference, sample.inputs, Recheck())
            other = replace(scored, logits=logits, predictions=theirs(logits))
        if split == "validation":  # by heads that had not seen these rows
            scored, other = (
                replace(scored, predictions=self._on_validation(trial), logits=None) for trial in (best, reference)
            )
        can_edit = bool(self._materials.rows_of) and list(sample.input_columns) == list(
            search.problem.sample.input_columns
        )

        def features() -> np.ndarray:
            return self._features_of(sample.inputs(), pool.removed) if pool.removed else self._features(rows)

        attributes = [
            attribute
            for attribute in search.attributes
            if attribute.tells_of_the_class or attribute in search.cure.adjusted
        ]
        sides = [
            attribute.against_in(sample, cache(features))
            for attribute in attributes
            if can_edit or not attribute.cue or not self._materials.rows_of
        ]
        verdict = verdict_on(
            Case(
                chosen=Contender(scored, self._predictor(best, scored, ours, can_edit)),
                other=Contender(other, self._predictor(reference, other, theirs, can_edit)),
                reference="given" if search.problem.is_repair else "erm",
                is_unchanged=best is reference,
                split=split,
                sample=sample,
                cues=self.outcome.cues,
                removed=pool.removed,
                is_against=np.any(sides, axis=0) if sides else None,
                is_guessed=any(attribute.is_guessed for attribute in attributes),
                on_added_rows=self.outcome.on_added_rows(),
                is_labelled=search.problem.is_labelled,
                train_sizes=self.train_sizes(),
                seed=self.args.seed,
            )
        )
        verdict.trained_out, verdict.suspects = self.outcome.trained_out(), []
        verdict.add_suspects(self.outcome.suspects())
        self.mistakes = (
            other.predictions != other.labels,
            np.any(sides or [other.labels < 0], axis=0),
        )  # and counter-examples
        Trackers.of(self).log_verdict(verdict)
        return verdict

    def describe_run(self) -> dict[str, Any]:
        described = super().describe_run()
        if not (search := self.search):
            return described
        described["method_details"] |= {"chosen": search.best.name}
        described["method_details"] |= {"fitted_on": "train and validation"} if search.best.fit else {}
        described["auto"] = {
            "chosen": search.best.name,
            "erm": search.reference.name,
            "reason": self.outcome.reason,
            "shortcut_proven": bool(search.cure),
            "candidates": self.outcome.candidates(),
        }
        return described | ({"method": "repair", "method_title": "Repair"} if search.problem.is_repair else {})

    def logits_by(self, trial: Trial, rows: Rows) -> np.ndarray:
        """Of the chosen model or the reference, before any calibration."""
        if trial in self._heads:
            return logits_by(self._heads[trial], self._features(rows))
        with self.using(self._trained[trial].weights):
            return self.logits(rows)

    def weights_of(self, trial: Trial) -> Weights:
        return self._trained[trial].weights if trial in self._trained else self.with_head(self._heads[trial])

    def with_head(self, fitted: np.ndarray) -> Weights:
        """The initial weights, with this head."""
        head = torch.as_tensor(fitted)
        with self.using(self._initial or weights_of(self.model)):
            self.replace_head(head[1:] - head[:1] if len(self.current_head()) == 1 else head)
            return weights_of(self.model)

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        before = weights_of(self.model) if weights else {}
        self.model.load_state_dict(weights, strict=False)
        try:
            yield
        finally:
            self.model.load_state_dict(before, strict=False)

    def _search_heads(self, materials: Materials) -> Search:
        parts = {"train": TRAINING, COUNTER_EXAMPLES: ADDED, "validation": VALIDATION}
        samples = {name: materials.samples[name] for name in parts if name in materials.samples}
        sample, rows = (
            joined_samples(list(samples.values())),
            {"train": self.train_rows, "validation": self.refit_validation},
        )

        def features() -> np.ndarray:
            each = (
                self._features(rows[name]) if name in rows else self._features_of(part.inputs(), ())
                for name, part in samples.items()
            )
            return gathered(each, sample.size)

        head = self.current_head().cpu().numpy()
        head = np.concatenate([-head, head]) / 2 if len(head) == 1 else head
        problem = Problem(
            sample=sample,
            roles=np.repeat([parts[name] for name in samples], [part.size for part in samples.values()]),
            features=cache(features),
            features_of=self._features_of if materials.rows_of else None,
            can_remove=cache(materials.can_remove),
            most_tokens=materials.most_tokens,
            named=materials.named,
            spared=materials.spared,
            groups=self.refit_validation.attributes,
            n_classes=len(head),
            given_head=head if materials.repairs else None,
            is_labelled=materials.is_labelled,
            fit_bias=self.fits_bias,
            by_worst_class=self.select == "worst-class",
            seed=self.args.seed,
            device=self.args.device,
        )
        config = self.method_config
        rounds = ROUNDS if trains_features(self.model) else min(config.rounds or ROUNDS, ROUNDS)
        # NumPy's threads spin between its small products, and would slow torch's by a third.
        numpys_threads = ThreadpoolController().select(prefix="libscipy_openblas")
        with progress("Fitting", "head", quiet=self.args.disable_tqdm) as bar, numpys_threads.limit(limits=1):
            (search := Search(problem, Budget(rounds, config.minutes, agreed), bar.update)).run()
        return search

    def _load(self, chosen: Trial) -> None:
        winner = self._trained.get(chosen)
        self.state.global_step, self.history.curves = (winner.step, winner.curves) if winner else (0, {})
        if winner:
            self._initial = weights_of(self.model)
        if winner or chosen.fit:
            self.model.load_state_dict(self.weights_of(chosen), strict=False)

    def _features(self, rows: Rows) -> np.ndarray:
        """Under the initial model."""
        if self._materials.cached_features:
            return self._materials.cached_features(rows)
        model, inputs = self.model, rows.inputs
        if isinstance(model, VectorClassifier) and not model.config.hidden_size and type(inputs) is VectorInputs:
            is_whole = np.array_equal(rows.positions, np.arange(len(inputs.vectors)))
            return inputs.vectors if is_whole else in_blocks(inputs.vectors.__getitem__, rows.positions)
        with self.using(self._initial):
            return self.logits_and_features(rows)[1]

    def _features_of(self, inputs: list[Inputs], removed: Sequence[Cue]) -> np.ndarray:
        assert self._materials.rows_of
        return self._features(self._materials.rows_of(inputs, removed))

    def _logits_of(self, trial: Trial, inputs: list[Inputs]) -> np.ndarray:
        assert self._materials.rows_of
        return self.logits_by(trial, self._materials.rows_of(inputs, trial.pool.removed))

    def _rechecked(
        self, logits: np.ndarray, trial: Trial, inputs_of: Callable[[np.ndarray], list[Inputs]], recheck: Recheck
    ) -> np.ndarray:
        if not self._materials.is_rounded:
            return logits
        return recheck(logits, lambda near: self._logits_of(trial, inputs_of(near)))

    def _predictor(self, trial: Trial, scored: SplitPredictions, decide: Decide, can_edit: bool) -> Predictor:
        recheck = Recheck()

        def classify(_: np.ndarray, inputs: list[Inputs]) -> Predicted:
            logits = self._logits_of(trial, inputs)
            logits = self._rechecked(logits, trial, lambda near: [inputs[row] for row in near], recheck)
            return Predicted.of(logits, decide(logits))

        said = None if scored.logits is None else Predicted.of(scored.logits, scored.predictions)
        return Predictor(
            scored.predictions, scored.label_names, classify if can_edit else None, said, self._materials.most_tokens
        )

    def _on_validation(self, trial: Trial) -> np.ndarray:
        return trial.predictions[(trial.pool.roles == VALIDATION) & ~trial.pool.is_copy]
